"""From SwAV's prototypes to clusters that are worth browsing.

Training wants more prototypes than there are kinds of image, and shares the images out equally. So
it leaves duplicates, which are merged here, and prototypes that win no image, which are dropped.
"""

from math import sqrt

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor, nn

from train.adapt.features import nearest

_MIN_NEIGHBOURS, _MAX_NEIGHBOURS = 2, 10
_IMAGES_PER_NEIGHBOUR = 50  # in a small sample, further neighbours are of other kinds
_REFINEMENTS = 10


class Prototypes(nn.Module):
    """An embedding's cosine with each cluster's centre."""

    centres: Tensor

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.register_buffer("centres", centres)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features), self.centres)


def consolidate(embeddings: Tensor, winners: Tensor, images: int) -> Tensor:
    """Cluster centres, the largest first, from a sample's embeddings and best prototypes.

    `images` is the size of the whole folder: a larger one keeps finer clusters.
    """
    labels = _merge(embeddings, _renumber(winners), min_lift=max(1.5, sqrt(images) / 30))
    embeddings = F.normalize(embeddings)
    if labels.max() == 0:  # one cluster would say nothing
        labels = _renumber(embeddings @ embeddings[0] < (embeddings @ embeddings[0]).mean())
    # The centres move into the space that is searched, and settle where their members lie.
    for _ in range(_REFINEMENTS):
        sizes = labels.bincount()
        largest_first = sizes.argsort(descending=True, stable=True)[: sizes.count_nonzero()]
        kept = largest_first[: max(2, int((sizes > 1).sum()))]
        centres = F.normalize(_means(embeddings, labels)[kept])
        labels = (embeddings @ centres.T).argmax(dim=1)
    return centres[labels.unique()]


def _merge(embeddings: Tensor, labels: Tensor, min_lift: float) -> Tensor:
    """Join groups whose members are neighbours `min_lift` times as often as by chance."""
    groups = int(labels.max()) + 1
    if groups == 1:
        return labels
    k = min(max(_MIN_NEIGHBOURS, len(labels) // _IMAGES_PER_NEIGHBOUR), _MAX_NEIGHBOURS)
    neighbours = nearest(embeddings, k)
    pairs = labels[:, None] * groups + labels[neighbours]
    links = pairs.flatten().bincount(minlength=groups**2).view(groups, groups).double()
    links = links + links.T
    lift = links * links.sum() / links.sum(dim=0).outer(links.sum(dim=0))
    # Rare kinds are each other's neighbours only for want of better ones.
    means, usual_distance = _means(embeddings, labels), F.pdist(embeddings[:1000]).median()
    lift[torch.cdist(means, means) > usual_distance] = 0
    top = max(float(lift.max()), min_lift)
    tree = linkage(squareform((top - lift).numpy(), checks=False), "average")
    return _renumber(torch.from_numpy(fcluster(tree, top - min_lift, "distance"))[labels])


def _means(embeddings: Tensor, labels: Tensor) -> Tensor:
    sizes = labels.bincount()
    sums = torch.zeros(len(sizes), embeddings.shape[1]).index_add(0, labels, embeddings)
    return sums / sizes.clamp(min=1)[:, None]


def _renumber(labels: Tensor) -> Tensor:
    numbers: Tensor = labels.unique(return_inverse=True)[1]
    return numbers
