"""A run's neighbours, clusters and speed, against the best stock models.

Every model is made by the users' commands, and measured through the file that would be served.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from bench.harness.commands import DINOV2, DINOV2_BASE, run, stock
from bench.harness.remembered import remembered
from bench.harness.rows import Row, faster
from embed.embedder import Embedder
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.images.files import find_images
from embed.model import load_model
from embed.outputs import Vectors
from embed.system.console import say
from embed.system.home import unused_name

_PCA_IMAGES = 1000
_PCA_AXES = 16, 32, 64, 128  # of which the labels choose the best, in that peer's favour


def measure(folder: Path, options: Sequence[str], larger: bool) -> Iterator[Row]:
    classes = find_labelled(folder / "eval")
    paths, labels = list(classes), np.unique([*classes.values()], return_inverse=True)[1]

    name, started = unused_name(folder.name, "run", "model"), time.monotonic()
    run("train.run", folder / "pool", "--name", name, *options)
    ours = Embedder(load_model(name), "cpu")
    steps = ours.model.provenance["steps"]
    say(f"{ours}: {steps} steps in {time.monotonic() - started:.0f} s")
    best = stock(DINOV2)

    outputs, stock_vectors = ours.embed(paths), remembered(best, paths)
    score = _p_at_10(outputs.embeddings, labels)
    pool = remembered(best, find_images(folder / "pool")[:_PCA_IMAGES])
    pca = PCA(min(_PCA_AXES[-1], len(pool) // 2), whiten=True, random_state=0).fit(pool)
    whitened = pca.transform(stock_vectors)
    peers = {
        "stock": _p_at_10(stock_vectors, labels),
        "stock with PCA whitening": max(_p_at_10(whitened[:, :n], labels) for n in _PCA_AXES),
    }
    if larger:
        peers["stock DINOv2-B"] = _p_at_10(remembered(stock(DINOV2_BASE), paths), labels)
    for peer, theirs in peers.items():
        yield faster(f"{folder.name}: P@10, against {peer}", score, theirs, 1)
    firsts = (_p_at_1(vectors, labels) for vectors in (outputs.embeddings, stock_vectors))
    yield faster(f"{folder.name}: P@1, against stock", next(firsts), next(firsts), 1)

    if outputs.scores is not None:
        count = outputs.scores.shape[1]
        k_means = KMeans(count, n_init=10, random_state=0).fit_predict(stock_vectors)
        found = outputs.scores.argmax(axis=1), k_means
        nmi, theirs = (100 * normalized_mutual_info_score(labels, clusters) for clusters in found)
        yield faster(f"{folder.name}: NMI of {count} clusters, against k-means", nmi, theirs, 1)

    rate, theirs = (_rate(embedder, paths) for embedder in (ours, Embedder(best, "cpu")))
    yield faster(f"{folder.name}: images/s in {ours.precision}, against stock", rate, theirs, 0.95)


def _p_at_10(vectors: Vectors, labels: np.ndarray) -> float:
    return retrieval(Labelled(normalize(vectors), labels))[0]


def _p_at_1(vectors: Vectors, labels: np.ndarray) -> float:
    _, nearest = NearestNeighbors(n_neighbors=1, metric="cosine").fit(vectors).kneighbors()
    return 100 * float(np.mean(labels[nearest[:, 0]] == labels))


def _rate(embedder: Embedder, paths: list[Path]) -> float:
    """From the files on, for three seconds or so."""
    embedder.embed(paths[:8])
    done, started = 0, time.perf_counter()
    for batch in embedder.stream(paths):
        done += len(batch.sources)
        if time.perf_counter() - started > 3:
            break
    return done / (time.perf_counter() - started)
