"""Zeroing low scores before `topk`. On a CPU, `topk` and NMS then spend no time on them.

No other detection changes, because a box never suppresses one with a higher score.
"""

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.rewriter import GraphRewriter, replace_nodes
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.symbols.top_k import MIN_SCORE_KEY

THRESHOLD_INPUT, THRESHOLD_SHAPE = "score_threshold", (1, 1)
_MIN_SCORE_CONSTANT = "least_score"  # this name is part of the export format


def zero_low_scores(graph: Graph) -> Graph:
    """Zeroes the inputs of each annotated `topk` that are below the model's minimum score."""
    rewriter, constants = GraphRewriter(graph), {}
    min_score = rewriter.add_node({"op": "null", "name": _MIN_SCORE_CONSTANT})
    for node in rewriter:
        if MIN_SCORE_KEY in node.get("attrs", {}):
            constants[_MIN_SCORE_CONSTANT] = [[float(node["attrs"].pop(MIN_SCORE_KEY))]]
            scores = rewriter.apply(
                lambda x, t: x * mx.sym.broadcast_greater_equal(x, t), *node["inputs"], min_score
            )
            rewriter.add_node(node, scores)
    return rewriter.build_graph().with_weights(constants)


def add_threshold_input(graph: Graph) -> Graph:
    """Adds the input `THRESHOLD_INPUT`, which raises the minimum score of `zero_low_scores` at run time."""
    variables = mx.sym.var(_MIN_SCORE_CONSTANT), mx.sym.var(THRESHOLD_INPUT, shape=THRESHOLD_SHAPE)
    return replace_nodes(
        graph,
        lambda node: node["name"] == _MIN_SCORE_CONSTANT,
        lambda _: mx.sym.broadcast_maximum(*variables),
    )
