"""Groups of images that are copies of one picture, found without comparing all pairs."""

from collections.abc import Iterator
from math import sqrt

import faiss
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embed.outputs import Vectors
from index import sketch
from index.store import Store
from index.vectors import Places

Sketches = NDArray[np.float16]

# Distances between shapes are squared, between unit vectors: 2 − 2 × their correlation.
_RIVAL = 8  # the nearest image but this many shows how alike images are that are no copies
_FURTHEST_RIVAL = 1.2
_NEARER = 0.5  # than that rival, is a copy
_MOST_GREY_LEVELS = 6.0
# These need no rival, which in a large group would be a copy too.
_SAME_SHAPES, _SAME_GREY_LEVELS = 0.002, 1.5
_FLAT = 0.05  # grey levels of shape, under which there is only a colour to compare

_PROBES = 6
_AT_ONCE = 2**14


def read_sketches(store: Store) -> tuple[list[str], Sketches]:
    ids, blobs = [], bytearray()
    query = "SELECT id, sketch FROM sketches JOIN images USING (row) ORDER BY row"
    for image_id, blob in store.db.execute(query):
        ids.append(image_id)
        blobs += blob
    return ids, np.frombuffer(blobs, sketch.DTYPE).reshape(-1, sketch.LENGTH)


def find_groups(sketches: Sketches) -> list[Places]:
    """The largest first."""
    if len(sketches) < 2:
        return []
    # Equal sketches are searched for once: a million blank tiles would all land in one list.
    whole = sketches.view(f"V{sketches[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(whole, return_index=True, return_inverse=True)
    pairs = np.concatenate(list(_copies(sketches[firsts])), axis=1)
    links = coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(firsts),) * 2)
    labels = connected_components(links, directed=False)[1][kinds]

    grouped = np.flatnonzero(np.bincount(labels)[labels] > 1)
    grouped = grouped[labels[grouped].argsort(kind="stable")]
    groups = np.split(grouped, np.flatnonzero(np.diff(labels[grouped])) + 1)
    return sorted(filter(len, groups), key=lambda group: (-len(group), group[0]))


def _copies(sketches: Sketches) -> Iterator[Places]:
    """Pairs of places, as two rows."""
    shapes = sketches[:, sketch.SHAPES].astype(np.float32)
    strength = np.linalg.norm(shapes, axis=1)
    shapes /= strength.clip(min=_FLAT)[:, None]
    distances, others = _nearest(shapes)
    rivals = distances[:, -1].clip(max=_FURTHEST_RIVAL)

    for start in range(0, len(sketches), _AT_ONCE):
        places, ranks = np.nonzero(others[start : start + _AT_ONCE] >= 0)
        one = places + start
        other, apart = others[one, ranks], distances[one, ranks]
        # How far the grey levels may differ, given the shapes. For most pairs, not at all.
        allowed = np.select(
            [
                one == other,
                np.minimum(strength[one], strength[other]) < _FLAT,
                apart < _NEARER * np.minimum(rivals[one], rivals[other]),
                apart < _SAME_SHAPES,
            ],
            [0, _FLAT, _MOST_GREY_LEVELS, _SAME_GREY_LEVELS],
        )
        one, other, allowed = (each[allowed > 0] for each in (one, other, allowed))
        levels = np.linalg.norm(sketches[one].astype(np.float32) - sketches[other], axis=1)
        yield np.stack([one, other])[:, levels < allowed]


def _nearest(shapes: Vectors) -> tuple[Vectors, Places]:
    """Each image is compared with those of a few of 2√n lists, a list's visitors all at once."""
    count = round(2 * sqrt(len(shapes))) if len(shapes) > 100 else 1
    lists = faiss.Kmeans(
        shapes.shape[1], count, niter=6, min_points_per_centroid=1, max_points_per_centroid=40
    )
    lists.train(shapes)
    probes = lists.index.search(shapes, min(_PROBES, count))[1]
    homes, visits = _in_each(probes[:, :1], count), _in_each(probes, count)
    best = faiss.ResultHeap(len(shapes), _RIVAL + 1)
    for members, visitors in zip(homes, visits, strict=True):
        if len(members):
            distances, found = faiss.knn(shapes[visitors], shapes[members], _RIVAL + 1)
            best.add_result_subset(visitors, distances, members[found])
    best.finalize()
    return best.D, best.I


def _in_each(lists: Places, count: int) -> list[Places]:
    """For each list, the rows that name it."""
    ends = np.bincount(lists.ravel(), minlength=count).cumsum()
    return np.split(lists.ravel().argsort() // lists.shape[1], ends[:-1])
