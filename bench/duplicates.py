"""How many planted copies `duplicates` finds, and how many of its pairs are right."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from bench.rows import Row, faster
from embed.images.files import find_images
from embed.system.home import folder_of, unused_name
from index.collection import Collection

_COPIES = 400
# Each copy gets one of the scales, and one of the JPEG qualities.
_TREATMENTS = {"usual": ([0.5, 0.75, 0.9, 1.5], [70, 80, 90]), "harsh": ([0.5, 0.75], [40, 50, 60])}


def measure(folder: Path) -> Iterator[Row]:
    paths, rng = find_images(folder), np.random.default_rng(1)
    name = unused_name("bench", "collection")
    try:
        with Collection.create(name) as collection:
            collection.add(folder, prefix="")
            for treatment, (scales, qualities) in _TREATMENTS.items():
                originals: dict[str, str] = {}
                with TemporaryDirectory() as scratch:
                    for number in rng.permutation(len(paths))[:_COPIES]:
                        with Image.open(paths[number]) as image:
                            width, height = np.round(np.multiply(image.size, rng.choice(scales)))
                            copy = image.convert("RGB").resize((int(width), int(height)))
                        copy.save(f"{scratch}/{number}.jpg", quality=int(rng.choice(qualities)))
                        originals[f"copy/{number}.jpg"] = str(paths[number].relative_to(folder))
                    collection.add(Path(scratch), prefix="copy")
                groups = collection.duplicates(limit=10_000)["groups"]
                pairs = [pair for group in groups for pair in combinations(group["ids"], 2)]
                right = sum(originals.get(a) == b or originals.get(b) == a for a, b in pairs)
                label = f"{folder}, {treatment} copies"
                yield faster(f"{label}: % found", 100 * right / len(originals), 95, 1)
                yield faster(f"{label}: % of pairs right", 100 * right / max(1, len(pairs)), 99, 1)
                collection.delete(originals)
    finally:
        rmtree(folder_of("collection", name))
