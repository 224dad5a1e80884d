"""Our batched augmentations against torchvision's, one image at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional as tv

from train.data.augment import augment
from train.data.draws import Draws, draw
from train.settings import View

COLOUR = tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue


def with_torchvision(image, draws, view, size):
    mode = tv.InterpolationMode(view.resample)
    box = map(int, draws.box)
    image = tv.resized_crop(image, *box, [size, size], mode, antialias=True).clamp(0, 1)
    for operation, wanted in zip([tv.vflip, tv.hflip, lambda x: x.mT], draws.mirror, strict=True):
        image = operation(image) if wanted else image
    for which in np.argsort(draws.order):
        image = COLOUR[which](image, float(draws.jitter[which]))
    if draws.grey:
        image = tv.rgb_to_grayscale(image, 3)
    if draws.sigma:
        image = tv.gaussian_blur(image, {24: 3, 48: 5, 224: 23}[size], float(draws.sigma))
    return tv.solarize(image, 0.5) if draws.solarise else image


@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([24, 48, 224]),
    resample=st.sampled_from(["bilinear", "bicubic"]),
    hue=st.sampled_from([0, 0.2, 0.5]),
)
def test_each_image_gets_torchvisions_result_for_its_own_draw(seed, size, resample, hue):
    strengths = {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": hue}
    view = View(resample=resample, turn=True, grey=0.2, blur=0.5, solarise=0.3, **strengths)
    rng = np.random.default_rng(seed)
    images = torch.from_numpy(rng.random((6, 3, 56, 56), np.float32))
    images[0] = images[0, :1]  # grey, so without a hue
    draws = draw(view, rng.uniform(0.5, 2, 6), 56, rng)
    ours = augment(images.clone(), Draws(*map(torch.from_numpy, draws)), view, size)
    for row, image in enumerate(images):
        expected = with_torchvision(image, Draws(*(field[row] for field in draws)), view, size)
        torch.testing.assert_close(ours[row], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("height", "width"), [(400, 400), (300, 500), (900, 100)])
@pytest.mark.parametrize("area", [(0.08, 1.0), (0.05, 0.14)])
def test_crops_are_distributed_as_torchvisions(height, width, area):
    torch.manual_seed(0)
    picture, params = torch.empty(1, height, width), transforms.RandomResizedCrop.get_params
    theirs = np.array([params(picture, area, (3 / 4, 4 / 3)) for _ in range(1000)])
    ours = draw(View(area=area), np.full(1000, width / height), 9000, np.random.default_rng(0)).box
    ours = np.round(ours / 9000 * [height, width, height, width])
    for column in range(4):
        assert ks_2samp(ours[:, column], theirs[:, column]).pvalue > 1e-3


def test_chances_and_strengths():
    view = View(flip=0.5, jitter=0.8, brightness=0.4, hue=0.1, grey=0.2, blur=0.1, solarise=0.3)
    draws = draw(view, np.ones(20_000), 64, np.random.default_rng(0))
    happened = (
        draws.mirror[:, 1],
        draws.jitter[:, 0] != 1,
        draws.grey,
        draws.sigma > 0,
        draws.solarise,
    )
    assert [np.mean(x) for x in happened] == pytest.approx([0.5, 0.8, 0.2, 0.1, 0.3], abs=0.01)
    assert draws.jitter.min(axis=0) == pytest.approx([0.6, 1, 1, -0.1], abs=0.01)
    assert draws.jitter.max(axis=0) == pytest.approx([1.4, 1, 1, 0.1], abs=0.01)
    assert len(np.unique(draws.order, axis=0)) == 24
    assert not draws.mirror[:, [0, 2]].any()


def test_turning_never_mirrors():
    mirror = draw(View(turn=True, flip=0), np.ones(200), 64, np.random.default_rng(0)).mirror
    assert len(np.unique(mirror, axis=0)) == 4
    assert (mirror.sum(axis=1) % 2 == 0).all()  # an even number of reflections is a rotation
