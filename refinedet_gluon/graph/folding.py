"""Passes that move computation from each forward pass into the weights, or remove it."""

from collections.abc import Collection

import numpy as np

from refinedet_gluon.graph.graph import (
    Graph,
    Node,
    Shape,
    count_consumers,
    infer_output_shapes,
    is_ungrouped,
    parse_attributes,
    symbol_from_dict,
    symbol_to_dict,
)
from refinedet_gluon.runtime.framework import mx

_BATCH_NORM_DEFAULTS = {"axis": 1, "eps": 1e-3, "fix_gamma": True}  # MXNet's
_STD_NAME = "standardize.std"
_FOLDABLE_OPERATORS = (
    "amp_cast",
    "Concat",
    "Convolution",
    "_zeros",
    "_full",
    "_arange",
    "transpose",
    "Reshape",
    "repeat",
)


def fold_batch_norm(graph: Graph) -> Graph:
    """Merges each batch norm into the convolution before it, if `graph` has the weights of both."""
    graph_dict, arrays = symbol_to_dict(graph.symbol), dict(graph.arrays)
    nodes = graph_dict["nodes"]
    consumer_counts = count_consumers(nodes)
    for index, norm in enumerate(nodes):
        if norm["op"] != "BatchNorm":
            continue
        conv = nodes[norm["inputs"][0][0]]
        modified = [norm["inputs"][0], norm["inputs"][2], *conv["inputs"][1:2]]
        attributes = {**_BATCH_NORM_DEFAULTS, **parse_attributes(norm)}
        is_shared = any(consumer_counts[entry[0]] > 1 for entry in modified)
        if conv["op"] != "Convolution" or attributes["axis"] != 1 or is_shared:
            continue
        weight_name, *bias_name = _get_weight_names(nodes, conv)
        norm_names = _get_weight_names(nodes, norm)
        if not all(name in arrays for name in (weight_name, *bias_name, *norm_names)):
            continue
        gamma, beta, mean, variance = (arrays[name].asnumpy() for name in norm_names)
        scale = (1 if attributes["fix_gamma"] else gamma) / np.sqrt(variance + attributes["eps"])
        bias = arrays[bias_name[0]].asnumpy() if bias_name else 0
        arrays[weight_name] = mx.nd.array((arrays[weight_name].asnumpy().T * scale).T)
        arrays[norm_names[1]] = mx.nd.array(beta + (bias - mean) * scale)  # beta becomes the bias
        inputs = [*conv["inputs"][:2], norm["inputs"][2]]
        nodes[index] = {**conv, "attrs": {**conv["attrs"], "no_bias": "False"}, "inputs": inputs}
    return Graph(symbol_from_dict(graph_dict), arrays).prune_arrays()


def fold_division(graph: Graph) -> Graph:
    """Moves the division by each channel's standard deviation into the first convolution's weights."""
    graph_dict, weights = symbol_to_dict(graph.symbol), {}
    nodes = graph_dict["nodes"]
    consumer_counts = count_consumers(nodes)
    for conv in nodes:
        if not is_ungrouped(conv, "Convolution") or consumer_counts[conv["inputs"][1][0]] > 1:
            continue
        division = nodes[conv["inputs"][0][0]]
        if division["op"] == "broadcast_div" and _get_weight_names(nodes, division) == [_STD_NAME]:
            name = _get_weight_names(nodes, conv)[0]
            weights[name] = graph.arrays[name].asnumpy() / graph.arrays[_STD_NAME].asnumpy()
            conv["inputs"][0] = division["inputs"][0]
    return Graph(symbol_from_dict(graph_dict), graph.arrays).with_weights(weights).prune_arrays()


def fold_constants(graph: Graph, trainable_names: Collection[str] = ()) -> Graph:
    """Precomputes the nodes that depend only on weights other than `trainable_names`."""
    graph_dict = symbol_to_dict(graph.symbol)
    nodes = graph_dict["nodes"]
    is_constant: list[bool] = []
    for node in nodes:
        is_foldable = node["op"] in _FOLDABLE_OPERATORS and all(
            is_constant[entry[0]] for entry in node["inputs"]
        )
        is_constant.append(
            is_foldable or (node["name"] in graph.arrays and node["name"] not in trainable_names)
        )
    used_indices = {
        entry[0] for node, constant in zip(nodes, is_constant) if not constant for entry in node["inputs"]
    }
    folded_indices = [
        index for index in sorted(used_indices) if is_constant[index] and nodes[index]["op"] != "null"
    ]
    if not folded_indices:
        return graph
    constants = symbol_from_dict({**graph_dict, "heads": [[index, 0, 0] for index in folded_indices]})
    arrays, cpu_arrays = dict(graph.arrays), dict(graph.to_device(mx.cpu()).arrays)
    for index, value in zip(folded_indices, constants.bind(mx.cpu(), cpu_arrays, grad_req="null").forward()):
        name = f"{nodes[index]['name']}_folded"
        arrays[name], nodes[index] = value, {"op": "null", "name": name, "inputs": []}
    return Graph(symbol_from_dict(graph_dict), arrays).prune_arrays()


def remove_noop_slices(graph: Graph, data_shape: Shape) -> Graph:
    """Removes each `slice_like` that crops nothing at `data_shape`, as it would still copy its input."""
    graph_dict, shapes = symbol_to_dict(graph.symbol), infer_output_shapes(graph, data=data_shape)
    replacements = {
        index: node["inputs"][0]
        for index, node in enumerate(graph_dict["nodes"])
        if node["op"] == "slice_like"
        and shapes[index, 0] == shapes[node["inputs"][0][0], node["inputs"][0][1]]
    }
    for node in graph_dict["nodes"]:
        node["inputs"] = [replacements.get(entry[0], entry) for entry in node["inputs"]]
    return Graph(symbol_from_dict(graph_dict), graph.arrays)


def _get_weight_names(nodes: list[Node], node: Node) -> list[str]:
    return [nodes[entry[0]]["name"] for entry in node["inputs"][1:]]
