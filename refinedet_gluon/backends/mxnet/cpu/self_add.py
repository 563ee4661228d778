"""A workaround for a bug in MXNet's oneDNN operator fusion."""

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.rewriter import replace_nodes


def replace_self_add_with_mul(graph: Graph) -> Graph:
    """Rewrites x + x as 2x, as MXNet connects a wrong input when it fuses that sum into a convolution."""
    return replace_nodes(
        graph,
        lambda node: node["op"] == "elemwise_add" and node["inputs"][0] == node["inputs"][1],
        lambda _attributes, x, _same: x * 2,
    )
