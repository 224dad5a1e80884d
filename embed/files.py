"""Finding the images in a folder tree."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from embed.console import say
from embed.errors import BrokenImageError, LookalikeError
from embed.images.formats import HEADER_BYTES, SUFFIXES, format_of

Report = Callable[[BrokenImageError], None]

_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# JPEG or TIFF by their first bytes, yet no picture of their own: previews, masks, raw sensor data.
_SIDECARS = {".thm", ".ovr", ".msk", ".dng", ".cr2", ".nef", ".arw", ".pef", ".srw"}


def find_images(folder: Path, report: Report = say) -> list[Path]:
    """Every image under `folder`, in a fixed order. `report` hears of what cannot be listed."""
    return [folder / name for name in find_names(folder, report)]


def find_names(folder: Path, report: Report = say) -> list[str]:
    """The same images, relative to `folder`. Making a `Path` takes longer than finding a file."""
    _check_folder(folder)
    problems: list[BrokenImageError] = []
    names = list(_walk(folder, "", set(), problems.append))
    if not names:
        raise _no_images(folder, problems)
    for problem in problems:
        report(problem)
    return names


def check_has_images(folder: Path) -> None:
    _check_folder(folder)
    problems: list[BrokenImageError] = []
    if not any(_walk(folder, "", set(), problems.append)):
        raise _no_images(folder, problems)


def folder_name(folder: Path) -> str:
    """What the user calls this folder: `.` and `..` are spelt out, links are not followed."""
    return Path(os.path.abspath(folder)).name  # noqa: PTH100


def _check_folder(folder: Path) -> None:
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise LookalikeError(f"{folder} {problem}")


def _no_images(folder: Path, problems: list[BrokenImageError]) -> LookalikeError:
    return problems[0] if problems else LookalikeError(f"there are no images in {folder}")


def _walk(folder: Path, way: str, visited: set[tuple[int, int]], report: Report) -> Iterator[str]:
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
                yield from _walk(folder / entry.name, f"{way}{entry.name}/", visited, report)
            elif _is_image(entry):
                yield way + entry.name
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
