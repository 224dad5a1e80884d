import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from embed.images import levels as rule
from embed.images.levels import Levels

RAMP = np.linspace(0, 1, 400).reshape(20, 20, 1)
levels = st.sampled_from([None, Levels(0, 1), Levels(90, 3000), Levels(0, 65535)])


def to_8_bits(samples, model_levels):
    values = samples[rule.is_valid(samples)]
    return rule.to_8_bits(samples, rule.choose_levels(values, model_levels))


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), levels)
def test_no_range_comes_out_blank_or_out_of_order(start, extent, model_levels):
    greys = to_8_bits(start + extent * RAMP, model_levels).ravel().astype(int)
    assert np.ptp(greys) >= 16
    assert (np.diff(greys) >= 0).all()


def test_the_models_levels_map_linearly():
    samples = np.array([100, 600, 1100, 2000], "u2").reshape(2, 2, 1)
    assert to_8_bits(samples, Levels(100, 1100)).ravel().tolist() == [0, 128, 255, 255]


def test_a_hot_pixel_does_not_darken_the_rest():
    samples = np.tile(RAMP * 4095, (5, 5, 1)).astype("u2")
    samples[0, 0] = 65535
    assert abs(np.median(to_8_bits(samples, None)) - 128) <= 1


def test_gaps_in_a_raster_are_black():
    samples = RAMP.astype("f4")
    samples[-1, :3, 0] = np.nan, np.inf, np.finfo("f4").min
    greys = to_8_bits(samples, None)
    assert greys[-1, :3, 0].tolist() == [0, 0, 0]
    assert greys[-1, -1, 0] == 255


def test_an_even_image_stays_even():
    for value in (0, -5, 65535, 1e9, np.nan):
        assert np.ptp(to_8_bits(np.full((4, 4, 1), value), None)) == 0


def test_no_small_change_of_exposure_makes_a_jump():
    for black, dtype in ((0, "f4"), (0, "u4"), (0.8, "f4"), (-0.05, "f4")):
        picture = black + (1 - black) * RAMP
        peaks = 300 * 1.005 ** np.arange(-1400 if dtype == "f4" else 0, 1400, dtype=float)
        means = [to_8_bits((picture * peak).astype(dtype), None).mean() for peak in peaks]
        assert np.abs(np.diff(means)).max() < 5


def test_values_below_zero_are_not_lost():
    assert np.array_equal(to_8_bits(1.6 * RAMP - 0.7, None), to_8_bits(30 * RAMP - 35, None))
