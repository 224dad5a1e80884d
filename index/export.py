"""Embeddings out to a NumPy or Parquet file, a part at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors
from embed.system.atomic import atomically
from embed.system.parallel import in_lists

_ROW_GROUP = 4096


class Part(NamedTuple):
    ids: list[str]
    embeddings: Vectors
    metadata: list[str] | None = None  # as JSON


def check_export(file: Path) -> None:
    if file.suffix not in (".npz", ".parquet") or file.is_dir():
        raise LookalikeError(f"embeddings go to an .npz or a .parquet file, not to {file}")


def write_export(file: Path, parts: Iterable[Part], dim: int) -> int:
    """Returns the number of embeddings. `dim` is for a file without any."""
    check_export(file)
    parts = iter(parts)
    if first := next(parts, None):  # a migration may have switched since `dim` was read
        parts, dim = chain([first], parts), first.embeddings.shape[1]
    with atomically(file) as draft:
        return (_write_npz if file.suffix == ".npz" else _write_parquet)(draft, parts, dim)


def _write_npz(file: Path, parts: Iterable[Part], dim: int) -> int:
    ids: list[str] = []
    # An array's length comes before its numbers, so they wait in a file until it is known.
    with TemporaryFile(dir=file.parent) as numbers:
        for part in parts:
            ids += part.ids
            numbers.write(part.embeddings.astype("<f4").data)
        embeddings = (
            np.memmap(numbers, "<f4", "r", shape=(len(ids), dim))
            if ids
            else np.empty((0, dim), "<f4")
        )
        np.savez(file, ids=np.array(ids, str), embeddings=embeddings)
    return len(ids)


def _write_parquet(file: Path, parts: Iterable[Part], dim: int) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    vector = arrow.list_(arrow.float32(), dim)
    schema = arrow.schema({"id": arrow.string(), "embedding": vector, "metadata": arrow.string()})
    count = 0
    # The numbers do not compress, and nobody filters by them.
    texts_only = {"compression": {"id": "snappy", "metadata": "snappy"}, "write_statistics": ["id"]}
    with parquet.ParquetWriter(file, schema, use_dictionary=False, **texts_only) as writer:
        for group in in_lists(_rows(parts), _ROW_GROUP):
            ids, embeddings, texts = zip(*group, strict=True)
            vectors = arrow.FixedSizeListArray.from_arrays(np.concatenate(embeddings), dim)
            writer.write_table(arrow.table([ids, vectors, texts], schema=schema))
            count += len(ids)
    return count


def _rows(parts: Iterable[Part]) -> Iterator[tuple[str, Vectors, str]]:
    for ids, embeddings, metadata in parts:
        yield from zip(ids, embeddings, metadata or ["{}"] * len(ids), strict=True)
