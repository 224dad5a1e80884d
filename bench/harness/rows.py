"""A benchmark's results."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from embed.system.console import print_table, say


class Row(NamedTuple):
    name: str
    ours: float
    peer: float
    ratio: float  # higher is better
    target: float


def faster(name: str, ours: float, peer: float, target: float) -> Row:
    return Row(name, ours, peer, ours / peer, target)


def smaller(name: str, ours: float, peer: float, target: float) -> Row:
    return Row(name, ours, peer, peer / ours, target)


def print_rows(measurements: Iterable[Row], as_json: bool) -> None:
    rows = []
    for row in measurements:
        say(f"{row.name}: {row.ours:.5g} against {row.peer:.5g}")
        rows.append(row)
    if as_json:
        print(json.dumps([row._asdict() for row in rows]))
        return
    cells = [
        (row.name, *(f"{x:.5g}" for x in row[1:]), "met" if row.ratio >= row.target else "missed")
        for row in rows
    ]
    print_table([(*Row._fields, ""), *cells])
