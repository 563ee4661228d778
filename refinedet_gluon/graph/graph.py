"""A symbol with its arrays, and tracing a block into one."""

from __future__ import annotations

import ast
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable

from refinedet_gluon.runtime.framework import Context, HybridBlock, NDArray, Symbol, mx

Node = dict[str, Any]  # one entry of a symbol's JSON
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    """A symbol and the values of its variables. A variable with no value is an input."""

    symbol: Symbol
    arrays: Mapping[str, NDArray]

    def append_block(self, block: HybridBlock, *inputs: str) -> Graph:
        """Returns this graph followed by `block`, which takes its outputs and then the named new inputs."""
        traced = trace_block(block, [*self.symbol, *map(mx.sym.var, inputs)])
        return Graph(traced.symbol, {**self.arrays, **traced.arrays})

    def with_weights(self, weights: Mapping[str, Any]) -> Graph:
        """Returns this graph with `weights`, NumPy arrays or nested lists, added or replaced as float32."""
        arrays = {name: mx.nd.array(value, dtype="float32") for name, value in weights.items()}
        return Graph(self.symbol, {**self.arrays, **arrays})

    def to_device(self, device: Context) -> Graph:
        return Graph(self.symbol, {name: array.as_in_context(device) for name, array in self.arrays.items()})

    def prune_arrays(self) -> Graph:
        """Returns this graph without the arrays that the symbol no longer reads."""
        input_names = self.symbol.list_inputs()
        return Graph(self.symbol, {name: self.arrays[name] for name in input_names if name in self.arrays})


def get_named_parameters(block: HybridBlock) -> dict[str, Any]:
    """Returns the parameters by attribute path, such as "tcb.0.out.weight". Model files use these names."""
    return block._collect_params_with_prefix()


def trace_block(block: HybridBlock, inputs: Sequence[Symbol]) -> Graph:
    """Returns `block` as a symbol, with the values of its constants. The caller adds the weights.

    Gluon names variables by a process-wide counter; here they get the names that model files use.
    """
    parameters = get_named_parameters(block)
    paths = {parameter.name: path for path, parameter in parameters.items()}
    graph_dict = symbol_to_dict(mx.sym.Group(list(block(*inputs))))
    for node in graph_dict["nodes"]:
        if node["op"] == "null":
            node["name"] = paths.get(node["name"], node["name"])
    constants = {path: p.value for path, p in parameters.items() if isinstance(p, mx.gluon.Constant)}
    return Graph(symbol_from_dict(graph_dict), constants)


def symbol_to_dict(symbol: Symbol) -> dict[str, Any]:
    """Returns the symbol's JSON: `nodes`, whose `inputs`, like `heads`, are [node, output, version]."""
    return json.loads(symbol.tojson(remove_amp_cast=False))


def symbol_from_dict(graph_dict: dict[str, Any]) -> Symbol:
    variable_indices = [index for index, node in enumerate(graph_dict["nodes"]) if node["op"] == "null"]
    fields = {name: graph_dict[name] for name in ("nodes", "heads", "attrs")}
    return mx.sym.load_json(json.dumps({**fields, "arg_nodes": variable_indices}))


def infer_output_shapes(graph: Graph, **inputs: Shape) -> dict[tuple[int, int], Shape]:
    """Returns the shape of each (node index, output index), given the shapes of the graph's inputs."""
    internals = graph.symbol.get_internals()
    _, shapes, _ = internals.infer_shape(
        **inputs, **{name: array.shape for name, array in graph.prune_arrays().arrays.items()}
    )
    return {(head[0], head[1]): shape for head, shape in zip(symbol_to_dict(internals)["heads"], shapes)}


def infer_input_shapes(graph: Graph, **inputs: Shape) -> list[list[Shape]]:
    """Returns the input shapes of each node, given those of the graph's inputs."""
    shapes, nodes = infer_output_shapes(graph, **inputs), symbol_to_dict(graph.symbol)["nodes"]
    return [[shapes[entry[0], entry[1]] for entry in node["inputs"]] for node in nodes]


def parse_attributes(node: Node) -> dict[str, Any]:
    """Returns the node's attributes as Python values. A name such as "relu" stays a string."""
    attributes = dict(node.get("attrs", {}))
    for name, text in attributes.items():
        with suppress(ValueError, SyntaxError):
            attributes[name] = ast.literal_eval(text)
    return attributes


def count_consumers(nodes: Sequence[Node]) -> Counter[int]:
    """Counts the uses of each node, by index. A pass must not change a weight that two layers share."""
    return Counter(entry[0] for node in nodes for entry in node["inputs"])


def find_dependent_nodes(graph: Graph, variable_names: Collection[str]) -> list[bool]:
    """Returns, for each node, whether it is or depends on one of the named variables."""
    is_dependent: list[bool] = []
    for node in symbol_to_dict(graph.symbol)["nodes"]:
        is_dependent.append(
            node["name"] in variable_names or any(is_dependent[entry[0]] for entry in node["inputs"])
        )
    return is_dependent


def is_relu(node: Node) -> bool:
    return node["op"] == "Activation" and node["attrs"]["act_type"] == "relu"


def is_ungrouped(node: Node, *operators: str) -> bool:
    """Returns whether `node` is one of the convolution `operators`, with `num_group` 1."""
    return node["op"] in operators and node["attrs"].get("num_group", "1") == "1"


def freeze_batch_norm(graph: Graph, is_frozen: Callable[[str], bool]) -> Graph:
    """Makes batch norms use their running statistics in training too. `is_frozen` takes gamma's name."""
    graph_dict = symbol_to_dict(graph.symbol)
    for node in graph_dict["nodes"]:
        if node["op"] == "BatchNorm" and is_frozen(graph_dict["nodes"][node["inputs"][1][0]]["name"]):
            node["attrs"]["use_global_stats"] = "True"
    return Graph(symbol_from_dict(graph_dict), graph.arrays)
