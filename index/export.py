"""Embeddings out to a NumPy or Parquet file, a part at a time."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors
from embed.system.atomic import atomically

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
    with TemporaryFile(dir=file.parent) as numbers, zipfile.ZipFile(file, "w") as archive:
        for part in parts:
            ids += part.ids
            numbers.write(part.embeddings.astype("<f4").data)
        with archive.open("ids.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(ids, str))
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(ids), dim)}
            np.lib.format.write_array_header_1_0(member, header)
            numbers.seek(0)
            while chunk := numbers.read(2**22):
                member.write(chunk)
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
        for group in _row_groups(parts):
            ids = [image_id for part in group for image_id in part.ids]
            texts = [text for part in group for text in part.metadata or ["{}"] * len(part.ids)]
            numbers = np.concatenate([part.embeddings for part in group]).ravel()
            embeddings = arrow.FixedSizeListArray.from_arrays(numbers, dim)
            writer.write_table(arrow.table([ids, embeddings, texts], schema=schema))
            count += len(ids)
    return count


def _row_groups(parts: Iterable[Part]) -> Iterator[list[Part]]:
    group, rows = [], 0
    for part in parts:
        group.append(part)
        if (rows := rows + len(part.ids)) >= _ROW_GROUP:
            yield group
            group, rows = [], 0
    if group:
        yield group
