"""Limits on what a caller asks of a collection."""

from collections.abc import Sequence

import numpy as np

from embed.errors import LookalikeError, NotFoundError
from embed.outputs import Vectors

MAX_RESULTS = 10_000
MAX_ID_CHARACTERS = 4096


def check_id(image_id: str) -> None:
    if not (isinstance(image_id, str) and 0 < len(image_id) <= MAX_ID_CHARACTERS):
        raise LookalikeError(f"an id must be text of 1 to {MAX_ID_CHARACTERS:,} characters")
    if image_id.encode(errors="replace").decode() != image_id:
        raise LookalikeError(f"the id {image_id!r} is not valid Unicode")


def no_such_image(image_id: str) -> NotFoundError:
    return NotFoundError(f"no image has the id {image_id!r}")


def unit_vector(numbers: Sequence[float], dim: int) -> Vectors:
    try:
        vector = np.asarray(numbers, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise LookalikeError("the vector must be a list of numbers") from None
    if vector.shape != (dim,):
        raise LookalikeError(f"the vector must have {dim} numbers, not {vector.size}")
    if not (np.isfinite(vector).all() and vector.any()):
        raise LookalikeError("the vector must be finite, and not all zeros")
    vector = vector / np.abs(vector).max()  # so that the squares neither overflow nor vanish
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def check_range(name: str, value: float, low: int = 1, high: int = MAX_RESULTS) -> None:
    if not low <= value <= high:
        raise LookalikeError(f"{name} must be from {low} to {high:,}, not {value}")


def page(limit: int, offset: int) -> slice:
    check_range("limit", limit)
    check_range("offset", offset, low=0, high=2**40)
    return slice(offset, offset + limit)
