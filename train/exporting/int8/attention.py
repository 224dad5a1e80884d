"""Self-attention as ONNX Runtime's single operator, in place of a dozen that mostly copy."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

# All that plain attention is exported as. With anything else, such as a position bias, it stays.
_MOVES = {"Concat", "Reshape", "Shape", "Slice", "Squeeze", "Transpose"}
_ARITHMETIC = ["Mul", "Mul", "MatMul", "Softmax", "MatMul"]


def fuse_attention(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The graph's nodes, with one operator from each packed q, k and v to their merged heads."""
    small = (tensor for tensor in graph.initializer if len(tensor.dims) <= 1)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in small}
    nodes = list(graph.node)
    for first in graph.node:
        shape = list(constants.get(first.input[1], ())) if first.op_type == "Reshape" else []
        if len(shape) != 5 or shape[2] != 3:  # batch × tokens × 3 × heads × width
            continue
        block = list(_until_merged(first, nodes))
        arithmetic = [node for node in block if node.op_type not in _MOVES]
        if [node.op_type for node in arithmetic] != _ARITHMETIC:
            continue
        factors = [constants.get(node.input[1], np.empty(0)) for node in arithmetic[:2]]
        if any(factor.size != 1 for factor in factors):
            continue
        parts = [f"{first.input[0]}.{part}" for part in "qkv"]
        fused = [
            helper.make_node("Split", first.input[:1], parts, axis=2, num_outputs=3),
            helper.make_node(
                "MultiHeadAttention",
                parts,
                block[-1].output,
                domain="com.microsoft",
                num_heads=int(shape[3]),
                scale=(factors[0] * factors[1]).item(),
            ),
        ]
        names = {node.name for node in block}
        place = next(place for place, node in enumerate(nodes) if node.name == first.name)
        nodes[place:] = fused + [node for node in nodes[place:] if node.name not in names]
    return nodes


def _until_merged(first: onnx.NodeProto, nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """What follows from `first`, up to the reshape after the second product."""
    reached, products = set(first.output), 0
    yield first
    for node in nodes:
        if reached.intersection(node.input):
            reached.update(node.output)
            products += node.op_type == "MatMul"
            yield node
            if products >= 2 and node.op_type == "Reshape":
                return
