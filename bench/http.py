"""The service, against eager PyTorch behind BentoML's batching, infinity and an empty method."""

import io
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

import numpy as np
from PIL import Image

from bench.data.crops import embed_crops, fill
from bench.harness.callers import Load, bentoml, data_uri, load, post, serving
from bench.harness.commands import RESNET, SMALL_MODEL, stock
from bench.harness.environments import peer_command
from bench.harness.rows import Row, faster, smaller
from embed.decode import Upload
from embed.embedder import Embedder
from embed.images.files import find_images
from embed.model import Model
from embed.system.console import say
from embed.system.home import folder_of, unused_name
from index.collection import Collection
from index.local.store import create_store

_CALLERS, _SECONDS, _STORED = 8, 10, 100_000


def measure_embed(web: Path, camera: Path) -> Iterator[Row]:
    model, photos = stock(RESNET, calibrate=web), {"web": web, "camera": camera}
    uploads = {kind: [*map(_upload, find_images(folder))] for kind, folder in photos.items()}
    data_uris = {
        kind: [*map(_for_infinity, find_images(folder))] for kind, folder in photos.items()
    }

    with _collection(model) as name, serving(bentoml(), LOOKALIKE_COLLECTION=name) as port:
        ours = {kind: load(port, each, _CALLERS, _SECONDS).rate for kind, each in uploads.items()}
        # In turns, since the difference is smaller than the machine's drift.
        embedder, paths, medians = Embedder(model, "cpu"), find_images(web), []
        for _ in range(9):
            medians.append([load(port, uploads["web"], 1, 1).p50, _alone(embedder, paths[:80])])
    served, alone = np.median(medians, axis=0)
    yield smaller("/embed, ms for one caller, against no HTTP", served, alone, alone / (alone + 3))

    for peer, command, probe, requests, target in [
        ("eager", bentoml("bench.peers.bentoml:Eager"), "/readyz", uploads, 3.5),
        ("infinity", peer_command("infinity", RESNET), "/health", data_uris, 2),
    ]:
        with serving(command, probe) as port:
            for kind in photos:
                rate = load(port, requests[kind], _CALLERS, 2 * _SECONDS).rate
                yield faster(f"/embed, {kind} photos/s, against {peer}", ours[kind], rate, target)


def measure_search(images: Path) -> Iterator[Row]:
    model = stock(SMALL_MODEL, 32, images)
    requests = [post("/search", json={"id": str(n)}) for n in range(0, _STORED, 17)]
    with _collection(model) as name:
        fill(name, embed_crops(images, Embedder(model), _STORED))
        with Collection(name) as collection:
            collection.upsert("large", _large_scan())
            collection.warm_up()  # which builds the index
        with (
            serving(bentoml(), LOOKALIKE_COLLECTION=name) as port,
            serving(bentoml("bench.peers.bentoml:Empty")) as empty,
        ):
            # In turns, since the machine drifts.
            turns = [[load(to, requests, _CALLERS, 3) for to in (port, empty)] for _ in range(7)]
            slow = [
                post("/thumbnail?id=large", "GET"),
                post("/search", json={"id": "0", "k": 10_000}),
            ]
            with ThreadPoolExecutor() as pool:
                others = [pool.submit(load, port, [each], 4, 3 * _SECONDS) for each in slow]
                beside = load(port, requests, 1, 3 * _SECONDS)
            say(f"thumbnails and long searches a second: {[f.result().rate for f in others]}")
    ours, peer = (Load(*medians) for medians in np.median(turns, axis=0))
    yield faster("/search by id, calls/s, against an empty method", ours.rate, peer.rate, 0.7)
    yield smaller("/search by id, ms at p50", ours.p50, peer.p50, 0.7)
    yield smaller("/search by id, ms at p99", ours.p99, peer.p99, 0.7)
    yield smaller("/search by id beside slow requests, ms at p99", beside.p99, 50, 1)


@contextmanager
def _collection(model: Model) -> Iterator[str]:
    name = unused_name("bench", "collection")
    create_store(name, model)
    try:
        yield name
    finally:
        rmtree(folder_of("collection", name))


def _large_scan() -> Upload:
    """24 megapixels that do not compress: 72 MB to read, and no short cut to a thumbnail."""
    pixels = np.random.default_rng(0).integers(256, size=(4000, 6000, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return Upload("large", file)


def _upload(path: Path) -> bytes:
    return post("/embed", files={"images": (path.name, path.read_bytes())})


def _for_infinity(path: Path) -> bytes:
    """Its answer is asked for in base64, which it writes fastest."""
    fields = {"input": [data_uri(path)], "modality": "image", "encoding_format": "base64"}
    return post("/embeddings", json=fields)


def _alone(embedder: Embedder, paths: list[Path]) -> float:
    times = []
    for path in paths:
        started = time.perf_counter()
        embedder.embed([path])
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
