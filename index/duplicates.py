"""Groups of images that are copies of one picture, found without comparing all pairs."""

from collections.abc import Iterator
from math import sqrt
from typing import Any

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
        levels = np.linalg.norm(sketches[one].astype(np.float32) - sketches[other], axis=1)
        stands_out = apart < _NEARER * np.minimum(rivals[one], rivals[other])
        same = (apart < _SAME_SHAPES) & (levels < _SAME_GREY_LEVELS)
        copies = same | stands_out & (levels < _MOST_GREY_LEVELS)
        flat = np.minimum(strength[one], strength[other]) < _FLAT
        yield np.stack([one, other])[:, np.where(flat, levels < _FLAT, copies)]


def _nearest(shapes: Vectors) -> tuple[Vectors, Places]:
    """Each image is compared with those of a few of 2√n lists."""
    lists = round(2 * sqrt(len(shapes))) if len(shapes) > 100 else 1
    index: Any = faiss.index_factory(shapes.shape[1], f"IVF{lists},Flat")
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 6, 1, 40
    index.train(shapes)
    index.add(shapes)
    index.nprobe = _PROBES
    found: tuple[Vectors, Places] = index.search(shapes, _RIVAL + 1)
    return found
