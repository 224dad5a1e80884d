"""A map of a collection: t-SNE places some landmarks, and every image lies among its nearest.

The landmarks are kept on disk, so that images stay where they are while others come.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embed.outputs import Vectors
from embed.system.atomic import atomically
from embed.system.home import home
from index.analysis.sample import Sample
from index.backend import Backend

_LANDMARKS = 3000
_AXES, _NEIGHBOURS = 50, 6
_REACH = 0.06  # of the map's radius: landmarks further than this from the nearest pull little


class Layout(NamedTuple):
    landmarks: Sample
    places: Vectors  # within about 1 of the origin

    def place(self, vectors: Vectors) -> Vectors:
        cosines, positions = self.landmarks.nearest(vectors, _NEIGHBOURS)
        places = self.places[positions]
        # An image between two islands of the map must land on one of them.
        apart = np.square((places - places[:, :1]) / _REACH).sum(axis=2)
        weights = (np.maximum(1 - cosines, 1e-6) * (1 + apart))[..., None] ** -2
        return np.asarray((weights * places).sum(axis=1) / weights.sum(axis=1))


def layout_of(backend: Backend, name: str, fingerprint: str) -> Layout:
    """It is made anew once the collection has doubled, or has lost half of the landmarks."""
    key = hashlib.sha256(ascii((name, fingerprint)).encode()).hexdigest()[:32]
    file, count, earlier = home() / "maps" / f"{key}.json", backend.count(), None
    with suppress(OSError, ValueError, KeyError, TypeError):  # it is only a cache
        stored = json.loads(file.read_bytes())
        kept = {
            image_id: place
            for image_id, digest in _digests(backend, [*stored["landmarks"]]).items()
            for then, *place in [stored["landmarks"][image_id]]
            if digest == then
        }
        if 2 * len(kept) > len(stored["landmarks"]):
            landmarks = Sample([*kept], backend.embeddings(fingerprint, [*kept]))
            earlier = Layout(landmarks, np.array([kept[each] for each in landmarks.ids], "f4"))
            if count < 2 * stored["images"]:
                return earlier
    ids = backend.sample(_LANDMARKS)
    landmarks = Sample(ids, backend.embeddings(fingerprint, ids))
    layout = Layout(landmarks, _t_sne(landmarks.vectors, earlier))
    _save(file, layout, _digests(backend, landmarks.ids), count)
    return layout


def _t_sne(vectors: Vectors, earlier: Layout | None) -> Vectors:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if len(vectors) < 3:
        return np.eye(len(vectors), 2, dtype=np.float32) - 0.5
    axes = PCA(min(_AXES, *vectors.shape), random_state=0).fit_transform(vectors)
    # From the former map, so that it stays familiar. The axes part those that share a place.
    start = axes[:, :2] / axes[:, 0].std()
    start = start / 100 + 2 * earlier.place(vectors) if earlier else start
    perplexity = min(30, (len(vectors) - 1) / 3)
    t_sne = TSNE(perplexity=perplexity, max_iter=500, init=start / 1e4, angle=0.7, random_state=0)
    places = t_sne.fit_transform(axes)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return np.asarray(places / np.abs(places).max())


def _digests(backend: Backend, ids: list[str]) -> dict[str, str]:
    return {image_id: file.digest[:8].hex() for image_id, file in backend.files_of(ids).items()}


def _save(file: Path, layout: Layout, digests: dict[str, str], images: int) -> None:
    places = zip(layout.landmarks.ids, layout.places.tolist(), strict=True)
    landmarks = {image_id: [digests.get(image_id), *place] for image_id, place in places}
    with suppress(OSError), atomically(file) as draft:
        draft.write_text(json.dumps({"images": images, "landmarks": landmarks}))
