"""Find candidates cheaply, verify each pair on aligned pixels, and group those that pass."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from index.analysis.duplicates.cache import open_cache
from index.analysis.duplicates.candidates import find_families, pairs_in
from index.analysis.duplicates.catalogue import Catalogue, UnreadableError, file_at
from index.analysis.duplicates.groups import Group, find_groups
from index.analysis.duplicates.poses import FLIP_COLUMNS, FLIP_ROWS
from index.analysis.duplicates.verdicts import Verdicts
from index.analysis.duplicates.verification import Verdict
from index.files import File
from index.local.store import Store, exists
from index.metadata import Json

_CACHE = "verdicts"


class Duplicates(NamedTuple):
    groups: list[Json]  # the largest first
    skipped: list[Json]  # images that may have copies, but whose originals cannot be used
    files: dict[bytes, File | None]  # that this rests on

    def is_current(self) -> bool:
        return all(file_at(path) == file for path, file in self.files.items())


def find_duplicates(stores: Sequence[Store], update: Callable[[int, int], None]) -> Duplicates:
    """In one collection, or those that span two. No transaction may be open."""
    groups = []
    with open_cache(_cache_file(stores)) as cache:
        catalogue = Catalogue(stores, cache)
        families = [
            [picture for picture in family if catalogue.entries(picture)]
            for family in find_families(catalogue)
            if len(set().union(*map(catalogue.sides, family))) == len(stores)
        ]
        verdicts = Verdicts(catalogue, cache, update)
        pairs = {pair for family in families for pair in pairs_in(family, catalogue, verdicts)}
        pictures = [picture for family in families for picture in family]
        for group in find_groups(pictures, sorted(pairs), verdicts):
            with suppress(UnreadableError):
                groups += _described(group, catalogue, verdicts, len(stores))
    groups.sort(key=lambda group: (-len(group["members"]), group["ids"][0]))
    skipped = [
        {"id": entry.id, "reason": reason} | _marked(entry.side, len(stores))
        for entry, reason in sorted(catalogue.skipped.items())
    ]
    return Duplicates(groups, skipped, catalogue.files)


def _cache_file(stores: Sequence[Store]) -> Path:
    """One for each question, since an answer keeps only the verdicts that it used."""
    folder = stores[0].folder
    for file in folder.glob(f"{_CACHE}-against-*"):
        if not exists(file.name.removeprefix(f"{_CACHE}-against-")):
            file.unlink(missing_ok=True)
    return folder / "-against-".join([_CACHE, *(store.name for store in stores[1:])])


def _described(group: Group, catalogue: Catalogue, verdicts: Verdicts, sides: int) -> list[Json]:
    """As a list of one, or of none if it has no copies to show."""
    entries = [(picture, entry) for picture in group for entry in catalogue.entries(picture)]
    best = next(iter(group))
    if len(entries) < 2 or entries[0][0] != best or len({e.side for _, e in entries}) < sides:
        return []
    members: list[Json] = []
    for picture, entry in entries:
        width, height = verdicts.size(picture)
        differs = ["identical"] if picture == best else _differences(group[picture])
        sizes = {"width": width, "height": height, "bytes": entry.file.size}
        members.append({"id": entry.id, "differs": differs} | sizes | _marked(entry.side, sides))
    members[0]["differs"] = []
    ids = {
        key: [entry.id for _, entry in entries if entry.side == side]
        for side, key in enumerate(["ids", "others"][:sides])
    }
    return [ids | {"members": members}]


def _differences(verdict: Verdict) -> list[str]:
    found = {
        "resized": verdict.resized,
        "mirrored": verdict.orientation.bit_count() % 2,
        "turned": verdict.orientation not in (0, FLIP_ROWS, FLIP_COLUMNS),
        "cropped": min(verdict.shares) < 1,
    }
    return [word for word, holds in found.items() if holds] or ["recompressed"]


def _marked(side: int, sides: int) -> Json:
    return {"other": bool(side)} if sides > 1 else {}
