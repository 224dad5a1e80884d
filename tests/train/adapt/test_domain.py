import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import pdist

from embed.decode import Preprocessing
from train.adapt.domain import Domain, mean_cosine, survey_domain, with_domain
from train.config.compose import compose
from train.data.cache import ImageCache, write_cache
from train.models.encoder import build_encoder


def test_mean_cosine_is_over_all_pairs():
    vectors = 1 + torch.randn(40, 5, generator=torch.manual_seed(0))
    assert mean_cosine(vectors) == pytest.approx(1 - pdist(vectors, "cosine").mean(), abs=1e-5)


@pytest.mark.parametrize("upright", [True, False])
def test_images_with_a_sky_are_upright_unless_they_come_at_any_turn(upright, tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{number}.png" for number in range(64)]
    for path in paths:
        pixels = rng.integers(100, size=(32, 32, 3), dtype=np.uint8)
        pixels[:12] += 150
        Image.fromarray(np.rot90(pixels, 0 if upright else rng.integers(4))).save(path)
    write_cache(tmp_path / "cache", paths, Preprocessing(32))
    torch.manual_seed(0)
    settings = compose(backbone="test_resnet", pretrained=False, size=32)
    domain = survey_domain(build_encoder(settings), ImageCache(tmp_path / "cache"), settings)
    assert domain == Domain(upright, None, 64)
    assert with_domain(settings, domain).views[0].turn != upright
    assert not with_domain(compose(ignore_rotation=False), domain).views[0].turn


def test_a_few_familiar_images_leave_the_stock_model_as_it_is():
    few, many, foreign = Domain(True, 0, 100), Domain(True, 0, 1000), Domain(False, 1, 100)
    chosen = [with_domain(compose(kept_patches=32), domain) for domain in (few, many, foreign)]
    assert [(each.metric, each.read_out) for each in chosen] == [(False, 0), (True, 0), (True, 2)]
    assert [domain.adaptation for domain in (few, many, foreign)] == [0, 0.5, 0]
    assert [domain.trust for domain in (few, many, foreign)] == [0, 0.7, 0.5]
    assert not any(domain.suits_a_small_size for domain in (few, many, foreign))
    tiles = Domain(False, 0.5, 1000)
    assert (tiles.suits_a_small_size, tiles.adaptation) == (True, 1)
