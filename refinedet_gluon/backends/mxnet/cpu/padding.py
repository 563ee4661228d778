"""Padding convolutions to channel counts that the fast kernels accept.

MXNet falls back to a kernel several times slower for a first layer's 3 inputs or a head's 6, 12 or 63
outputs. Zero weights round those counts up inside the graph, so weights and results are unchanged.
"""

from functools import partial

from refinedet_gluon.graph.graph import Graph, Shape, infer_input_shapes, is_ungrouped
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput
from refinedet_gluon.runtime.framework import Symbol, mx

_OUTPUT_MULTIPLE = 16


def pad_channels(graph: Graph, data_shape: Shape, *, pad_inputs: bool = True) -> Graph:
    """`data_shape` is any valid input shape. `pad_inputs` also pads 3 input channels to 4."""
    rewriter = GraphRewriter(graph)

    def append_zeros(entry: NodeOutput, shape: Shape, axis: int) -> NodeOutput:
        return rewriter.apply(lambda array: mx.sym.concat(array, mx.sym.zeros(shape), dim=axis), entry)

    for node, shapes in zip(rewriter, infer_input_shapes(graph, data=data_shape)):
        if not is_ungrouped(node, "Convolution"):
            continue
        data, weight, *bias = node["inputs"]
        filter_count, channels, *kernel = shapes[1]
        if channels == 3 and pad_inputs:
            data, channels = rewriter.apply(_append_fourth_channel, data), 4
            weight = append_zeros(weight, (filter_count, 1, *kernel), axis=1)
        if padding := -filter_count % _OUTPUT_MULTIPLE:
            weight = append_zeros(weight, (padding, channels, *kernel), axis=0)
            bias = [append_zeros(entry, (padding,), axis=0) for entry in bias]
        padded = rewriter.add_node(node, data, weight, *bias, num_filter=filter_count + padding)
        if padding:
            rewriter.apply(partial(mx.sym.slice_axis, axis=1, begin=0, end=filter_count), padded)
    return rewriter.build_graph()


def _append_fourth_channel(images: Symbol) -> Symbol:
    images = images.expand_dims(axis=1)  # with four axes, oneDNN would concatenate them, four times as slowly
    return mx.sym.concat(images, images.slice_axis(axis=2, begin=0, end=1), dim=2).reshape((-3, -2))
