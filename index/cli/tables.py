"""The command line's answers as tables, for people to read."""

import json
import shlex
from collections.abc import Iterable, Sequence

from embed.images.files import list_suffixes
from index.metadata import Json

Table = Iterable[Sequence[object]]


def added(counts: Json, collection: str) -> Table:
    kinds = ["added", "updated", *["moved"] * bool(counts["moved"]), "unchanged", "removed"]
    summary = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)
    yield [f"{summary}, {len(counts['broken']):,} broken: {counts['images']:,} images in all"]
    if passed_over := counts["passed_over"]:
        yield [f"passed over, as no images: {list_suffixes(passed_over)}"]
    if aliased := counts["aliased"]:
        yield [
            f"{aliased:,} were there already, under other ids or from another copy of the folder"
        ]
    if uploaded := counts["uploaded"]:
        yield [f"{len(uploaded):,} left as an upsert has replaced them, such as {uploaded[0]}"]
    for folder, count in counts["spared"].items():
        option = ["--collection", collection] * (collection != "default")
        command = shlex.join(["lookalike-index", "remove", "--folder", folder, *option])
        yield [
            f"{count:,} spared, as their folder is empty and may be a drive: `{command}` drops them"
        ]
    if counts["metadata"]:
        yield from matched(counts["metadata"])


def matched(counts: Json) -> Table:
    yield [f"metadata set for {counts['matched']:,} images, named in the column {counts['key']!r}"]
    if unmatched := counts["unmatched"]:
        yield [f"{len(unmatched):,} rows name no image, such as {unmatched[0]!r}"]


def scored(images: list[Json]) -> Table:
    for image in images:
        metadata = image.get("metadata") and json.dumps(image["metadata"], ensure_ascii=False)
        scores = (f"{image[name]:.4f}" for name in ("novelty", "score") if name in image)
        yield *scores, image["id"], metadata or ""


def labelled(rows: list[Json]) -> Table:
    yield from [[*row] for row in rows[:1]]
    for row in rows:
        yield [f"{value:.3f}" if name == "confidence" else value for name, value in row.items()]


def fields(found: Json) -> Table:
    yield "field", "images", "values", "the most frequent"
    for field in found["fields"]:
        usual = json.dumps(field["values"][:5], ensure_ascii=False)[1:-1]
        yield field["name"], field["images"], field["distinct"], usual


def migrated(done: Json, collection: str) -> Table:
    yield [f"{collection} uses the model {done['model']}"]
    for row in done.get("scores", ()):
        yield [f"by {row['field']!r}, on {row['images']:,} images:"]
        for when in ("before", "after"):
            yield ["  P@10 {p_at_10:5.1f}  mAP {map:5.1f}  {model}".format(**row[when])]


def models(listed: list[Json]) -> Table:
    yield "model", "created", "MB", "its run's MB", "used by"
    for model in listed:
        sizes = (f"{model[name] / 1e6:,.0f}" for name in ("bytes", "run_bytes"))
        yield model["name"], model["created"][:10], *sizes, ", ".join(model["collections"])


def clusters(found: Json) -> Table:
    yield "cluster", "size", "most typical"
    for cluster in found["clusters"]:
        yield cluster["id"], cluster["size"], "  ".join(cluster["examples"][:3])


def groups(found: Json) -> Table:
    def named(image: Json) -> str:
        return f"{image['id']}{' (other)' if image.get('other') else ''}"

    for group in found["groups"]:
        for member in group["members"]:
            sizes = "{width} × {height}".format(**member), f"{member['bytes']:,} bytes"
            yield named(member), *sizes, ", ".join(member["differs"]) or "best"
        yield "", "", "", ""
    for image in found["skipped"]:
        yield named(image), "", "", f"skipped: {image['reason']}"
    yield f"{len(found['groups']):,} of {found['total']:,} groups", "", "", ""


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
