"""Large collections against autofaiss: one query at a time, on one thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from bench.data.crops import embed_crops, fill
from bench.harness.commands import run
from bench.harness.environments import run_peer
from bench.harness.rows import Row, faster, smaller
from embed.embedder import Embedder
from embed.images.files import find_images
from embed.model import load_model
from embed.outputs import Vectors
from embed.system.console import say
from embed.system.home import folder_of, unused_name
from index.collection import Collection
from index.local.ann import snapshot
from index.local.ann.searcher import Searcher
from index.local.store import Store, create_store
from index.local.vectors import Positions

_QUERIES = 1000
_RECALL = 0.98


def measure(folder: Path, model_name: str | None, sizes: list[int]) -> Iterator[Row]:
    model = load_model(model_name)
    crops = embed_crops(folder, Embedder(model), _QUERIES + max(sizes) * 4 // 3)
    queries, crops = np.array(crops[:_QUERIES]), crops[_QUERIES:]
    image, small_upsert = find_images(folder)[0], 0.0
    for size in [1000, *sizes]:
        name = unused_name("bench", "collection")
        create_store(name, model)
        try:
            fill(name, crops[:size])
            if not small_upsert:
                small_upsert = _upsert_seconds(name, image)
                continue
            rows = [*_against_autofaiss(name, crops[:size], queries)]
            rows += _in_use(name, crops[: size * 4 // 3], size, queries)
            upsert = 1000 * _upsert_seconds(name, image), 1000 * small_upsert
            rows.append(smaller("ms to add an image, against 1,000 images", *upsert, 0.7))
            yield from (row._replace(name=f"{size:,}: {row.name}") for row in rows)
        finally:
            rmtree(folder_of("collection", name))


def _against_autofaiss(name: str, stored: Vectors, queries: Vectors) -> Iterator[Row]:
    truth = _truth(queries, stored)
    with closing(Store(name)) as store:
        started = time.perf_counter()
        snapshot.rebuild(store, store.version().live)
        seconds, searcher = time.perf_counter() - started, Searcher()
        with ExitStack() as transaction, searcher.in_step(store, transaction) as version:
            say(snapshot.describe(store, version.live))
    # The files that are read into memory. The vectors are mapped, and the system may drop them.
    held = sum(f.stat().st_size for f in store.folder.glob("index/*/*") if f.suffix != ".f32")
    rate, recall = _time(
        lambda query: searcher.neighbours.nearest(query[None], 10)[0][0], queries, truth + 1
    )

    with TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "data.npz"), vectors=stored, queries=queries, truth=truth)
        peer = run_peer("autofaiss", file, recall)
    say(f"autofaiss: {peer['kind']}, with a recall of {peer['recall']:.4f}")
    yield faster("recall@10", recall, _RECALL, 1)
    yield faster("queries/s of the nearest-neighbour step", rate, peer["rate"], 2)
    yield smaller("seconds to build", seconds, peer["seconds"], 10)
    yield smaller("bytes held for a vector", held / len(stored), peer["bytes"] / len(stored), 4)


def _in_use(name: str, crops: Vectors, size: int, queries: Vectors) -> Iterator[Row]:
    """Here the peer of a rate is exact search in NumPy, without ids or metadata."""
    stored, ids = np.array(crops[:size]), np.arange(size)
    with threadpool_limits(1):
        started = time.perf_counter()
        for query in queries[:10]:
            (stored @ query).argpartition(-10)
        exact_rate = 10 / (time.perf_counter() - started)

    def rows(label: str, passing: int) -> Iterator[Row]:
        conditions = {"n": {"$lt": passing}} if passing < 10_000 else None

        def search(query: Any) -> list[int]:
            found = collection.search(vector=query, filter=conditions)
            return [int(result["id"]) for result in found["results"]]

        among = ids[ids % 10_000 < passing]
        rate, recall = _time(search, queries, among[_truth(queries, stored[among])])
        yield faster(f"{label}: calls/s", rate, exact_rate, 1)
        yield faster(f"{label}: recall@10", recall, _RECALL, 1)

    with Collection(name) as collection:
        collection.delete([])  # any write has the clusters fitted
    seconds = run("index", "search", "--id", 0, "--collection", name)
    yield smaller("seconds for a new process to answer", seconds, 3, 1)

    with Collection(name) as collection:
        yield from rows("search", 10_000)
        for passing in (5000, 100, 1):
            yield from rows(f"{passing / 100:g}% pass", passing)
        stored[: len(crops) - size] = crops[size:]
        fill(name, crops[size:])
        yield from rows("a third replaced, before the rebuild", 10_000)
        collection.delete([])
    with Collection(name) as collection:
        yield from rows("a third replaced, after it", 10_000)


def _upsert_seconds(name: str, image: Path) -> float:
    times = []
    with Collection(name) as collection:
        for number in range(100):
            started = time.perf_counter()
            collection.upsert(f"new-{number}", image)
            times.append(time.perf_counter() - started)
    return float(np.median(times))


def _truth(queries: Vectors, stored: Vectors) -> Positions:
    truth: Positions = faiss.knn(queries, stored, 10, faiss.METRIC_INNER_PRODUCT)[1]
    return truth


def _time(
    search: Callable[[Vectors], Any], queries: Vectors, truth: Positions
) -> tuple[float, float]:
    """The median rate of several passes, and the recall."""
    rates: list[float] = []
    with threadpool_limits(1):
        found = np.array([search(query) for query in queries])
        while len(rates) < 5 and sum(len(queries) / rate for rate in rates) < 3:
            started = time.perf_counter()
            for query in queries:
                search(query)
            rates.append(len(queries) / (time.perf_counter() - started))
    return float(np.median(rates)), float((found[:, :, None] == truth[:, None]).any(axis=2).mean())
