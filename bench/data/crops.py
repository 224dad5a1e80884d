"""Many real embeddings from fewer images: those of random crops, turned and mirrored."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from shutil import rmtree

import numpy as np
from PIL import Image

from embed.decode import Pixels, Preprocessing, decode_all
from embed.embedder import Embedder
from embed.images.files import find_images, folder_name
from embed.model import Model
from embed.outputs import Outputs, Vectors
from embed.system.atomic import atomically
from embed.system.console import progress
from embed.system.home import folder_of, home, unused_name
from embed.system.parallel import map_ahead
from index.backend import Entry
from index.collection import Collection
from index.files import File
from index.local import records, vectors
from index.local.store import Store, create_store
from index.metadata import Patch
from index.perceptual_hash import DTYPE, LENGTH

_AT_ONCE = 64


def embed_crops(folder: Path, embedder: Embedder, count: int) -> Vectors:
    """They are kept for the next run, since a million take many minutes."""
    file = home() / "bench" / f"crops-{folder_name(folder)}-{embedder.model.fingerprint}.npy"
    if not file.exists() or len(np.load(file, mmap_mode="r")) < count:
        with atomically(file) as draft:
            np.save(draft, np.concatenate(list(_embed(folder, embedder, count))))
    embeddings: Vectors = np.load(file, mmap_mode="r")[:count]
    return embeddings


def fill(name: str, embeddings: Vectors, first_id: int = 0) -> None:
    """Store the embeddings under the ids 0, 1, …, each with the metadata n = id mod 10,000."""
    nowhere, rng = File(b"/nowhere", 0, 0, bytes(32)), np.random.default_rng(first_id)
    with closing(Store(name)) as store:
        for start in range(0, len(embeddings), 2**14):
            part = embeddings[start : start + 2**14]
            phashes = rng.normal(0, 3, size=(len(part), LENGTH)).astype(DTYPE)
            with store.transaction(write=True) as version:
                rows = [
                    records.put(
                        store, Entry(str(n), nowhere, phash.tobytes(), Patch({"n": n % 10_000}))
                    )
                    for n, phash in enumerate(phashes, first_id + start)
                ]
                vectors.put(store, version.live, rows, Outputs(part))


@contextmanager
def filled(model: Model, embeddings: Vectors) -> Iterator[Collection]:
    """A collection of them, with its index built, until the block ends."""
    create_store(name := unused_name("bench", "collection"), model)
    try:
        fill(name, embeddings)
        with Collection(name) as collection:
            collection.warm_up()  # and closing waits for what that has begun
        with Collection(name) as collection:
            yield collection
    finally:
        rmtree(folder_of("collection", name))


def write_crops(source: Path, folder: Path, count: int, size: int) -> None:
    """As JPEG files, in subfolders of a hundred."""
    crops = (crop for batch in _crops(source, count, size) for crop in batch)
    for number, crop in enumerate(islice(crops, count)):
        (subfolder := folder / str(number // 100)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(subfolder / f"{number}.jpg", quality=90)


def _embed(folder: Path, embedder: Embedder, count: int) -> Iterator[Vectors]:
    with progress("embedding crops") as update:
        for number, batch in enumerate(_crops(folder, count, embedder.model.preprocessing.size)):
            yield embedder.run(batch).embeddings
            update(number * _AT_ONCE, count)


def _crops(folder: Path, count: int, size: int) -> Iterator[Pixels]:
    decoded = decode_all(find_images(folder), Preprocessing(2 * size))
    images = [Image.fromarray(image.pixels) for _, image in decoded]

    def crops(seed: int) -> Pixels:
        rng, batch = np.random.default_rng(seed), []
        for number in rng.integers(len(images), size=_AT_ONCE):
            side = 2 * size * rng.uniform(0.25, 1)
            left, top = rng.uniform(0, 2 * size - side, 2)
            crop = images[number].resize((size, size), box=(left, top, left + side, top + side))
            batch.append(np.rot90(np.asarray(crop), int(rng.integers(4)))[:: rng.choice([1, -1])])
        return np.stack(batch)

    return map_ahead(crops, range(0, count, _AT_ONCE), ahead=2)
