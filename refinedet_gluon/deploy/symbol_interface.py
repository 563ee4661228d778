"""The names and the input check of an exported symbol."""

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.models.postprocess import DETECTION_NAMES
from refinedet_gluon.runtime.framework import mx


def finish_symbol(graph: Graph, size_hw: tuple[int, int]) -> Graph:
    """Names the outputs, and makes shape inference fail for an input of any other height or width.

    The network alone accepts a transposed size, which has as many anchors, and returns wrong boxes.
    """
    data = graph.symbol.get_internals()["data"]
    # One column and one row of the input. Unlike a reshape, an addition checks that they have these lengths.
    column, row = (
        mx.sym.elemwise_add(data.slice(begin=(0, 0, 0, 0), end=end), mx.sym.zeros(shape)).flatten()
        for end, shape in (((1, 1, None, 1), (1, 1, size_hw[0], 1)), ((1, 1, 1, None), (1, 1, 1, size_hw[1])))
    )
    zero = mx.sym.concat(column, row, dim=1).zeros_like().max()
    outputs = [
        mx.sym.broadcast_add(output, zero.reshape((1, 1, 1)), name=name)
        for output, name in zip(graph.symbol, DETECTION_NAMES, strict=True)
    ]
    return Graph(mx.sym.Group(outputs), graph.arrays)
