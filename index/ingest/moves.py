"""Telling where files and folders have gone, from the contents that have turned up elsewhere."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import cache
from posixpath import basename, dirname, exists

from index.files import File

_MAX_COMPARED_PARTS = 6


def pair_up(leavers: dict[str, File], arrivals: dict[str, File]) -> dict[str, str]:
    """Each arrival's leaver of the same content. Among twins, those whose paths end most alike."""
    sources = {i: i for i, file in leavers.items() if i in arrivals and arrivals[i][3] == file[3]}
    for parts in range(_MAX_COMPARED_PARTS, -1, -1):
        taken = set(sources.values())
        waiting: defaultdict[tuple[bytes, ...], deque[str]] = defaultdict(deque)
        for old, file in leavers.items():
            if old not in taken:
                waiting[file.digest, *file.path.rsplit(b"/", parts)[1:]].append(old)
        for new, file in arrivals.items() if waiting else ():
            twins = waiting.get((file.digest, *file.path.rsplit(b"/", parts)[1:]))
            if twins and new not in sources:
                sources[new] = twins.popleft()
    return sources


def moved_folders(
    paths: dict[bytes, bytes], root: bytes, files_under: Callable[[bytes], dict[str, File]]
) -> tuple[set[bytes], dict[str, tuple[File, bytes]]]:
    """A folder that has vanished has moved to under `root` if most of its images have.

    Otherwise it may be on a drive that is not mounted, and what it shares with `root` are copies.
    `paths` leads from old paths to new ones. Returns the old paths that have not moved after all,
    and the other images of the folders that have, with the paths that they would have now.
    """
    is_there = cache(exists)
    targets: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
    stayed = set()
    for old_path, new_path in paths.items():
        old, new = dirname(old_path), dirname(new_path)
        if is_there(old):
            continue
        while basename(old) == basename(new) and new + b"/" != root and not is_there(dirname(old)):
            old, new = dirname(old), dirname(new)
        targets[old + b"/"][new + b"/"] += 1
        if not old_path.startswith(root):
            stayed.add(old_path)

    left_behind: dict[str, tuple[File, bytes]] = {}
    for old in sorted(targets, reverse=True):  # so that a parent overrules its subfolders
        files, [(new, _)] = files_under(old), targets[old].most_common(1)
        if 2 * sum(file.path in paths for file in files.values()) > len(files):
            stayed -= {file.path for file in files.values()}
            left_behind |= {
                image_id: (file, new + file.path.removeprefix(old))
                for image_id, file in files.items()
                if file.path not in paths
            }
    return stayed, left_behind
