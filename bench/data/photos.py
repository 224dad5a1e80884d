"""JPEG files to train on, for machines that have no data set."""

from pathlib import Path

from PIL import Image

from embed.images.files import find_images
from train.sample import write_sample


def write_photos(folder: Path, count: int, side: int) -> list[Path]:
    """Many links to a few pictures: each costs a full decode, but little to make or to store."""
    write_sample(folder / ".originals", each=10, side=side)
    originals = []
    for path in find_images(folder / ".originals"):
        with Image.open(path) as image:
            image.save(path.with_suffix(".jpg"), quality=90)
        originals.append(path.with_suffix(".jpg"))
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.hardlink_to(originals[number % len(originals)])
    return paths
