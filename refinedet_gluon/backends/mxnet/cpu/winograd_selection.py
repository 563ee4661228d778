"""Decides whether to use Winograd convolution, which is faster but needs more memory."""

from collections.abc import Collection, Mapping
from math import prod

from refinedet_gluon.backends.mxnet.cpu.row_network import apply_winograd
from refinedet_gluon.graph.folding import fold_constants
from refinedet_gluon.graph.graph import Graph, Shape, infer_input_shapes, symbol_to_dict
from refinedet_gluon.runtime.cpu import prefers_float32

# A training step keeps the inputs of all convolutions until its backward pass, and peaks at about twice
# their size. Half the memory is left for everything else.
_MEMORY_FACTOR = 4
_FLOAT32_BYTES = 4


def select_winograd(
    graph: Graph, input_shapes: Mapping[str, Shape], memory_limit: int, trainable_names: Collection[str]
) -> Graph:
    """Applies Winograd convolution if it is faster on this processor and fits in `memory_limit` bytes."""
    if not prefers_float32():
        return graph
    rewritten = apply_winograd(graph, trainable_names=trainable_names, **input_shapes)
    layers = zip(symbol_to_dict(rewritten.symbol)["nodes"], infer_input_shapes(rewritten, **input_shapes))
    value_count = sum(
        prod(shape) for node, shapes in layers if node["op"] == "Convolution" for shape in shapes
    )
    if _MEMORY_FACTOR * _FLOAT32_BYTES * value_count > memory_limit:
        return graph
    # The kernels of frozen layers are transformed once, and not in each step.
    return fold_constants(rewritten, trainable_names) if trainable_names else rewritten
