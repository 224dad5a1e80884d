from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from train.models.encoder import pad_single_pixels

sides = st.integers(1, 4)


@settings(max_examples=150)
@given(sides, sides, st.sampled_from([1, 3, 7]), st.integers(1, 2))
def test_outputs_and_gradients_are_pytorchs(height, width, kernel, stride):
    torch.manual_seed(0)
    plain = nn.Conv2d(3, 5, kernel, stride, kernel // 2, bias=False).double()
    pad_single_pixels(ours := deepcopy(plain))
    x = torch.randn(2, 3, height, width).double().requires_grad_()
    results = []
    for layer in (ours, plain):
        y = layer(x).relu_()
        results.append((y, *torch.autograd.grad(y.sin().sum(), [x, layer.weight])))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("options", [{"bias": False}, {}, {"groups": 2}])
def test_a_strided_kernel_on_one_pixel_has_the_right_gradient_under_autocast(options, layout):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(48, 48, 3, 2, 1, **options).to(memory_format=layout)
    x = torch.randint(-2, 3, (48, 48, 1, 1)).float()  # whose sums bfloat16 holds exactly
    [expected] = torch.autograd.grad(layer(x).sum(), layer.weight)
    pad_single_pixels(layer)
    with torch.autocast("cpu", torch.bfloat16):
        total = layer(x).sum()
    torch.testing.assert_close(torch.autograd.grad(total, layer.weight)[0], expected)
