"""The table of MXNet operators that have an ONNX translation.

A translation takes the `OnnxBuilder`, the operator's inputs, and its attributes as keywords with MXNet's
defaults. It returns the outputs. An attribute that it does not name is rejected, never ignored. To reject an
attribute's value, it raises NotImplementedError or looks the value up in a dictionary.
"""

import inspect
from collections.abc import Sequence

from refinedet_gluon.deploy.onnx_arithmetic import ARITHMETIC
from refinedet_gluon.deploy.onnx_builder import OnnxBuilder, Value
from refinedet_gluon.deploy.onnx_indexing import INDEXING
from refinedet_gluon.deploy.onnx_layers import LAYERS
from refinedet_gluon.graph.graph import Node, parse_attributes
from refinedet_gluon.runtime.errors import InputError, format_option

OPERATORS = {**LAYERS, **ARITHMETIC, **INDEXING}
# Attributes that shapes already determine, or that affect only training or the choice of kernel.
_IGNORED_ATTRIBUTES = {
    *("num_filter", "num_hidden", "no_bias", "num_args", "is_int", "momentum", "use_global_stats"),
    *("workspace", "cudnn_tune", "cudnn_off", "ctx"),
}
_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")


def convert_node(graph: OnnxBuilder, node: Node, inputs: Sequence[Value]) -> list[Value]:
    """Adds the ONNX nodes for one MXNet node. Raises InputError if it has no translation."""

    def make_error(detail: str = "") -> InputError:
        return InputError(
            f"{format_option('format', 'onnx')} has no translation of MXNet's operator {node['op']}{detail}; "
            f"use {format_option('format', 'symbol')}"
        )

    if node["op"] not in OPERATORS:
        raise make_error()
    convert = OPERATORS[node["op"]]
    attributes = {
        name: value
        for name, value in parse_attributes(node).items()
        if not (value is None or name.startswith("__") or name in _IGNORED_ATTRIBUTES)
        and not (name == "layout" and value in _CHANNELS_FIRST)
    }
    try:
        inspect.signature(convert).bind(graph, *inputs, **attributes)
    except TypeError:
        raise make_error(f" with {len(inputs)} inputs and the attributes {attributes}") from None
    try:
        outputs = convert(graph, *inputs, **attributes)
    except (NotImplementedError, KeyError) as error:
        raise make_error(f" with {error}") from None
    return [outputs] if isinstance(outputs, Value) else outputs
