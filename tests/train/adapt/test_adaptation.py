"""What the adapt recipe adds around the method: the signal, the pairs and the clusters."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from embed.decode import Preprocessing
from train.adapt.confusion import adaptation_for, confusion
from train.adapt.evidence import evidence
from train.adapt.features import Features, nearest
from train.adapt.prototypes import consolidate
from train.config.compose import compose
from train.data.batches import Batches, FeatureBatches
from train.data.cache import ImageCache, write_cache
from train.distributed.context import Distributed


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_nearest_is_exact_search():
    vectors = torch.randn(1100, 8)
    search = NearestNeighbors(n_neighbors=3, metric="cosine").fit(vectors.double().numpy())
    np.testing.assert_array_equal(nearest(vectors, 3), search.kneighbors(return_distance=False))


def test_confusion_runs_from_views_that_are_the_image_to_views_that_are_noise():
    plain = torch.randn(256, 64)
    figures = [confusion(Features(plain, plain + n * torch.randn(256, 64))) for n in (0.1, 3, 100)]
    assert figures[0] == 0
    assert 0.2 < figures[1] < 0.8
    assert figures[2] > 0.95
    assert [adaptation_for(figure) for figure in (0, 0.02, 0.06, 0.5)] == [0, 0, 0.5, 1]


def test_copies_in_a_folder_are_not_confusion():
    plain = torch.randn(64, 64).repeat(4, 1) + 0.05 * torch.randn(256, 64)
    assert confusion(Features(plain, plain + 0.3 * torch.randn(256, 64))) == 0


def test_the_evidence_counts_shared_neighbours():
    plain, noise, other = torch.randn(3, 300, 8)
    before, after = Features(plain, plain + noise), Features(plain + other, plain + other)

    def shared(*pair):
        search = NearestNeighbors(n_neighbors=10, metric="cosine")
        found = [search.fit(vectors).kneighbors(return_distance=False) for vectors in pair]
        return np.mean([len({*a} & {*b}) / 10 for a, b in zip(*found, strict=True)])

    kept = shared(before.plain, after.plain)
    expected = {"steady_before": shared(*before), "steady_after": 1, "kept": kept}
    assert evidence(before, after) == pytest.approx(expected, abs=1e-3)


def test_duplicate_prototypes_merge_and_empty_ones_go():
    kinds = torch.tensor([0] * 150 + [1] * 120 + [2] * 100 + [3] * 80 + [4] * 50)
    embeddings = torch.eye(16)[kinds] + 0.05 * torch.randn(500, 16)
    winners = 100 * kinds + 7 * torch.randint(3, (500,))
    centres = consolidate(embeddings, winners, images=500)
    assert len(centres) == 5
    assert (embeddings @ centres.T).argmax(dim=1).tolist() == kinds.tolist()


def test_rare_kinds_keep_their_own_clusters():
    kinds = torch.cat([torch.zeros(100, dtype=torch.long), 1 + torch.arange(24) // 4])
    embeddings = torch.eye(16)[kinds] + 0.05 * torch.randn(124, 16)
    embeddings -= embeddings.mean(dim=0)
    centres = consolidate(embeddings, torch.arange(124) // 4, images=124)
    rare = (embeddings[100:] @ centres.T).argmax(dim=1)
    assert adjusted_rand_score(kinds[100:], rare) == 1


def test_rare_kinds_that_resemble_each_other_stay_apart_in_a_small_folder():
    kinds = torch.cat([torch.zeros(100, dtype=torch.long), 1 + torch.arange(24) // 3])
    embeddings = 0.25 * torch.randn(124, 32)
    embeddings[:100, 0] -= 1
    embeddings[100:] = 0.1 * embeddings[100:] + 0.5 * torch.eye(32)[kinds[100:]] + torch.eye(32)[0]
    winners = torch.cat([20 + torch.arange(100) // 5, kinds[100:]])
    rare = (embeddings[100:] @ consolidate(embeddings, winners, images=124).T).argmax(dim=1)
    assert adjusted_rand_score(kinds[100:], rare) == 1


def test_a_varied_folder_is_never_one_cluster():
    kinds = torch.arange(40) % 2
    embeddings = torch.eye(8)[kinds] + 0.05 * torch.randn(40, 8)
    centres = consolidate(embeddings, torch.zeros(40, dtype=torch.long), images=40)
    assert adjusted_rand_score(kinds, (embeddings @ centres.T).argmax(dim=1)) == 1


def test_a_larger_folder_keeps_finer_clusters():
    angles = torch.linspace(0, 6.28, 2000)
    ring, winners = torch.stack([angles.cos(), angles.sin()], dim=1), torch.arange(2000) // 20
    small, large = (consolidate(ring, winners, images) for images in (2000, 200_000))
    assert len(small) < len(large)
    assert adjusted_rand_score(winners, (ring @ large.T).argmax(dim=1)) > 0.3


@given(st.integers(16, 80), st.integers(1, 40), st.integers(1, 80), st.integers(0, 99))
def test_every_cluster_has_a_member(images, prototypes, distinct, seed):
    torch.manual_seed(seed)
    embeddings = torch.randn(distinct, 5)[torch.randint(distinct, (images,))]
    centres = consolidate(embeddings, torch.randint(prototypes, (images,)), images)
    assert len((F.normalize(embeddings) @ centres.T).argmax(dim=1).unique()) == len(centres)
    torch.testing.assert_close(centres.norm(dim=1), torch.ones(len(centres)))


@pytest.mark.parametrize("share", [0.0, 0.25, 1.0])
def test_the_second_view_shows_a_neighbour_as_often_as_asked(share, tmp_path):
    paths = [tmp_path / f"{grey}.png" for grey in range(128)]
    for grey, path in enumerate(paths):
        Image.new("L", (8, 8), grey).save(path)
    write_cache(tmp_path / "cache", paths, Preprocessing(8))
    cache = ImageCache(tmp_path / "cache")
    row_of = torch.from_numpy(cache.read(range(128))[:, 0, 0, 0]).argsort()
    neighbours = (torch.arange(100)[:, None] + torch.tensor([1, 2])) % 100
    options = {"backbone": "test_resnet", "size": 8, "views": [{"count": 2}]}
    settings, numbers = compose(neighbour_share=share, **options), torch.arange(100)

    images = Batches(cache, settings, Distributed(), neighbours).starting_at(0)
    features = FeatureBatches(numbers, numbers, settings, Distributed(), neighbours).starting_at(0)
    from_images = [
        [row_of[(255 * view[:, 0, 0, 0]).round().long()] for view in next(images)] for _ in range(8)
    ]
    for steps in (from_images, [next(features) for _ in range(8)]):
        first, second = map(torch.cat, zip(*steps, strict=True))
        paired = first != second
        assert paired.float().mean() == pytest.approx(share, abs=0.06)
        assert (neighbours[first[paired]] == second[paired, None]).any(dim=1).all()
