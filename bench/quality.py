"""A run's neighbours, clusters and speed, against its own start and the best stock model.

Every model is made by the users' commands, and measured through the file that would be served.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from bench.harness.commands import DINOV2, run, stock
from bench.harness.rows import Row, faster
from embed.embedder import Embedder
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.model import Model, load_model
from embed.outputs import Vectors
from embed.system.atomic import atomically
from embed.system.console import say
from embed.system.home import home, unused_name

_SLACK = 0.5  # points that a run may end below its start


def measure(folder: Path, options: Sequence[str]) -> Iterator[Row]:
    classes = find_labelled(folder / "eval")
    paths, labels = list(classes), np.unique([*classes.values()], return_inverse=True)[1]

    name, started = unused_name(folder.name, "run", "model"), time.monotonic()
    run("train.run", folder / "pool", "--name", name, *options)
    ours = Embedder(load_model(name), "cpu")
    steps = ours.model.provenance["steps"]
    say(f"{ours}: {steps} steps in {time.monotonic() - started:.0f} s")
    best = stock(DINOV2)
    start = stock(ours.model.provenance["backbone"], ours.model.preprocessing.size)

    outputs = ours.embed(paths)
    stock_vectors, start_vectors = (_remembered(model, paths) for model in (best, start))
    score, stock_score, start_score = (
        retrieval(Labelled(vectors, labels))[0]
        for vectors in (outputs.embeddings, stock_vectors, start_vectors)
    )
    yield faster(f"{folder.name}: P@10, against stock", score, stock_score, 1)
    least = 1 - _SLACK / start_score
    yield faster(f"{folder.name}: P@10, against its start", score, start_score, least)

    if outputs.scores is not None:
        count = outputs.scores.shape[1]
        k_means = KMeans(count, n_init=10, random_state=0).fit_predict(stock_vectors)
        found = outputs.scores.argmax(axis=1), k_means
        nmi, peer = (100 * normalized_mutual_info_score(labels, clusters) for clusters in found)
        yield faster(f"{folder.name}: NMI of {count} clusters, against k-means", nmi, peer, 1)

    rate, peer = (_rate(embedder, paths) for embedder in (ours, Embedder(best, "cpu")))
    yield faster(f"{folder.name}: images/s in {ours.precision}, against stock", rate, peer, 0.95)


def _remembered(model: Model, paths: list[Path]) -> Vectors:
    """A stock model's embeddings take minutes, and are the same for every run on these files."""
    files = [(os.fsencode(path.resolve()), path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(repr((model.fingerprint, files)).encode()).hexdigest()
    file = home() / "bench" / f"{key}.npy"
    if not file.exists():
        with atomically(file) as draft:
            np.save(draft, Embedder(model, "cpu").embed(paths).embeddings)
    vectors: Vectors = np.load(file)
    return vectors


def _rate(embedder: Embedder, paths: list[Path]) -> float:
    """From the files on, for three seconds or so."""
    embedder.embed(paths[:8])
    done, started = 0, time.perf_counter()
    for batch in embedder.stream(paths):
        done += len(batch.sources)
        if time.perf_counter() - started > 3:
            break
    return done / (time.perf_counter() - started)
