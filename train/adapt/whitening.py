"""The encoder's last layer: a linear map under which the cosine suits the user's images.

It has a closed form. With W the covariance between an image and views of it or of its neighbours,
W^(−1/2) evens out the ways in which alike images differ. With T the covariance of all images after
that, T^(1/3) favours the ways in which unlike images do.
"""

import torch
from torch import Tensor, nn

from train.adapt.features import Features, centred, nearest

NEIGHBOURS = 3
_EMPHASIS = 1 / 3


@torch.no_grad()
def fit_whitening(features: Features) -> nn.Linear:
    plain, views = centred(features)
    count, dim = plain.shape
    partners = torch.cat([torch.arange(count)[:, None], nearest(plain, NEIGHBOURS)], dim=1)
    # The fewer images there are for each dimension, the less their covariances are trusted.
    shrinkage = dim / count
    whiten = _covariance_power((plain[:, None] - views[partners]).flatten(0, 1), -1 / 2, shrinkage)
    emphasise = _covariance_power(torch.cat([plain, views]) @ whiten, _EMPHASIS, shrinkage / 4)

    layer = nn.Linear(dim, dim)
    layer.weight.copy_(emphasise @ whiten)
    layer.bias.copy_(-layer.weight @ features.plain.mean(dim=0))
    return layer.requires_grad_(False)


def _covariance_power(rows: Tensor, exponent: float, shrinkage: float) -> Tensor:
    """Of the covariance scaled to a mean variance of 1, with `shrinkage` added to each variance."""
    variances, axes = torch.linalg.eigh((rows.T @ rows).double())
    variances = variances.clamp(min=1e-12)
    power: Tensor = axes * (variances / variances.mean() + shrinkage) ** exponent @ axes.T
    return power.float()
