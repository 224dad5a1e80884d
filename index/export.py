"""Embeddings out to a NumPy or Parquet file, a part at a time, or to an Arrow table."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors
from embed.system.atomic import atomically
from embed.system.parallel import in_lists
from index.metadata import as_columns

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


def to_table(parts: list[Part], dim: int) -> Any:
    import pyarrow as arrow

    def column(values: list[Any]) -> Any:
        """Arrow has one type for a column, so a field of several holds their JSON."""
        kinds = {float if type(value) is int else type(value) for value in values}
        with suppress(arrow.ArrowException):
            if len(kinds - {type(None)}) < 2:
                return arrow.array(values)
        return arrow.array([v if v is None else json.dumps(v, ensure_ascii=False) for v in values])

    vector = arrow.list_(arrow.float32(), dim := parts[0].embeddings.shape[1] if parts else dim)
    chunks = (arrow.FixedSizeListArray.from_arrays(p.embeddings.ravel(), dim) for p in parts)
    own = {
        "id": arrow.chunked_array([part.ids for part in parts], arrow.string()),
        "embedding": arrow.chunked_array([*chunks], vector),
    }
    fields = as_columns([json.loads(text) for _, _, text in _rows(parts)], taken=own)
    return arrow.table(own | {name: column(values) for name, values in fields.items()})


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
