"""Equivalent forms of a training graph whose backward pass is faster on a CPU."""

from refinedet_gluon.graph.graph import Graph, count_consumers, is_relu, symbol_from_dict, symbol_to_dict
from refinedet_gluon.graph.rewriter import replace_nodes
from refinedet_gluon.runtime.framework import Symbol, mx


def transpose_l2_norms(graph: Graph) -> Graph:
    """Normalizes with each pixel's channels contiguous, which more than halves the gradient's time."""
    return replace_nodes(
        graph,
        lambda node: node["op"] == "L2Normalization" and node.get("attrs", {}).get("mode") == "channel",
        _normalize_as_rows,
    )


def swap_relu_and_pooling(graph: Graph) -> Graph:
    """Moves ReLU after max pooling, where it has a quarter of the values. The two commute."""
    graph_dict = symbol_to_dict(graph.symbol)
    nodes = graph_dict["nodes"]
    consumer_counts = count_consumers([*nodes, {"inputs": graph_dict["heads"]}])
    for index, pool in enumerate(nodes):
        if pool["op"] != "Pooling" or pool["attrs"].get("pool_type") != "max":
            continue
        source = pool["inputs"][0][0]
        relu = nodes[source]
        if is_relu(relu) and consumer_counts[source] == 1:
            nodes[source], nodes[index] = (
                {**pool, "inputs": relu["inputs"]},
                {**relu, "inputs": pool["inputs"]},
            )
    return Graph(symbol_from_dict(graph_dict), graph.arrays)


def _normalize_as_rows(attributes: dict[str, str], feature_maps: Symbol) -> Symbol:
    pixels = feature_maps.transpose((0, 2, 3, 1))
    rows = pixels.reshape((-3, 0, 0)).reshape((-3, 0))
    rows = mx.sym.L2Normalization(rows, **{**attributes, "mode": "instance"})
    return rows.reshape_like(pixels).transpose((0, 3, 1, 2))
