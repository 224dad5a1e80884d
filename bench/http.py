"""The service, against eager PyTorch behind BentoML's batching and against an empty method."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

import numpy as np

from bench.callers import load, post, serving
from bench.commands import RESNET, SMALL_MODEL, stock
from bench.crops import embed_crops, fill
from bench.rows import Row, faster, smaller
from embed.embedder import Embedder
from embed.files import find_images
from embed.home import folder_of, unused_name
from embed.model import Model
from index.collection import Collection
from index.store import create_store

_CALLERS, _SECONDS, _STORED = 8, 10, 100_000


def measure_embed(web: Path, camera: Path) -> Iterator[Row]:
    model = stock(RESNET, calibrate=web)
    uploads = {
        kind: [
            post("/embed", files={"images": (p.name, p.read_bytes())}) for p in find_images(folder)
        ]
        for kind, folder in [("web", web), ("camera", camera)]
    }
    with _collection(model) as name, serving(LOOKALIKE_COLLECTION=name) as (port, _):
        ours = {kind: load(port, each, _CALLERS, _SECONDS) for kind, each in uploads.items()}
        # In turns, since the difference is smaller than the machine's drift.
        embedder, paths, medians = Embedder(model, "cpu"), find_images(web), []
        for _ in range(7):
            medians.append([load(port, uploads["web"], 1, 1).p50, _alone(embedder, paths[:50])])
    with serving("bench.bentoml_peer:Eager") as (port, _):
        for kind, requests in uploads.items():
            peer = load(port, requests, _CALLERS, 2 * _SECONDS)
            yield faster(f"/embed, {kind} photos/s, against eager", ours[kind].rate, peer.rate, 3.5)
    served, alone = np.median(medians, axis=0)
    yield smaller("/embed, ms for one caller, against no HTTP", served, alone, alone / (alone + 3))


def measure_search(images: Path) -> Iterator[Row]:
    model = stock(SMALL_MODEL, 32, images)
    requests = [post("/search", json={"id": str(n)}) for n in range(0, _STORED, 17)]
    with _collection(model) as name:
        fill(name, embed_crops(images, Embedder(model), _STORED))
        with Collection(name) as collection:
            collection.warm_up()  # which builds the index
        with serving(LOOKALIKE_COLLECTION=name) as (port, _):
            ours = load(port, requests, _CALLERS, _SECONDS)
    with serving("bench.bentoml_peer:Empty") as (port, _):
        peer = load(port, requests, _CALLERS, _SECONDS)
    yield faster("/search by id, calls/s, against an empty method", ours.rate, peer.rate, 0.7)
    yield smaller("/search by id, ms at p50", ours.p50, peer.p50, 0)
    yield smaller("/search by id, ms at p99", ours.p99, peer.p99, 0)


@contextmanager
def _collection(model: Model) -> Iterator[str]:
    name = unused_name("bench", "collection")
    create_store(name, model)
    try:
        yield name
    finally:
        rmtree(folder_of("collection", name))


def _alone(embedder: Embedder, paths: list[Path]) -> float:
    times = []
    for path in paths:
        started = time.perf_counter()
        embedder.embed([path])
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
