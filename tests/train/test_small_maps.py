from copy import deepcopy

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
