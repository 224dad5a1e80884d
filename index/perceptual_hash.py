"""An image's coarsest shapes and colours, which resizing and recompressing leave as they were.

Embeddings alone would miss copies: they put a blurred copy further from its original than the next
tile of the same forest.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from embed.decode import Pixels
from embed.outputs import Vectors

LUMA_WAVES, _CHROMA_WAVES = 10, 3
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4")

# A hash holds cosine-transform coefficients in grey levels, so distances are RMS differences.
LENGTH = LUMA_WAVES**2 + 2 * _CHROMA_WAVES**2
DTYPE = np.dtype("<f2")

Hashes = NDArray[np.float16]


def perceptual_hashes(batch: Pixels) -> list[bytes]:
    count, side = batch.shape[:2]
    down = _waves(side) @ batch.reshape(count, side, -1).astype(np.float32)
    across = (down @ _waves_in_colour(side)).reshape(count, LUMA_WAVES, LUMA_WAVES, 3)
    luma, *chroma = np.moveaxis(across, -1, 0)
    parts = [luma, *(plane[:, :_CHROMA_WAVES, :_CHROMA_WAVES] for plane in chroma)]
    phashes = np.hstack([part.reshape(count, -1) for part in parts]).astype(DTYPE)
    return [each.tobytes() for each in phashes]


def planes(phashes: Hashes) -> tuple[Vectors, Vectors]:
    """The coefficients of luma, as count × 10 × 10, and of chroma, as count × 2 × 3 × 3."""
    luma, chroma = np.hsplit(phashes.astype(np.float32), [LUMA_WAVES**2])
    return (
        luma.reshape(-1, LUMA_WAVES, LUMA_WAVES),
        chroma.reshape(-1, 2, _CHROMA_WAVES, _CHROMA_WAVES),
    )


@cache
def _waves(side: int) -> Vectors:
    angles = np.pi * np.outer(np.arange(LUMA_WAVES), np.arange(side) + 0.5) / side
    waves: Vectors = (np.cos(angles) / side).astype(np.float32)
    waves[1:] *= 2**0.5
    waves[side:] = 0  # finer than the pixels
    return waves


@cache
def _waves_in_colour(side: int) -> Vectors:
    """From a row's RGB pixels to its waves of Y, Cb and Cr, in one product."""
    return np.kron(_waves(side).T, _TO_YCBCR.T).astype(np.float32)
