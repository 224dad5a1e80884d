from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from train.small_maps import SmallMapConv, speed_up_small_maps

sides = st.integers(1, 4)


@settings(max_examples=150)
@given(sides, sides, st.sampled_from([1, 3, 7]), st.integers(1, 2), st.booleans())
def test_outputs_and_gradients_are_pytorchs(height, width, kernel, stride, channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    plain = nn.Conv2d(3, 5, kernel, stride, kernel // 2, bias=False).double()
    ours = deepcopy(plain).to(memory_format=layout)
    speed_up_small_maps(ours)
    assert type(ours) is SmallMapConv
    x = torch.randn(2, 3, height, width).double().contiguous(memory_format=layout).requires_grad_()
    results = []
    for layer in (ours, plain):
        y = layer(x).relu_()
        results.append((y, *torch.autograd.grad(y.sin().sum(), [x, layer.weight])))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("options", [{"bias": False}, {}, {"groups": 2}])
def test_a_strided_kernel_on_one_pixel_has_the_right_gradient_under_autocast(options):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(48, 48, 3, 2, 1, **options), torch.randn(48, 48, 1, 1)
    [expected] = torch.autograd.grad(layer(x).sum(), layer.weight)
    speed_up_small_maps(layer)
    with torch.autocast("cpu", torch.bfloat16):
        total = layer(x).sum()
    torch.testing.assert_close(torch.autograd.grad(total, layer.weight)[0], expected)
