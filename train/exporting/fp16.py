"""A model's fp16 file, for GPUs. Whitening, normalisation and clusters stay in fp32."""

from pathlib import Path

import onnx
from onnx.compose import add_prefix_graph, merge_graphs
from onnx.utils import Extractor
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from train.exporting.graph import has_external_data, quietly


def write_fp16(fp32: Path, fp16: Path) -> None:
    model = onnx.load(fp32)
    _leave_pixels_to_their_cast(model.graph)
    parts, features = Extractor(model), _backbone_outputs(model.graph)
    backbone = parts.extract_model(["pixels"], features)
    head = parts.extract_model(features, [output.name for output in model.graph.output]).graph
    with quietly():
        convert_float_to_float16(backbone, keep_io_types=True, disable_shape_infer=True)

    # The backbone may use one of the head's constants too, and has it in fp16.
    head = add_prefix_graph(head, "head.", rename_outputs=False, rename_value_infos=False)
    whole = merge_graphs(backbone.graph, head, [(name, f"head.{name}") for name in features])
    OnnxModel.graph_topological_sort(whole)
    backbone.graph.CopyFrom(whole)
    external = has_external_data(fp32)
    onnx.save(backbone, fp16, save_as_external_data=external, location=f"{fp16.name}.data")


def _leave_pixels_to_their_cast(graph: onnx.GraphProto) -> None:
    """TensorRT can do nothing else with bytes, so the batch's size is read from the cast."""
    readers = [node for node in graph.node if "pixels" in node.input]
    [cast] = [node for node in readers if node.op_type == "Cast"]
    for node in readers:
        if node is not cast:
            node.input[0] = cast.output[0]


def _backbone_outputs(graph: onnx.GraphProto) -> list[str]:
    """The values that cross from the backbone, which ends with its last map or token sequence."""
    maps = {value.name for value in graph.value_info if len(value.type.tensor_type.shape.dim) > 2}
    end = 1 + max(position for position, node in enumerate(graph.node) if node.output[0] in maps)
    made = {name for node in graph.node[:end] for name in node.output}
    return sorted(made & {name for node in graph.node[end:] for name in node.input})
