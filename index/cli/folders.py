"""Embedding a whole folder without a collection: to save the vectors, or to score a model."""

import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from embed.embedder import Device, Embedder
from embed.errors import LookalikeError
from embed.evaluation.labels import check_scorable
from embed.evaluation.metrics import Labelled, knn_accuracy, linear_accuracy, retrieval
from embed.images.files import find_and_tell
from embed.model import Model
from embed.outputs import Vectors
from embed.system.console import progress
from embed.system.home import folder_of
from index.collection import Collection
from index.export import Part, write_export
from index.ingest.plan import identify


def export_folder(embedder: Embedder, folder: Path, file: Path) -> int:
    names = find_and_tell(folder)
    ids = {folder / name: image_id for image_id, name in identify(folder, None, names).items()}
    parts = (
        Part([ids[path] for path in paths], embeddings)
        for paths, embeddings in _embed_with_progress(embedder, list(ids))
    )
    return write_export(file, parts, embedder.model.dim)


def export_resumably(model: Model, folder: Path, file: Path, ray: str, device: Device) -> int:
    """Through a collection of its own, which keeps what an interrupted command had done."""
    job = ascii((model.fingerprint, folder.absolute(), folder.resolve(), file.absolute()))
    name = f"_embedding-{zlib.crc32(job.encode()):08x}"
    with Collection.create(name, model.name, device) as work, progress("embedding") as update:
        for emptied in work.add(folder, prune=True, ray=ray, update=update)["spared"]:
            work.delete_folder(Path(emptied))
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
        batches, vectors = zip(*_embed_with_progress(embedder, list(classes)), strict=True)
        names = [classes[path] for paths in batches for path in paths]
        check_scorable(names, "the readable part of the folder")
        return Labelled(np.concatenate(vectors), np.array([numbers[name] for name in names]))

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


def _embed_with_progress(
    embedder: Embedder, paths: list[Path]
) -> Iterator[tuple[list[Path], Vectors]]:
    done = 0
    with progress("embedding") as update:
        for readable, _, outputs in embedder.stream(paths):
            yield readable, outputs.embeddings
            update(done := done + len(readable), len(paths))
    if not done:
        raise LookalikeError("none of the images is readable")
