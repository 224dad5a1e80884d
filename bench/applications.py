"""What an application asks for: shaped results, bulk calls, feedback and several collections."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.data.crops import embed_crops, filled
from bench.harness.rows import Row, faster, smaller
from embed.embedder import Embedder
from embed.images.files import find_images
from embed.model import Model, load_model
from embed.outputs import Vectors
from embed.system.console import say
from index.collection import Collection

_QUERIES, _CHECKED, _RECALL = 1000, 200, 0.98
_MEMORY = """
import psutil, sys, lookalike
for collection in [*map(lookalike.open, sys.argv[2:])]:
    collection.search(sys.argv[1])
print(psutil.Process().memory_info().rss)
"""


def measure(folder: Path, model_name: str | None, size: int) -> Iterator[Row]:
    model = load_model(model_name)
    crops = np.array(embed_crops(folder, Embedder(model), _QUERIES + size))
    queries, stored = crops[:_QUERIES], crops[_QUERIES:]
    for count in (size // 50, size):
        with filled(model, stored[:count]) as collection:
            rows = [*_bulk_and_feedback(collection, queries)]
            rows += _shaped(collection, stored[:count], queries[:_CHECKED])
            _say_analyses(collection, stored[:count])
        yield from (row._replace(name=f"{count:,}: {row.name}") for row in rows)
    yield from _upserts_and_memory(model, folder)


def _seconds(*works: Callable[[], object], turns: int = 5) -> list[float]:
    """Medians, of calls that take turns."""
    times = np.empty((turns, len(works)))
    for turn, number in np.ndindex(times.shape):
        started = time.perf_counter()
        works[number]()
        times[turn, number] = time.perf_counter() - started
    return list(np.median(times, axis=0))


def _bulk_and_feedback(collection: Collection, queries: Vectors) -> Iterator[Row]:
    firsts = [
        [r["id"] for r in each] for each in collection.search_many(vectors=queries)["results"]
    ]
    many, loop, marked = _seconds(
        lambda: collection.search_many(vectors=queries),
        lambda: [collection.search(vector=query) for query in queries],
        lambda: [
            collection.search(vector=query, like=ids[::2], unlike=ids[1::2])
            for query, ids in zip(queries, firsts, strict=True)
        ],
    )
    yield faster("queries/s of search_many, against a loop", _QUERIES / many, _QUERIES / loop, 3)
    yield smaller("ms that ten marks add, against 5", 1000 * (marked - loop) / _QUERIES, 5, 1)


def _shaped(collection: Collection, stored: Vectors, queries: Vectors) -> Iterator[Row]:
    """Groups are made of alike images, as a product's photos are, so that they crowd."""
    groups = np.concatenate(
        [(part @ stored[:2000].T).argmax(axis=1) for part in np.array_split(stored, 50)]
    )
    collection.upsert_many(map(str, range(len(stored))), metadata=[{"sku": n} for n in groups])
    orders = [np.argsort(-stored @ query) for query in queries]

    def best_of_groups(order: np.ndarray) -> Any:
        return order[np.sort(np.unique(groups[order], return_index=True)[1])[:10]]

    cases: dict[str, Callable[[np.ndarray], tuple[dict[str, Any], np.ndarray]]] = {
        "grouped": lambda order: ({"group_by": "sku"}, best_of_groups(order)),
        "the fifth page": lambda order: ({"offset": 40}, order[40:50]),
        "the first 20 excluded": lambda order: ({"exclude": [*map(str, order[:20])]}, order[20:30]),
    }
    for name, case in cases.items():
        asked, started = [*map(case, orders)], time.perf_counter()
        found = [
            [int(r["id"]) for r in collection.search(vector=query, **options)["results"]]
            for query, (options, _) in zip(queries, asked, strict=True)
        ]
        each = 1000 * (time.perf_counter() - started) / len(queries)
        recall = np.mean(
            [np.isin(truth, ids) for (_, truth), ids in zip(asked, found, strict=True)]
        )
        yield faster(f"recall, {name} ({each:.1f} ms)", float(recall), _RECALL, 1)


def _say_analyses(collection: Collection, stored: Vectors) -> None:
    """They have no peer. Each builds on what those before it have kept."""
    labels = (stored[:50] @ stored[:10].T).argmax(axis=1)
    collection.upsert_many(map(str, range(50)), metadata=[{"label": n} for n in labels])
    for name, work in {
        "suggest": lambda: collection.suggest("label"),
        "suspects": lambda: collection.suspects("label"),
        "pick": lambda: collection.pick(20, "label"),
        "fields": collection.fields,
        "map": collection.map,
    }.items():
        first, again = _seconds(work, work, turns=1)
        say(f"{len(stored):,}: {name} takes {first:.2f} s, and {again:.2f} s again")


def _upserts_and_memory(model: Model, folder: Path) -> Iterator[Row]:
    paths, nothing = find_images(folder), np.empty((0, model.dim), np.float32)

    def into_a_new_one(write: Callable[[Collection], object]) -> Callable[[], None]:
        def work() -> None:
            with filled(model, nothing) as collection:
                write(collection)

        return work

    bulk, add = _seconds(
        into_a_new_one(lambda collection: collection.upsert_many(map(str, paths), paths)),
        into_a_new_one(lambda collection: collection.add(folder)),
        turns=3,
    )
    yield faster("images/s of upsert_many, against add", len(paths) / bulk, len(paths) / add, 0.8)
    with filled(model, nothing) as first, filled(model, nothing) as second:
        command = [sys.executable, "-c", _MEMORY, str(paths[0]), first.name]
        one, two = (
            int(subprocess.check_output(c)) / 1e6 for c in (command, [*command, second.name])
        )
    yield smaller("MB for two collections, against one", two, one, 1 / 1.1)
