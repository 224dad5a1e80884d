"""Finding the images in a folder tree."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from embed.errors import BrokenImageError, LookalikeError
from embed.images.formats import HEADER_BYTES, SUFFIXES, format_of
from embed.system.console import say

Report = Callable[[BrokenImageError], None]

_MAX_LISTED = 10
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# JPEG or TIFF by their first bytes, yet no picture of their own: previews, masks, raw sensor data.
_SIDECARS = {".thm", ".ovr", ".msk", ".dng", ".cr2", ".nef", ".arw", ".pef", ".srw"}


def find_images(folder: str | os.PathLike[str], report: Report = say) -> list[Path]:
    """Every image under `folder`, in a fixed order. `report` hears of what cannot be listed."""
    folder = Path(folder).expanduser()
    return [folder / name for name in find_names(folder, report, Counter())]


def find_names(folder: Path, report: Report, passed_over: Counter[str]) -> list[str]:
    """The same images, relative to `folder`. Making a `Path` takes longer than finding a file.

    The files that are no images are counted in `passed_over`, by suffix.
    """
    if not folder.is_dir():
        fault = "is a file, not a folder" if folder.exists() else "does not exist"
        raise LookalikeError(f"{folder} {fault}")
    problems: list[BrokenImageError] = []
    names = list(_walk(folder, "", set(), problems.append, passed_over))
    if problems and not names:
        raise problems[0]
    if not names:
        others = f", only {list_suffixes(passed_over)}" if passed_over else ""
        raise LookalikeError(f"there are no images in {folder}{others}")
    for problem in problems:
        report(problem)
    return names


def find_and_tell(folder: Path) -> list[str]:
    """For a command that has no summary of its own, to say what else the folder holds."""
    names = find_names(folder, say, passed_over := Counter[str]())
    if passed_over:
        say(f"passed over, as no images: {list_suffixes(passed_over)}")
    return names


def list_suffixes(counts: Mapping[str, int]) -> str:
    common, rest = Counter(counts).most_common(_MAX_LISTED), len(counts) - _MAX_LISTED
    listed = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in common)
    return listed + (f" and {rest:,} more kinds" if rest > 0 else "")


def has_images(folder: Path) -> bool:
    return any(_walk(folder, "", set(), lambda _: None, Counter()))


def check_has_images(folder: Path) -> None:
    if not has_images(folder):
        find_images(folder)  # which says why not


def folder_name(folder: Path) -> str:
    """What the user calls this folder: `.` and `..` are spelt out, links are not followed."""
    return Path(os.path.abspath(folder)).name  # noqa: PTH100


def _walk(
    folder: Path, prefix: str, visited: set[tuple[int, int]], report: Report, others: Counter[str]
) -> Iterator[str]:
    try:
        status = folder.stat()
        if (status.st_dev, status.st_ino) in visited:  # links may form a loop
            return
        visited.add((status.st_dev, status.st_ino))
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        report(BrokenImageError(str(folder), error.strerror or "unreadable"))
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _CLUTTER:
            continue
        try:
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", visited, report, others)
            elif _is_image(entry):
                yield prefix + entry.name
            else:
                others[Path(entry.name).suffix.lower()] += 1
        except OSError as error:
            report(BrokenImageError(entry.path, error.strerror or "unreadable"))


def _is_image(entry: os.DirEntry[str]) -> bool:
    suffix = entry.name[entry.name.rfind(".") :].lower()
    if not entry.is_file():
        if suffix in SUFFIXES:
            entry.stat()  # raises for a dangling link, which is worth naming
        return False
    # A file that is named as an image is expected to be one, and is reported later if it is not.
    if suffix in SUFFIXES:
        return True
    if suffix in _SIDECARS:
        return False
    with Path(entry).open("rb") as file:
        return format_of(file.read(HEADER_BYTES)) is not None
