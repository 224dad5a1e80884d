"""Self-attention as ONNX Runtime's single operator, in place of a dozen that mostly copy."""

from collections.abc import Iterator

import numpy as np
from onnxscript import ir

# All that plain attention is exported as. With anything else, such as a position bias, it stays.
_MOVES = {"Concat", "Reshape", "Shape", "Slice", "Squeeze", "Transpose"}
_ARITHMETIC = ["Mul", "Mul", "MatMul", "Softmax", "MatMul"]


def fuse_attention(graph: ir.Graph) -> None:
    """Put one operator from each packed q, k and v to their merged heads."""
    for first in [node for node in graph if node.op_type == "Reshape"]:
        shape = operand(first)
        if len(shape) != 5 or shape[2] != 3:  # batch × tokens × 3 × heads × width
            continue
        block = list(_until_merged(first, graph))
        arithmetic = [node for node in block if node.op_type not in _MOVES]
        if [node.op_type for node in arithmetic] != _ARITHMETIC:
            continue
        q_scale, k_scale = map(operand, arithmetic[:2])
        if not q_scale.size == k_scale.size == 1:
            continue
        split = ir.node("Split", first.inputs[:1], {"axis": 2, "num_outputs": 3}, num_outputs=3)
        options = {"num_heads": int(shape[3]), "scale": (q_scale * k_scale).item()}
        fused = ir.node("MultiHeadAttention", split.outputs, options, domain="com.microsoft")
        replace_nodes(graph, block, [split, fused])


def operand(node: ir.Node, position: int = 1) -> np.ndarray:
    """A node's constant input, or an empty array if that input is computed."""
    value = node.inputs[position]
    return value.const_value.numpy() if value and value.const_value else np.empty(0)


def replace_nodes(graph: ir.Graph, old: list[ir.Node], new: list[ir.Node]) -> None:
    """The last of the new nodes takes over the output of the last of the old."""
    outputs = old[-1].outputs, new[-1].outputs
    ir.convenience.replace_nodes_and_values(graph, old[-1], old, new, *outputs)


def _until_merged(first: ir.Node, graph: ir.Graph) -> Iterator[ir.Node]:
    """What follows from `first`, up to the reshape after the second product."""
    reached, products = {first}, 0
    for node in graph:
        if node is first or reached.intersection(node.predecessors()):
            reached.add(node)
            products += node.op_type == "MatMul"
            yield node
            if products >= 2 and node.op_type == "Reshape":
                return
