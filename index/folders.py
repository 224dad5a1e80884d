"""Embedding a whole folder without a collection: to save the vectors, or to score a model."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from embed.console import progress, say
from embed.embedder import Device, Embedder
from embed.errors import LookalikeError
from embed.home import folder_of
from embed.labels import check_scorable
from embed.metrics import Labelled, knn_accuracy, linear_accuracy, retrieval
from embed.model import Model
from embed.session import Vectors
from index.collection import Collection
from index.export import Part, write_export
from index.plan import identify

_IMAGES_PER_PART = 256


def embed_files(embedder: Embedder, paths: Sequence[Path]) -> tuple[list[Path], Vectors]:
    """The files that could be read, and their embeddings."""
    done: list[Path] = []
    vectors = np.empty((len(paths), embedder.model.dim), np.float32)
    with progress("embedding") as update:
        for batch, _, outputs in embedder.stream(paths):
            vectors[len(done) : len(done) + len(batch)] = outputs.embeddings
            done += batch
            update(len(done), len(paths))
    if not done:
        raise LookalikeError("none of the images is readable")
    return done, vectors[: len(done)]


def export_folder(embedder: Embedder, folder: Path, file: Path) -> int:
    ids = {folder / name: image_id for image_id, name in identify(folder, None, say).items()}

    def parts() -> Iterator[Part]:
        done, batches = 0, ((paths, outputs) for paths, _, outputs in embedder.stream(ids))
        with progress("embedding") as update:
            while several := list(islice(batches, _IMAGES_PER_PART // embedder.batch_size)):
                names = [ids[path] for paths, _ in several for path in paths]
                yield Part(names, np.concatenate([outputs.embeddings for _, outputs in several]))
                update(done := done + len(names), len(ids))
        if not done:
            raise LookalikeError("none of the images is readable")

    return write_export(file, parts(), embedder.model.dim)


def export_resumably(model: Model, folder: Path, file: Path, ray: str, device: Device) -> int:
    """Through a collection of its own, which keeps what an interrupted command had done."""
    job = ascii((model.fingerprint, folder.absolute(), folder.resolve(), file.absolute()))
    name = f"_embedding-{zlib.crc32(job.encode()):08x}"
    with Collection.create(name, model.name, device) as work, progress("embedding") as update:
        work.add(folder, prune=True, ray=ray, update=update)
        count = work.export(file)
    shutil.rmtree(folder_of("collection", name))
    return count


def evaluate(
    embedder: Embedder, test: dict[Path, str], train: dict[Path, str] | None = None
) -> dict[str, Any]:
    if train and (unseen := {*test.values()} - {*train.values()}):
        raise LookalikeError(f"the training folder has no class {min(unseen)!r}")
    numbers = {name: number for number, name in enumerate(sorted({*(train or test).values()}))}

    def embedded(classes: dict[Path, str]) -> Labelled:
        paths, vectors = embed_files(embedder, list(classes))
        check_scorable([classes[path] for path in paths], "the readable part of the folder")
        return Labelled(vectors, np.array([numbers[classes[path]] for path in paths]))

    queries, references = embedded(test), embedded(train) if train else None
    precision, mean_average_precision = retrieval(queries)
    return {
        "model": embedder.model.name,
        "precision": embedder.precision,
        "images": len(queries.labels),
        "p_at_10": precision,
        "map": mean_average_precision,
        "knn": knn_accuracy(queries, references),
        "linear": linear_accuracy(queries, references),
    }
