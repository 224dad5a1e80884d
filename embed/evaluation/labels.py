"""A folder of labelled images, which has a subfolder for each class."""

from collections import Counter
from pathlib import Path

from embed.errors import LookalikeError
from embed.images.files import find_images

_MIN_IMAGES = 11  # a query and its ten neighbours


def find_labelled(folder: Path) -> dict[Path, str]:
    """Each image's class, if there are enough to score."""
    classes = classes_in(folder)
    check_scorable([*classes.values()], str(folder))
    return classes


def classes_in(folder: Path) -> dict[Path, str]:
    classes = {}
    for path in find_images(folder):
        name, *rest = path.relative_to(folder).parts
        if not rest:
            raise LookalikeError(f"{path} has no class: {folder} needs a subfolder for each class")
        classes[path] = name
    return classes


def check_scorable(labels: list[str], what: str) -> None:
    sizes = Counter(labels)
    if len(sizes) < 2 or max(sizes.values()) < 2 or len(labels) < _MIN_IMAGES:
        raise LookalikeError(
            f"{what} is too small to score: it needs {_MIN_IMAGES} images and two classes, "
            "one of them with two images"
        )
