"""Which images to label: the most typical of each of k-means' clusters."""

import numpy as np
from sklearn.cluster import KMeans

from embed.outputs import Vectors


def pick_typical(features: Vectors, weights: Vectors, count: int) -> list[int]:
    """Positions, from the cluster with the most weight on. Weights draw the clusters to them."""
    if count >= len(features):
        return sorted(range(len(weights)), key=lambda position: -weights[position])
    k_means = KMeans(count, n_init=1, max_iter=20, random_state=0)
    distances = k_means.fit_transform(features, sample_weight=weights)
    picked = []
    for cluster in np.argsort(-np.bincount(k_means.labels_, weights, count), kind="stable"):
        picked.append(position := int(distances[:, cluster].argmin()))
        distances[position] = np.inf
    return picked
