"""Writes a graph as an ONNX file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.deploy.onnx_builder import FLOAT, OnnxBuilder, Shape, Value
from refinedet_gluon.deploy.onnx_operators import convert_node
from refinedet_gluon.graph.graph import Graph, infer_output_shapes, symbol_to_dict
from refinedet_gluon.runtime.files import write_atomically
from refinedet_gluon.weights.exported import format_export_header
from refinedet_gluon.weights.params_file import HEADER_KEY

OPSET, IR_VERSION = 13, 7  # old enough for TensorRT 8


def write_onnx(path: Path, graph: Graph, spec: ModelSpec, output_names: Sequence[str]) -> None:
    """The input size is fixed and the batch size free."""
    builder, graph_dict = OnnxBuilder(), symbol_to_dict(graph.symbol)
    shapes = _infer_dynamic_shapes(graph, spec.size_hw)
    data = Value("data", FLOAT, (None, 3, *spec.size_hw))
    values: list[list[Value]] = []  # the outputs of each node
    for index, node in enumerate(graph_dict["nodes"]):
        if node["op"] != "null":
            builder.output_shapes = shapes[index]
            outputs = convert_node(builder, node, [values[source][i] for source, i, _ in node["inputs"]])
        elif node["name"] == data.name:
            outputs = [data]
        else:
            outputs = [builder.add_constant(graph.arrays[node["name"]].asnumpy(), FLOAT, node["name"])]
        values.append([replace(x, shape=shape) for x, shape in zip(outputs, shapes[index], strict=True)])

    heads = (values[source][i] for source, i, _ in graph_dict["heads"])
    model = onnx.helper.make_model(
        builder.build_graph(spec.name, data, dict(zip(output_names, heads, strict=True))),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="refinedet-gluon",
    )
    onnx.helper.set_model_props(model, {HEADER_KEY: format_export_header(spec, "fp32")})
    onnx.checker.check_model(model, full_check=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def _infer_dynamic_shapes(graph: Graph, size_hw: tuple[int, int]) -> dict[int, list[Shape]]:
    """The output shapes of each node. An axis is dynamic if its size differs between two batch sizes."""
    first, second = (infer_output_shapes(graph, data=(batch_size, 3, *size_hw)) for batch_size in (2, 3))
    shapes: dict[int, list[Shape]] = defaultdict(list)
    for entry, shape in first.items():
        sizes = zip(shape, second[entry], strict=True)
        shapes[entry[0]].append(tuple(size if size == other else None for size, other in sizes))
    return shapes
