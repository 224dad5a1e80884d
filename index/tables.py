"""The command line's answers as tables, for people to read."""

import json
from collections.abc import Iterable, Sequence

from index.metadata import Json

Table = Iterable[Sequence[object]]


def added(counts: Json) -> Table:
    summary = "{added:,} added, {updated:,} updated, {unchanged:,} unchanged, {removed:,} removed"
    summary += f", {len(counts['broken']):,} broken: {{images:,}} images in all"
    yield [summary.format(**counts)]
    if uploaded := counts["uploaded"]:
        yield [f"{len(uploaded):,} left as an upsert has replaced them, such as {uploaded[0]}"]
    if counts["metadata"]:
        yield from matched(counts["metadata"])


def matched(counts: Json) -> Table:
    yield [f"metadata set for {counts['matched']:,} images"]
    if unmatched := counts["unmatched"]:
        yield [f"{len(unmatched):,} rows name no image, such as {unmatched[0]!r}"]


def scored(images: list[Json]) -> Table:
    for image in images:
        metadata = image.get("metadata") and json.dumps(image["metadata"], ensure_ascii=False)
        yield f"{image['score']:.4f}", image["id"], metadata or ""


def clusters(found: Json) -> Table:
    yield "cluster", "size", "most typical"
    for cluster in found["clusters"]:
        yield cluster["id"], cluster["size"], "  ".join(cluster["examples"][:3])


def groups(found: Json) -> Table:
    for group in found["groups"]:
        yield ["  =  ".join("  ".join(ids) for ids in group.values())]
    yield [f"{len(found['groups']):,} of {found['total']:,} groups"]


def scores(found: Json) -> Table:
    yield "model", "P@10", "mAP", "kNN", "linear"
    for row in found["models"]:
        yield row["model"], *(f"{row[key]:.1f}" for key in ("p_at_10", "map", "knn", "linear"))


def facts(info: Json) -> Table:
    for key, fact in info.items():
        if isinstance(fact, dict):
            details = (
                f"{name} {value}" for name, value in [*fact.items()][1:] if value is not None
            )
            fact = f"{fact['name']}: {', '.join(details)}"
        yield key, fact or "none"
