"""Laying one picture on another, to a fraction of a pixel. `Pose` says what margins are."""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage

from embed.decode import Decoded
from embed.outputs import Vectors
from index.analysis.duplicates.poses import FLIP_COLUMNS, FLIP_ROWS, TRANSPOSE, Pose, least_squares

_MAX_MARGIN = 0.4
_MIN_SIDE = 8
_MAX_STEPS = 8
_COARSE_SIDES = 32, 64, 128
_MAX_EXPLAINED = 0.4  # pixels of shift, or half a blur's variance: resizing filters differ by less


class Planes(NamedTuple):
    planes: tuple[Image.Image, ...]  # Y, Cb and Cr, as squares
    size: tuple[int, int]  # the width and height of the picture in the file

    @classmethod
    def of(cls, decoded: Decoded) -> Self:
        planes = Image.fromarray(decoded.pixels).convert("YCbCr").split()
        return cls(planes, (decoded.width, decoded.height))

    def oriented(self, orientation: int) -> Self:
        planes = self.planes
        for bit, method in [
            (TRANSPOSE, Image.Transpose.TRANSPOSE),
            (FLIP_ROWS, Image.Transpose.FLIP_TOP_BOTTOM),
            (FLIP_COLUMNS, Image.Transpose.FLIP_LEFT_RIGHT),
        ]:
            if orientation & bit:
                planes = tuple(plane.transpose(method) for plane in planes)
        return self._replace(
            planes=planes, size=self.size[::-1] if orientation & TRANSPOSE else self.size
        )

    def size_within(self, margins: Vectors) -> Vectors:
        """The height and the width that the positive margins leave, in the file's pixels."""
        return np.array(self.size[::-1], np.float32) * shares_within(margins)

    def smoothed(self, plane: int, margins: Vectors, height: int, width: int) -> Vectors:
        """Most of JPEG's noise is finer than a stroke or a scratch."""
        side = self.planes[plane].width
        top, bottom, left, right = (side * margins.clip(min=0)).tolist()
        box = left, top, side - right, side - bottom
        part = np.asarray(self.planes[plane].resize((width, height), Image.Resampling.BICUBIC, box))
        return np.asarray(ndimage.gaussian_filter(part, 1, output=np.float32, truncate=3))


def shares_within(margins: Vectors) -> Vectors:
    return np.asarray(1 - margins.clip(min=0).reshape(2, 2).sum(axis=1))


class Overlay:
    """One plane of what both pictures show, with no more pixels than the coarser has."""

    def __init__(
        self, first: Planes, second: Planes, margins: Vectors, max_side: int, plane: int = 0
    ) -> None:
        self.margins = margins = margins.clip(-_MAX_MARGIN, _MAX_MARGIN)
        size = np.minimum(first.size_within(margins), second.size_within(-margins))
        size = size.clip(max=max_side) / (2 if plane else 1)  # as JPEG halves chroma
        height, width = np.rint(size).clip(min=_MIN_SIDE).astype(int).tolist()
        self.first = first.smoothed(plane, margins, height, width)
        self.second = second.smoothed(plane, -margins, height, width)

        middle, change = (self.first + self.second) / 2, (self.second - self.first).ravel()
        y, x = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in middle.shape)
        down, across = np.gradient(middle)
        moves = [down * (1 - y[:, None]), down * -y[:, None], across * (1 - x), across * -x]
        slopes = np.stack([*moves, ndimage.laplace(middle)]).reshape(5, -1)
        steps = least_squares(slopes, change, damping=10)
        change -= steps.clip(-_MAX_EXPLAINED, _MAX_EXPLAINED) @ slopes
        self.difference = change.reshape(height, width)  # that no slight shift or blur explains
        # At a crop's edge, resizing has mixed in what lies beyond it, in one picture only.
        top, bottom, left, right = 2 * (np.abs(margins) * np.repeat(size, 2) > 0.2)
        self.difference[:top] = self.difference[height - bottom :] = 0
        self.difference[:, :left] = self.difference[:, width - right :] = 0
        self.shifts = steps[:4]  # in pixels, that the margins are still out
        self.slope = np.hypot(down, across)
        self.error = float(change.std())
        self.variation = float(max(self.first.std(), self.second.std()))


def plain_crop(first: Planes, second: Planes) -> list[Pose]:
    """Where the smaller fits best, if it was only cropped. Hashes fail once a border is cut off."""
    shares = np.divide(second.size, first.size)
    if shares.min() >= 1 and shares.max() > 1:
        return [Pose(0, -margins) for _, margins in plain_crop(second, first)]
    if not (1 - _MAX_MARGIN < shares.min() < 1 and shares.max() <= 1):
        return []
    side, no_margins = _COARSE_SIDES[1], np.zeros(4, np.float32)
    width, height = np.rint(side * shares).astype(int).tolist()
    part = second.smoothed(0, no_margins, height, width)
    windows = sliding_window_view(first.smoothed(0, no_margins, side, side), part.shape)
    errors = np.abs(windows - part).sum(axis=(2, 3))
    top, left = np.divide(np.unravel_index(errors.argmin(), errors.shape), side)
    return [Pose(0, np.array([top, 1 - shares[1] - top, left, 1 - shares[0] - left], np.float32))]


def best_pose(first: Planes, second: Planes, guesses: list[Pose]) -> Pose | None:
    """Guesses are refined from coarse to fine, and dropped as they fall behind."""
    turned = {orientation: second.oriented(orientation) for orientation, _ in guesses}
    whole = np.zeros(4, np.float32)
    poses = [Pose(orientation, whole) for orientation in turned]
    poses += [pose for pose in guesses if np.abs(pose.margins).max() > 0.003]
    for side in _COARSE_SIDES:
        fits = []
        for orientation, margins in poses:
            other = turned[orientation]
            overlay = (align if margins.any() else Overlay)(first, other, margins, side)
            if overlay.error < 3 + 0.12 * overlay.variation:
                # The plainest explanation stands, unless another is clearly better.
                is_stretched = np.ptp(np.log(first.size) - np.log(other.size)) > 0.02
                cost = (overlay.error + 0.02) * (1.05 if orientation else 1)
                cost *= 1.25 if margins.any() != is_stretched else 1
                fits.append((cost, Pose(orientation, overlay.margins)))
        fits.sort(key=lambda fit: fit[0])
        poses = [pose for cost, pose in fits if cost < 1.5 * fits[0][0]]
        if side >= min(max(first.size), max(second.size)):  # nothing finer is left to see
            break
    return poses[0] if poses else None


def align(first: Planes, second: Planes, margins: Vectors, max_side: int) -> Overlay:
    """By Gauss–Newton steps, from margins that are right to a pixel or two."""
    error = np.inf
    for _ in range(_MAX_STEPS):
        overlay = Overlay(first, second, margins, max_side)
        shift = np.abs(overlay.shifts).max()
        if shift < 0.1 or (shift < _MAX_EXPLAINED and overlay.error > 0.9 * error):
            break
        error = overlay.error
        margins = overlay.margins + overlay.shifts.clip(-1, 1) / np.repeat(
            overlay.difference.shape, 2
        )
    return overlay
