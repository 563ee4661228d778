"""Running a network on pixel rows, from its first Winograd convolution up to the first unsupported layer."""

from collections.abc import Collection
from functools import reduce
from math import prod

import numpy as np

from refinedet_gluon.backends.mxnet.cpu.pixel_rows import (
    PADDING_INDEX,
    PixelRows,
    convert_to_nchw,
    convert_to_rows,
    gather_rows,
    get_window_indices,
    make_sequential_rows,
    reorder_like,
)
from refinedet_gluon.backends.mxnet.cpu.upsampling import is_2x_deconvolution
from refinedet_gluon.backends.mxnet.cpu.winograd import WinogradTiles
from refinedet_gluon.graph.graph import (
    Graph,
    Node,
    Shape,
    find_dependent_nodes,
    infer_input_shapes,
    is_relu,
    is_ungrouped,
    parse_attributes,
)
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput
from refinedet_gluon.runtime.framework import Symbol, mx

# Below these sizes, the transforms cost more than they save.
_MIN_CHANNELS = 64
_MIN_PIXELS = 64
_MIN_TRAINING_PIXELS = 300  # since each step transforms the kernels again


def apply_winograd(graph: Graph, *, trainable_names: Collection[str] = (), **inputs: Shape) -> Graph:
    """Returns an equivalent graph that is valid only for the input shapes `inputs`.

    Layers that depend on none of `trainable_names` have no backward pass, so they take the inference form.
    """
    rewriter = GraphRewriter(graph)
    row_rewriter = _RowRewriter(rewriter)
    has_gradient = find_dependent_nodes(graph, trainable_names)
    for node, shapes, training in zip(rewriter, infer_input_shapes(graph, **inputs), has_gradient):
        row_rewriter.replace_node(node, shapes, training)
    return rewriter.build_graph().prune_arrays()


