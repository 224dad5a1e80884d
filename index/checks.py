"""Limits on what a caller asks of a collection."""

from collections.abc import Sequence

import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors

MOST_RESULTS = 10_000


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


def check_range(name: str, value: float, least: int = 1, most: int = MOST_RESULTS) -> None:
    if not least <= value <= most:
        raise LookalikeError(f"{name} must be from {least} to {most:,}, not {value}")


def page(limit: int, offset: int) -> slice:
    check_range("limit", limit)
    check_range("offset", offset, least=0, most=2**40)
    return slice(offset, offset + limit)
