"""Mixed precision as casts in one graph. `amp.init` would change every network in the process."""

from collections.abc import Collection

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput

DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
# Operators that keep a 16-bit input in 16 bits, and how many of their inputs are feature maps; the rest are
# float32 statistics. All others get float32, so boxes, targets, losses and NMS keep their precision.
_DTYPE_PRESERVING_OPERATORS = {"Activation": 1, "Pooling": 1, "BatchNorm": 1, "elemwise_add": 2}


def insert_casts(graph: Graph, precision: str, operators: Collection[str] = ("Convolution",)) -> Graph:
    """Runs `operators` in "bf16" or "fp16". The weights and the graph's outputs stay float32."""
    rewriter = GraphRewriter(graph)
    half_nodes: set[int] = set()  # the nodes whose output has 16 bits
    casts: dict[tuple[int, ...], NodeOutput] = {}

    def cast_output(output: NodeOutput, to_half: bool) -> NodeOutput:
        if (output[0] in half_nodes) == to_half:
            return output
        if (key := tuple(output[:2])) not in casts:
            cast = {"op": "amp_cast", "name": f"{rewriter.get_node(output)['name']}_{output[1]}_cast"}
            casts[key] = rewriter.add_node(cast, output, dtype=DTYPES[precision] if to_half else "float32")
        return casts[key]

    for node in rewriter:
        inputs, half_count = node["inputs"], _DTYPE_PRESERVING_OPERATORS.get(node["op"], 0)
        if node["op"] in operators:
            half_count = len(inputs)
        elif not all(output[0] in half_nodes for output in inputs[:half_count]):
            half_count = 0
        index, *_ = rewriter.add_node(node, *[cast_output(x, i < half_count) for i, x in enumerate(inputs)])
        if half_count:
            half_nodes.add(index)
    return rewriter.build_graph([cast_output(output, False) for output in rewriter.outputs])
