"""Limits on what a caller asks of a collection."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from embed.errors import LookalikeError, NotFoundError
from embed.outputs import Vectors
from index.metadata import CLUSTER, to_value

MAX_RESULTS = 10_000
MAX_RESULTS_IN_ALL = 1_000_000  # of several queries
MAX_ID_CHARACTERS = 4096

_FAR = 2**40


def check_id(image_id: str) -> None:
    if not (isinstance(image_id, str) and 0 < len(image_id) <= MAX_ID_CHARACTERS):
        raise LookalikeError(f"an id must be text of 1 to {MAX_ID_CHARACTERS:,} characters")
    if image_id.encode(errors="replace").decode() != image_id:
        raise LookalikeError(f"the id {image_id!r} is not valid Unicode")


def field_name(option: str, field: object) -> str:
    if not isinstance(field, str) or field in ("", CLUSTER) or field.startswith("$"):
        raise LookalikeError(f"{option} takes a field of the metadata, not {field!r:.100}")
    return str(to_value(field))


def no_such_image(image_id: str) -> NotFoundError:
    return NotFoundError(f"no image has the id {image_id!r}")


def file_is_gone(image_id: str) -> NotFoundError:
    return NotFoundError(f"the file of {image_id!r} is gone, or is no longer an image")


def listed_ids(name: str, ids: Iterable[str], limit: float = MAX_RESULTS) -> list[str]:
    """One id stands for a list of it."""
    if type(ids) is tuple and not ids:  # the default of three options of every search
        return []
    listed = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else [*ids]
    if len(listed) > limit:
        raise LookalikeError(f"{name} is limited to {limit:,} ids")
    for image_id in listed:
        check_id(image_id)
    return [*map(str, listed)]


def check_dim(vectors: Vectors, dim: int) -> None:
    if vectors.shape[1] != dim:
        raise LookalikeError(f"a vector must have {dim} numbers, not {vectors.shape[1]}")


def unit_vectors(rows: Any) -> Vectors:
    try:
        vectors = np.asarray(rows if hasattr(rows, "shape") else [*rows], np.float64)
    except (TypeError, ValueError, OverflowError):
        raise LookalikeError("a vector must be a list of numbers, all of one length") from None
    if vectors.shape == (0,):
        return np.empty((0, 0), np.float32)
    if vectors.ndim != 2:
        raise LookalikeError("a vector must be one flat list of numbers")
    peaks = np.abs(vectors).max(axis=1, keepdims=True, initial=0)
    if not (np.isfinite(peaks).all() and peaks.all()):
        raise LookalikeError("a vector must be finite, and not all zeros")
    vectors = vectors / peaks  # so that the squares neither overflow nor vanish
    vectors /= np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return np.ascontiguousarray(vectors, np.float32)


def check_range(name: str, value: float, low: int = 1, high: int = MAX_RESULTS) -> None:
    if not low <= value <= high:
        raise LookalikeError(f"{name} must be from {low} to {high:,}, not {value}")


def page(limit: int | None, offset: int) -> slice:
    """Without a limit, all the rest."""
    if limit is not None:
        check_range("limit", limit)
    check_range("offset", offset, low=0, high=_FAR)
    return slice(int(offset), int(offset + (limit or _FAR)))
