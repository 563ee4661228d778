"""Replacing a symbol's nodes, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from refinedet_gluon.graph.graph import Graph, Node, symbol_from_dict, symbol_to_dict
from refinedet_gluon.runtime.framework import NDArray, Symbol, mx

NodeOutput = list[int]  # [node index, output index, version]


class GraphRewriter:
    """Copies a symbol as you iterate over it. To replace a node, add others: the last one replaces it."""

    def __init__(self, graph: Graph) -> None:
        self._graph_dict = symbol_to_dict(graph.symbol)
        self._nodes: list[Node] = []
        self._new_indices: list[int] = []  # each original node's index in `_nodes`
        self._name_prefix = ""
        self._arrays = dict(graph.arrays)
        self._constant_cache: dict[tuple, NDArray] = {}

    def __iter__(self) -> Iterator[Node]:
        """Yields the original nodes, with inputs that refer to the copy."""
        for original in self._graph_dict["nodes"]:
            node, node_count = {**original, "inputs": self._remap(original["inputs"])}, len(self._nodes)
            self._name_prefix = node["name"]
            yield node
            if len(self._nodes) == node_count:
                self.add_node(node, *node["inputs"])
            self._new_indices.append(len(self._nodes) - 1)

    def apply(self, function: Callable[..., Symbol], *inputs: NodeOutput) -> NodeOutput:
        """Adds the nodes that `function` makes from one symbol for each input, and any new variables."""
        subgraph = symbol_to_dict(function(*(mx.sym.var(str(index)) for index in range(len(inputs)))))
        entries: list[NodeOutput] = []
        for node in subgraph["nodes"]:
            if node["op"] == "null":
                entries.append(inputs[int(node["name"])] if node["name"].isdecimal() else self.add_node(node))
            else:
                node_inputs = [
                    [entries[source][0], entries[source][1] + output, 0]
                    for source, output, _ in node["inputs"]
                ]
                entries.append(
                    self.add_node({**node, "name": f"{self._name_prefix}_{len(self._nodes)}_"}, *node_inputs)
                )
        return entries[-1]

    def add_node(self, node: Node, *inputs: NodeOutput, **overrides: object) -> NodeOutput:
        """Adds `node` under its own name, with these inputs and changed attributes."""
        attributes = {**node.get("attrs", {}), **{name: str(value) for name, value in overrides.items()}}
        self._nodes.append({**node, "attrs": attributes, "inputs": list(inputs)})
        return [len(self._nodes) - 1, 0, 0]

    def add_constant(self, values: np.ndarray) -> NodeOutput:
        """Adds a variable, whose array holds `values`.

        Equal values share an array but not a variable, as MXNet would compute a shared variable's gradient.
        """
        name = f"{self._name_prefix}_{len(self._nodes)}_constant"
        key = (values.shape, values.dtype, values.tobytes())
        if key not in self._constant_cache:
            self._constant_cache[key] = mx.nd.array(values, dtype=values.dtype)
        self._arrays[name] = self._constant_cache[key]
        return self.add_node({"op": "null", "name": name})

    def get_node(self, entry: NodeOutput) -> Node:
        return self._nodes[entry[0]]

    @property
    def outputs(self) -> list[NodeOutput]:
        return self._remap(self._graph_dict["heads"])

    def build_graph(self, outputs: list[NodeOutput] | None = None) -> Graph:
        graph_dict = {**self._graph_dict, "nodes": self._nodes, "heads": outputs or self.outputs}
        return Graph(symbol_from_dict(graph_dict), self._arrays)

    def _remap(self, entries: list[NodeOutput]) -> list[NodeOutput]:
        return [[self._new_indices[source], *rest] for source, *rest in entries]


def replace_nodes(graph: Graph, matches: Callable[[Node], bool], build: Callable[..., Symbol]) -> Graph:
    """Replaces each node that `matches` with `build(attributes, *inputs)`, where the inputs are symbols."""
    rewriter = GraphRewriter(graph)
    for node in filter(matches, rewriter):
        rewriter.apply(partial(build, node.get("attrs", {})), *node["inputs"])
    return rewriter.build_graph()
