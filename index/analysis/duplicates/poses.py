"""How one picture might lie on another, judged from their perceptual hashes alone.

Mirroring and turning only transpose cosine coefficients and flip their signs, and a light crop
moves them almost linearly. So most pairs are dismissed without reading an image.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from embed.outputs import Vectors
from index.local.vectors import Positions
from index.perceptual_hash import LUMA_WAVES, Hashes, planes

# An orientation's bits say whether to transpose, and then whether to flip each axis.
TRANSPOSE, FLIP_ROWS, FLIP_COLUMNS = 4, 2, 1

_WAVES = 7  # of the phash's ten: a crop draws on finer waves than it shows
_MAX_CHANGE = 1.3  # of the shapes' strength
_MAX_MISFIT = (0, 0.25), (0.2, 0.6)  # sums of margins, and what fitting so deep a crop may leave
_NOISE, _MAX_SHIFT = 0.7, 4  # grey levels: in the shapes, and in the mean


class Pose(NamedTuple):
    """The second picture, so oriented, shows the first without these margins.

    They are the top, bottom, left and right, as shares of a side. A negative one is the second's.
    """

    orientation: int
    margins: Vectors


def _cropping(margins: Vectors) -> Vectors:
    """For each axis's two margins, the matrix from its coefficients to those of the crop."""
    positions = (np.arange(32, dtype=np.float32) + 0.5) / 32
    within = margins[..., :1] + positions * (1 - margins.sum(axis=-1, keepdims=True))
    waves = np.arange(LUMA_WAVES, dtype=np.float32)[:, None]
    whole, part = (
        np.cos(np.pi * waves * at[..., None, :]) * np.sqrt(1 + np.sign(waves))
        for at in (positions, within)
    )
    return np.asarray(whole @ part.swapaxes(-1, -2) / len(positions), np.float32)


def cropped(luma: Vectors, margins: Vectors) -> Vectors:
    margins = margins.clip(min=0)
    return _cropping(margins[..., :2]) @ luma @ _cropping(margins[..., 2:]).swapaxes(-1, -2)


def shapes(luma: Vectors) -> Vectors:
    """The coarser waves in a row, weighted so that the coarsest do not drown the rest."""
    weights = np.hypot(*np.indices((_WAVES, _WAVES), np.float32)) ** 0.5
    return np.reshape(luma[..., :_WAVES, :_WAVES] * weights, (*luma.shape[:-2], _WAVES**2))


_KEPT, _FLIPPED = np.vander(np.array([1, -1], np.float32), LUMA_WAVES, increasing=True)
_SIGNS = np.stack([np.outer(*signs) for signs in product([_KEPT, _FLIPPED], repeat=2)])
_SLOPES = (
    _cropping(np.diag(np.full(2, 0.001, np.float32))) - np.eye(LUMA_WAVES, dtype="f4")
) * 1000


def fit(luma: Vectors, other: Vectors) -> tuple[Vectors, Vectors]:
    """For each pair and orientation, the misfit (over 1 for no copy) and the margins."""
    ours, theirs = shapes(luma)[:, None], shapes(np.stack([other, other.swapaxes(1, 2)], axis=1))
    strength = np.sqrt((ours**2 + theirs[:, :1] ** 2).sum(-1) / 2)
    products = (ours * theirs).reshape(-1, _WAVES**2) @ np.sign(shapes(_SIGNS)).T
    alike = 2 * (strength**2 - products.reshape(-1, 8)) < (_MAX_CHANGE * strength + _NOISE) ** 2
    alike &= np.abs(luma - other)[:, :1, 0] < strength / 2 + _MAX_SHIFT

    pairs, orientations = alike.nonzero()
    luma, other = luma[pairs], _oriented(other[pairs], orientations)
    # Slopes that are taken halfway between the two hold for twice as deep a crop.
    middle, change = (luma + other) / 2, shapes(other - luma)
    moves = [slope @ middle for slope in _SLOPES] + [middle @ slope.T for slope in _SLOPES]
    slopes = np.stack([shapes(move) for move in moves], axis=1)
    steps = least_squares(slopes, change, damping=1)
    left = np.linalg.norm(change - (steps[:, None] @ slopes)[:, 0], axis=-1)
    share = np.interp(np.abs(steps).sum(axis=1), *_MAX_MISFIT)
    allowed = share * strength[pairs, 0] + _NOISE

    misfits, margins = np.full(alike.shape, np.inf, "f4"), np.zeros((*alike.shape, 4), "f4")
    misfits[alike], margins[alike] = left / allowed, steps
    return misfits, margins


def refit(luma: Vectors, other: Vectors) -> tuple[Vectors, Vectors]:
    """Once more, after the best crop. Slower, but a deep crop then fits as well as any copy."""
    misfits, margins = fit(luma, other)
    best = misfits.argmin(axis=1)
    margins = margins[np.arange(len(best)), best]
    return fit(cropped(luma, margins), cropped(_oriented(other, best), -margins))


def _oriented(luma: Vectors, orientations: Positions) -> Vectors:
    transposed = np.where(orientations[:, None, None] & TRANSPOSE, luma.swapaxes(1, 2), luma)
    return np.asarray(transposed * _SIGNS[orientations % TRANSPOSE])


def likely_poses(first: Hashes, second: Hashes) -> list[Pose]:
    """Of one pair. A symmetrical picture has several."""
    [misfits], [margins] = fit(planes(first[None])[0], planes(second[None])[0])
    likely = np.flatnonzero(misfits < 1.3 * misfits.min() + 0.1)
    return [Pose(orientation, margins[orientation]) for orientation in likely.tolist()]


def least_squares(slopes: Vectors, change: Vectors, damping: float) -> Vectors:
    """The steps along `slopes` that best explain `change`. One that hardly shows is not taken."""
    normal = slopes @ slopes.swapaxes(-1, -2) + damping * np.eye(slopes.shape[-2])
    return np.linalg.solve(normal, slopes @ change[..., None])[..., 0].astype(np.float32)
