"""A convolutional network in 8-bit integers.

Neighbouring activations are alike, so what counts is the sum of a kernel's rounding errors, which
is therefore kept near zero (SQuant, Guo et al. 2022).
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_static

from embed.decode import Pixels
from embed.outputs import Vectors
from train.exporting.graph import has_external_data, quietly

OPERATORS = {"Conv", "Add", "Relu", "Clip", "MaxPool"}

_WEIGHT_STEPS = 64  # those of `reduce_range`: CPUs without VNNI saturate on full 8-bit weights


def quantise_convolutions(fp32: Path, int8: Path, names: set[str], pixels: Pixels) -> None:
    """Replace the nodes of these names."""
    model = onnx.load(fp32)
    kernels = {n.input[1] for n in model.graph.node if n.op_type == "Conv" and n.name in names}
    for tensor in model.graph.initializer:
        if tensor.name in kernels:
            weights = round_in_balance(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    # Whole ranges are kept. Clipping them gains a little on average, and spoils unusual images.
    feeds = ({"pixels": pixels[start : start + 4]} for start in range(0, len(pixels), 4))
    with quietly():
        quantize_static(
            model,
            int8,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_quantize=list(names),
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            use_external_data_format=has_external_data(fp32),
        )


def round_in_balance(weights: Vectors) -> Vectors:
    """Onto the steps that the quantiser will choose. Kernels of one pixel balance as one."""
    outputs, inputs = weights.shape[:2]
    kernels = weights.reshape(outputs, inputs if weights[0, 0].size > 1 else 1, -1)
    step = np.abs(kernels).max(axis=(1, 2), keepdims=True).clip(min=1e-20) / _WEIGHT_STEPS
    nearest = np.round(kernels / step)
    errors = nearest - kernels / step
    excess = np.round(errors.sum(axis=2, keepdims=True))
    # Those that were rounded furthest towards the excess go the other way.
    ranks = (-errors * np.sign(excess)).argsort().argsort()
    balanced: Vectors = (nearest - np.sign(excess) * (ranks < np.abs(excess))) * step
    return balanced.reshape(weights.shape)
