"""From an MXNet symbol to a PyTorch function, operator by operator."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.torch.attributes import get_defaults, read_attributes
from refinedet_gluon.backends.torch.operators import CONSTRAINTS, IGNORED_ATTRIBUTES, OPERATORS
from refinedet_gluon.graph.graph import Graph, Node, symbol_to_dict
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.framework import Context


def get_torch_device(device: Context) -> torch.device:
    return torch.device("cuda", device.device_id) if is_gpu(device) else torch.device("cpu")


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies `array` to `device`. On a GPU, four axes are stored channels-last, which tensor cores read."""
    if device.type == "cpu":
        return torch.tensor(array)
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(tensor.numpy(), array)
    tensor = tensor.to(device, non_blocking=True)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


class TranslatedGraph:
    """A graph as a PyTorch function. Call it with a tensor for each variable that has no array."""

    def __init__(
        self, graph: Graph, device: torch.device, *, training: bool = False, compiled: bool = False
    ) -> None:
        # cuDNN would otherwise round float32 convolutions' inputs to 10 mantissa bits.
        torch.backends.cudnn.allow_tf32 = False
        self._arrays = {
            name: to_tensor(array.asnumpy(), device) for name, array in graph.prune_arrays().arrays.items()
        }
        graph_dict, fx_graph = symbol_to_dict(graph.symbol), fx.Graph()
        nodes = dict(enumerate(graph_dict["nodes"]))
        values = {
            index: fx_graph.placeholder(f"input{index}") for index in nodes if nodes[index]["op"] == "null"
        }
        self._input_names = [nodes[index]["name"] for index in values]

        def get_output(entry: list[int]) -> fx.Node:
            return fx_graph.call_function(_select_output, (values[entry[0]], entry[1]))

        for index, node in nodes.items():
            if index not in values:
                attributes = _resolve_attributes(node, device=device, training=training)
                values[index] = fx_graph.call_function(
                    OPERATORS[node["op"]], tuple(map(get_output, node["inputs"])), attributes
                )
        fx_graph.output([get_output(entry) for entry in graph_dict["heads"]])
        module = fx.GraphModule(torch.nn.Module(), fx_graph)
        self._function = torch.compile(module, dynamic=False) if compiled else module

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        return self._function(
            *(inputs[name] if name in inputs else self._arrays[name] for name in self._input_names)
        )


def _select_output(result: Tensor | tuple[Tensor, ...], index: int) -> Tensor:
    return result if isinstance(result, Tensor) else result[index]


def _resolve_attributes(node: Node, **context: Any) -> dict[str, Any]:
    """Returns the keywords for the node's function. Raises `InputError` if it cannot compute the node."""
    if (operator := node["op"]) not in OPERATORS:
        raise _make_error(f"MXNet's operator {operator}")
    defaults, constraints = get_defaults(operator), CONSTRAINTS.get(operator, {})
    attributes = {**defaults, **read_attributes(node)}
    parameters = inspect.signature(OPERATORS[operator]).parameters
    for name, value in attributes.items():
        is_handled = name in parameters or name in IGNORED_ATTRIBUTES.get(operator, ())
        is_default = (name, value) in defaults.items()
        if not (constraints[name](**attributes) if name in constraints else is_handled or is_default):
            raise _make_error(f"{operator} with {name}={value}")
    return {name: value for name, value in {**attributes, **context}.items() if name in parameters}


def _make_error(subject: str) -> InputError:
    current, alternative = (format_option("engine", name) for name in ("torch", "mxnet"))
    return InputError(f"{current} has no translation of {subject}; use {alternative}")