class _RowRewriter:
    """Each rewritten layer ends with a conversion to NCHW, which is pruned unless another layer reads it."""

    def __init__(self, rewriter: GraphRewriter) -> None:
        self._rewriter = rewriter
        self._rows: dict[tuple[int, ...], PixelRows] = {}  # by the entry of the same feature map as NCHW
        self._tiles: dict[int, WinogradTiles] = {}

    def replace_node(self, node: Node, shapes: list[Shape], training: bool) -> None:
        rewriter, inputs = self._rewriter, node["inputs"]
        rows, *others = [self._rows.get(tuple(entry)) for entry in inputs] or [None]
        if _is_winograd_candidate(node, shapes, _MIN_TRAINING_PIXELS if training else _MIN_PIXELS):
            output = self._get_tiles(inputs[0], shapes[0], training).convolve(shapes[1][0], *inputs[1:])
        elif node["op"] == "elemwise_add" and (rows or others[0]):
            first, second = map(self._get_rows, inputs, shapes)
            output = first._replace(
                entry=rewriter.add_node(node, first.entry, reorder_like(rewriter, second, first))
            )
        elif rows is None:
            return
        elif is_relu(node):
            output = rows._replace(entry=rewriter.add_node(node, rows.entry))
        elif is_ungrouped(node, "Convolution"):
            output = self._convolve(node, rows)
        elif is_2x_deconvolution(node):
            output = self._upsample(node, rows)
        elif _is_2x_max_pooling(node):
            output = self._pool(node, rows)
        elif node["op"] == "transpose" and node["attrs"].get("axes") == "(0, 2, 3, 1)":  # as after a head
            gather_rows(rewriter, rows, [rows.indices])
            return
        else:
            return
        self._rows[tuple(convert_to_nchw(rewriter, output))] = output

    def _get_rows(self, feature_map: NodeOutput, shape: Shape) -> PixelRows:
        if tuple(feature_map) not in self._rows:
            self._rows[tuple(feature_map)] = convert_to_rows(self._rewriter, feature_map, shape)
        return self._rows[tuple(feature_map)]

    def _get_tiles(self, feature_map: NodeOutput, shape: Shape, training: bool) -> WinogradTiles:
        rows = self._get_rows(feature_map, shape)
        if rows.entry[0] not in self._tiles:
            self._tiles[rows.entry[0]] = WinogradTiles(self._rewriter, rows, training=training)
        return self._tiles[rows.entry[0]]

    def _convolve(self, node: Node, rows: PixelRows) -> PixelRows:
        kernel, stride, dilation, pad = _get_geometry(node)
        receptive_field = tuple((taps - 1) * step + 1 for taps, step in zip(kernel, dilation))
        windows = get_window_indices(rows, receptive_field, stride, [(size, size) for size in pad])
        windows = windows[..., :: dilation[0], :: dilation[1]]
        filter_count = int(node["attrs"]["num_filter"])

        def multiply(patches: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
            weight = weight.transpose((0, 2, 3, 1)).reshape((0, -1))
            return mx.sym.FullyConnected(patches, weight, *bias, no_bias=not bias, num_hidden=filter_count)

        (patches,) = gather_rows(self._rewriter, rows, [windows.reshape(-1, prod(kernel))])
        return make_sequential_rows(
            self._rewriter.apply(multiply, patches, *node["inputs"][1:]),
            filter_count,
            windows.shape[:3],
        )

    def _upsample(self, node: Node, rows: PixelRows) -> PixelRows:
        filter_count, (batch, height, width) = int(node["attrs"]["num_filter"]), rows.indices.shape

        def multiply(pixels: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
            weight = weight.transpose((2, 3, 1, 0)).reshape((4 * filter_count, -1))
            bias = tuple(mx.sym.concat(*[x] * 4, dim=0) for x in bias)
            blocks = mx.sym.FullyConnected(
                pixels, weight, *bias, no_bias=not bias, num_hidden=4 * filter_count
            )
            return blocks.reshape((-1, filter_count))

        (pixels,) = gather_rows(self._rewriter, rows, [rows.indices.ravel()])
        entry = self._rewriter.apply(multiply, pixels, *node["inputs"][1:])
        output = make_sequential_rows(entry, filter_count, (batch, height, width, 2, 2))
        return output._replace(indices=output.indices.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width))

    def _pool(self, node: Node, rows: PixelRows) -> PixelRows:
        ceil_mode = node["attrs"].get("pooling_convention") == "full"
        windows = get_window_indices(rows, (2, 2), (2, 2), [(0, int(ceil_mode))] * 2)
        windows = np.where(windows == PADDING_INDEX, windows[..., :1, :1], windows)  # 0 could be the maximum
        corners = gather_rows(self._rewriter, rows, list(windows.reshape(-1, 4).T))
        maximum = self._rewriter.apply(lambda *corners: reduce(mx.sym.maximum, corners), *corners)
        return make_sequential_rows(maximum, rows.channels, windows.shape[:3])


def _is_2x_max_pooling(node: Node) -> bool:
    is_max = node["op"] == "Pooling" and node["attrs"].get("pool_type") == "max"
    is_local = is_max and node["attrs"].get("global_pool", "False") == "False"
    return is_local and _get_geometry(node) == [(2, 2), (2, 2), (1, 1), (0, 0)]


def _get_geometry(node: Node) -> list[Shape]:
    """Returns the kernel size, stride, dilation and padding."""
    attributes, defaults = parse_attributes(node), {"kernel": 1, "stride": 1, "dilate": 1, "pad": 0}
    return [tuple(np.ravel(attributes.get(name, ()))) or (n, n) for name, n in defaults.items()]


def _is_winograd_candidate(node: Node, shapes: list[Shape], min_pixels: int) -> bool:
    if not is_ungrouped(node, "Convolution") or _get_geometry(node) != [(3, 3), (1, 1), (1, 1), (1, 1)]:
        return False
    batch, channels, height, width = shapes[0]
    return channels >= _MIN_CHANNELS and batch * height * width >= min_pixels
