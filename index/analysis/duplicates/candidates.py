"""The pairs of pictures that are worth reading: a few for each picture, however many look alike."""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embed.outputs import Vectors
from index.analysis.duplicates import poses
from index.analysis.duplicates.catalogue import Catalogue
from index.analysis.duplicates.neighbours import in_each, near_pairs, tidy
from index.analysis.duplicates.verdicts import Pair, Verdicts
from index.analysis.duplicates.verification import MARKS
from index.local.vectors import Mask, Positions
from index.perceptual_hash import Hashes, planes

_BY_PHASH, _BY_EMBEDDING = 8, 4  # neighbours that a picture's phash is fitted to
_CROPS = np.array([*product([(0.08, 0.02), (0.02, 0.08)], repeat=2)], np.float32).reshape(-1, 4)
_READ = 3  # of those that fit
_MAX_REFERENCES = 8
_AT_ONCE = 2**13


def find_families(catalogue: Catalogue) -> list[list[int]]:
    """Pictures whose perceptual hashes fit, and lone ones that have several files."""
    labels = heads = np.arange(len(catalogue.counts))
    asking = np.ones(len(heads), bool)
    while asking.any():
        pairs = _plausible(catalogue, heads, asking)
        links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(heads),) * 2)
        merged = connected_components(links, directed=False)[1]
        labels, heads = merged[labels], heads[np.unique(merged, return_index=True)[1]]
        # A large family fills its members' lists of neighbours, so its head has to ask again.
        asking = (np.bincount(merged) > 1) & (np.bincount(labels) > _BY_EMBEDDING)
    pictures = np.flatnonzero(np.bincount(labels, catalogue.counts)[labels] > 1)
    kinds, labels = np.unique(labels[pictures], return_inverse=True)
    return [pictures[each].tolist() for each in in_each(labels[:, None], len(kinds)) if len(each)]


def pairs_in(family: list[int], catalogue: Catalogue, verdicts: Verdicts) -> Iterator[Pair]:
    if len(family) <= _READ + 1:
        yield from combinations(family, 2)
        return
    pairs = _plausible(catalogue, np.array(family))
    misfits = _misfits(catalogue.phashes[family], pairs, poses.refit)
    ends = pairs[misfits.argsort(kind="stable")]
    for positions in in_each(ends, len(family)):
        yield from ((family[one], family[other]) for one, other in ends[positions[:_READ]].tolist())

    rest = np.array(family)
    for _ in range(_MAX_REFERENCES):
        reference, rest = rest[:1], rest[1:]
        spokes = np.stack(np.broadcast_arrays(reference, rest), axis=1)
        misfits = _misfits(catalogue.phashes, spokes)
        yield from _by_marks(spokes[misfits.argsort(kind="stable")[: sum(misfits <= 1)]], verdicts)
        if len(rest := rest[misfits > 1]) <= _READ:
            break


def _by_marks(spokes: Positions, verdicts: Verdicts) -> Iterator[Pair]:
    """Hashes cannot tell one serial number from another. But a picture and its copy differ from
    a third at the same places. `spokes` pair that third with the others, the likeliest first.
    """
    pairs = [(one, other) for one, other in spokes.tolist()]
    if len(pairs) <= _READ or not any(each.is_aligned for each in verdicts.of(pairs[:_READ])):
        return
    yield from pairs
    marks = {
        other: bytes.fromhex(verdict.marks).ljust(MARKS, b"\0")
        for (_, other), verdict in sorted(zip(pairs, verdicts.of(pairs), strict=True))
        if verdict.is_aligned
    }
    vectors = np.frombuffer(b"".join(marks.values()), np.int8).reshape(-1, MARKS)
    yield from map(tuple, np.array(list(marks))[near_pairs(vectors.astype("f4"), _READ)].tolist())


def _plausible(catalogue: Catalogue, pictures: Positions, asking: Mask | None = None) -> Positions:
    """Pairs of positions in `pictures` that are neighbours, and whose perceptual hashes fit."""
    phashes = catalogue.phashes[pictures]

    def shapes(margins: Vectors) -> Vectors:
        lumas = (planes(part)[0] for part in _in_parts(phashes))
        return np.concatenate([poses.shapes(poses.cropped(luma, margins)) for luma in lumas])

    whole = shapes(np.zeros(4, np.float32))
    pairs = tidy(
        near_pairs(np.concatenate([*map(_unoriented, _in_parts(phashes))]), _BY_PHASH, asking),
        near_pairs(catalogue.embeddings[pictures], _BY_EMBEDDING, asking),
        *(near_pairs(whole, 1, asking, shapes(margins)) for margins in _CROPS),
    )
    return pairs[_misfits(phashes, pairs) <= 1]


def _misfits(phashes: Hashes, pairs: Positions, fit: Callable[..., Any] = poses.fit) -> Vectors:
    lumas = ([planes(phashes[side])[0] for side in part.T] for part in _in_parts(pairs))
    return np.concatenate([fit(*both)[0].min(axis=1) for both in lumas])


def _unoriented(phashes: Hashes) -> Vectors:
    """As many numbers, which mirroring and turning leave as they are."""
    parts = []
    for waves in map(np.abs, planes(phashes)):
        transposed = waves.swapaxes(-1, -2)
        both = np.triu(waves + transposed) + np.tril(np.abs(waves - transposed), -1)
        parts.append(both.reshape(len(phashes), -1))
    return np.hstack(parts)


def _in_parts(rows: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(rows, len(rows) // _AT_ONCE + 1)
