"""Dropping the images whose files have gone, but not those on a drive that is not mounted."""

import os
from collections import Counter
from functools import cache
from pathlib import Path
from posixpath import dirname, exists

from embed.errors import LookalikeError
from embed.images.files import has_images
from index.backend import Backend, Changes
from index.files import start_of, to_path
from index.ingest.plan import Plan


def check_mounted(backend: Backend, folder: Path, work: Plan) -> None:
    if work.knows_some:
        return
    stored = backend.files_under(start_of(folder.resolve()))
    if stored and all(file.is_gone() for file in stored.values()):
        raise LookalikeError(
            f"none of the {len(stored):,} images that were added from {folder} is there, so "
            "nothing is pruned: is its drive mounted? If so, `remove --folder` drops them"
        )


def prune(backend: Backend, folder: Path, present: list[str]) -> tuple[int, dict[str, int]]:
    """Returns how many images were dropped, and how many were spared in each empty subfolder."""

    @cache
    def empty_parent(path: bytes) -> bytes | None:
        if not exists(path):
            return empty_parent(dirname(path))
        return None if has_images(to_path(path)) else path

    stored = backend.files_under(start_of(folder.resolve()))
    gone = {i: stored[i] for i in stored.keys() - present if stored[i].is_gone()}
    parents = {i: empty_parent(dirname(file.path)) for i, file in gone.items()}
    dropped = {i: file for i, file in gone.items() if not parents[i]}
    backend.rearrange(Changes({}, {}, list(dropped), dropped))
    return len(dropped), Counter(sorted(map(os.fsdecode, filter(None, parents.values()))))
