"""Whether two pictures differ by more than resizing and JPEG explain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from embed.outputs import Vectors
from index.analysis.duplicates.alignment import (
    Overlay,
    Planes,
    align,
    best_pose,
    plain_crop,
    shares_within,
)
from index.analysis.duplicates.poses import Pose

VERSION = 1  # raise it with any change to a verdict, since verdicts are kept
PREVIEW, MAX_SIDE = 256, 2048
MARKS = 16 * 16

_MIN_SHARE = 0.68  # of a side, that a crop keeps
_PLAINLY_DIFFERENT = 3  # a score at which the preview decides
_MIN_MARK = 0.7  # a pixel's score

# A pixel may differ by this many grey levels, plus these shares of the noise and the contrast.
_FLOOR, _PER_NOISE, _PER_CONTRAST = 2, 7, 0.07
_MAX_JITTER = 0.16  # pixels
_MAX_JPEG_NOISE, _MAX_NOISE, _MAX_SHIFT = 2.5, 4, 2.5  # grey levels
# Of a faint picture's own variation. Among tiles of sea, some turn or crop of one fits another.
_MAX_LOST, _MAX_LOST_BY_POSE = 0.7, 0.45
_BLANK = 0.2  # grey levels of variation, under which only size and colour are left to compare


class Verdict(NamedTuple):
    score: float  # the worst difference, over what is allowed: up to 1 for copies
    orientation: int = 0
    shares: tuple[float, float] = (0, 0)  # of each picture's area, that the other shows
    resized: bool = False
    marks: str = ""  # where they differ: `MARKS` signed bytes, in hexadecimal

    @property
    def is_aligned(self) -> bool:
        return self.score < np.inf

    def covers(self, side: int) -> bool:
        """Whether the first (0) or the second (1) shows all that the other does."""
        return self.score <= 1 and self.shares[1 - side] == 1


UNRELATED = Verdict(np.inf)


def verify(read: Callable[[int], list[Planes]], poses: list[Pose]) -> Verdict:
    """`read` gives the two pictures, with at most so many pixels a side."""
    if not poses:
        return UNRELATED
    first, second = read(PREVIEW)
    if not (pose := best_pose(first, second, poses + plain_crop(first, second))):
        return UNRELATED
    orientation, margins = pose
    second = second.oriented(orientation)
    is_large = max(*first.size, *second.size) > PREVIEW
    fit = align if is_large or margins.any() else Overlay
    overlay = fit(first, second, margins, PREVIEW)
    verdict = _verdict(first, second, overlay, orientation, PREVIEW)
    if is_large and verdict.score < _PLAINLY_DIFFERENT:
        first, second = read(MAX_SIDE)
        second = second.oriented(orientation)
        overlay = align(first, second, overlay.margins, MAX_SIDE)
        verdict = _verdict(first, second, overlay, orientation, MAX_SIDE)
    return verdict


def _verdict(
    first: Planes, second: Planes, luma: Overlay, orientation: int, max_side: int
) -> Verdict:
    sizes = first.size_within(luma.margins), second.size_within(-luma.margins)
    slack = 1.2 / np.minimum(*sizes).clip(32, PREVIEW)
    kept = np.array([shares_within(luma.margins), shares_within(-luma.margins)])
    kept[kept > 1 - slack] = 1
    if kept.min() < _MIN_SHARE:
        return UNRELATED
    is_whole = kept.min() == 1
    resized = first.size != second.size if is_whole else not np.allclose(*sizes, rtol=0.02, atol=1)
    if resized and luma.variation < _BLANK:
        return UNRELATED

    score, excess = _compare(luma, _jitter(luma) if resized else 0)
    may_lose = (
        luma.variation * (_MAX_LOST if is_whole and not orientation else _MAX_LOST_BY_POSE) + 0.05
    )
    score = max(score, np.hypot(luma.error, luma.difference.mean() / 2) / may_lose)
    if score <= 1:
        for plane in (1, 2):
            score = max(score, _compare(Overlay(first, second, luma.margins, max_side, plane))[0])

    first_share, second_share = kept.prod(axis=1).tolist()
    return Verdict(
        float(score), orientation, (first_share, second_share), resized, _marks(excess, luma)
    )


def _jitter(overlay: Overlay) -> float:
    """By how many pixels crude resizing has moved most edges. One changed word does not count."""
    edges = overlay.slope > overlay.slope.max() / 4
    moves = np.abs(overlay.difference[edges]) / overlay.slope[edges]
    return min(1.3 * float(np.median(moves)), _MAX_JITTER) if edges.any() else 0


def _compare(overlay: Overlay, jitter: float = 0) -> tuple[float, Vectors]:
    """The score, and each pixel's difference over what it is allowed."""
    # The lesser, so that a mark on one picture does not excuse itself.
    contrast = np.minimum(
        *(ndimage.morphological_gradient(each, 9) for each in (overlay.first, overlay.second))
    )
    # Blank paper has no JPEG noise, and must not hide that of the print.
    noise = float(np.average(np.abs(overlay.difference), weights=contrast.clip(0.01, 16)))
    allowed = (
        _FLOOR + _PER_NOISE * min(noise, _MAX_JPEG_NOISE) + (_PER_CONTRAST + jitter) * contrast
    )
    excess = overlay.difference / allowed
    shift = abs(overlay.difference.mean())
    return max(np.abs(excess).max(), noise / _MAX_NOISE, shift / _MAX_SHIFT), excess


def _marks(excess: Vectors, overlay: Overlay) -> str:
    """The differences on a grid of 128 over the first picture, folded into 16 × 16."""
    positions = np.argwhere(np.abs(excess) > _MIN_MARK)
    if not len(positions):
        return ""
    start, share = overlay.margins[::2].clip(min=0), shares_within(overlay.margins)
    cells = ((start + share * (positions + 0.5) / excess.shape) * 128).astype(int) % 16
    strengths = excess[*positions.T] - excess[*positions.T].clip(-_MIN_MARK, _MIN_MARK)
    marks = np.bincount(cells @ [16, 1], strengths, minlength=MARKS)
    return bytes((127 * marks / np.linalg.norm(marks).clip(min=1e-6)).astype(np.int8)).hex()
