"""A transformer's linear layers in 8-bit integers.

A few channels of its activations are far larger than the rest, and one scale for all would round
the rest away. So each channel is first scaled down, and its weights up to match (SmoothQuant, Xiao
et al. 2023). What rounding the weights does to the mean activation is then taken off the bias.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from embed.decode import Pixels
from embed.outputs import Vectors
from train.exporting.int8.attention import fuse_attention

_WEIGHT_STEPS = 63  # CPUs without VNNI saturate on full 8-bit weights
_ACTIVATION_STEPS = 255


class Channels(NamedTuple):
    """Of a layer's input, over the calibration images."""

    low: Vectors
    high: Vectors
    mean: Vectors


def quantise_linear(fp32: Path, int8: Path, names: set[str], pixels: Pixels) -> None:
    """Replace the MatMul nodes of these names."""
    model = onnx.load(fp32)
    graph = model.graph
    nodes = fuse_attention(graph)
    layers = [node for node in nodes if node.name in names]
    channels = _observe(fp32, sorted({node.input[0] for node in layers}), pixels)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in nodes:
        for name in node.input:
            readers.setdefault(name, []).append(node)

    writers = {node.output[0]: node for node in nodes}

    def value(name: str) -> Vectors:
        return numpy_helper.to_array(tensors[name])

    def define(name: str, array: np.ndarray) -> str:
        tensors[name] = numpy_helper.from_array(array, name)
        return name

    replacements: dict[str, list[onnx.NodeProto]] = {}
    for layer in layers:
        (source, weights), [output] = layer.input, layer.output
        weight, bias = value(weights), np.zeros(tensors[weights].dims[1], np.float32)
        # The bias, and any scale of each channel that follows it, become part of the layer.
        for operator in ("Add", "Mul"):
            after, *others = readers.get(output, [layer])
            if after.op_type == operator and not others and after.input[1] in tensors:
                operand = value(after.input[1])
                if operand.shape == bias.shape:
                    weight, bias = (
                        (weight, operand)
                        if operator == "Add"
                        else (weight * operand, bias * operand)
                    )
                    output, replacements[after.name] = after.output[0], []

        arrays = _rounded(weight, bias, channels[source])
        own = {name: define(f"{output}.{name}", array) for name, array in arrays.items()}
        before, steps = writers[source], []
        if before.op_type == "LayerNormalization" and len(readers[source]) == 1:
            for place, name in enumerate(before.input[1:], 1):
                before.input[place] = define(f"{source}.{place}", value(name) * arrays["smoothing"])
        else:
            steps = [helper.make_node("Mul", [source, own["smoothing"]], [f"{output}.smoothed"])]
            source = f"{output}.smoothed"
        replacements[layer.name] = steps + _product(source, own, output)

    nodes = [new for node in nodes for new in replacements.get(node.name, [node])]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in tensors.items() if name in used]
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version), int8)


def _observe(fp32: Path, names: list[str], pixels: Pixels) -> dict[str, Channels]:
    model = onnx.load(fp32, load_external_data=False)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(fp32.parent)
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    seen: dict[str, list[Vectors]] = {name: [] for name in names}
    for image in pixels:
        for name, values in zip(names, session.run(names, {"pixels": image[None]}), strict=True):
            rows = values.reshape(-1, values.shape[-1])
            seen[name].append(np.stack([rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0)]))
    return {
        name: Channels(np.min(each, axis=0)[0], np.max(each, axis=0)[1], np.mean(each, axis=0)[2])
        for name, each in seen.items()
    }


def _rounded(weight: Vectors, bias: Vectors, channels: Channels) -> dict[str, np.ndarray]:
    magnitudes = np.maximum(-channels.low, channels.high)
    norms = np.linalg.norm(weight, axis=1)
    smoothing = np.sqrt(_floored(norms) / _floored(magnitudes))
    low = min(0, (channels.low * smoothing).min())
    step = ((channels.high * smoothing).max(initial=1e-12) - low) / _ACTIVATION_STEPS

    weight = weight / smoothing[:, None]
    weight_step = np.abs(weight).max(axis=0).clip(min=1e-20) / _WEIGHT_STEPS
    integers = np.round(weight / weight_step)
    drift = (channels.mean * smoothing) @ (integers * weight_step - weight)
    return {
        "smoothing": smoothing,
        "step": np.array(step, np.float32),
        "zero": np.array(np.round(-low / step), np.uint8),
        "weight": integers.astype(np.int8),
        "weight_step": weight_step,
        "bias": bias - drift,
    }


def _floored(sizes: Vectors) -> Vectors:
    """A channel that calibration never woke must not be scaled without bound."""
    floored: Vectors = sizes.clip(min=1e-2 * np.median(sizes) + 1e-12)
    return floored


def _product(source: str, own: dict[str, str], output: str) -> list[onnx.NodeProto]:
    integers, step, zero = f"{output}.integers", own["step"], own["zero"]
    inputs = [integers, own["weight"], step, own["weight_step"], zero, "", own["bias"]]
    return [
        helper.make_node("QuantizeLinear", [source, step, zero], [integers]),
        helper.make_node("MatMulIntegerToFloat", inputs, [output], domain="com.microsoft"),
    ]
