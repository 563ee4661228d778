"""Feature maps stored as one row per pixel, in any order. Gathering whole rows is very cheap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refinedet_gluon.graph.graph import Shape
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput
from refinedet_gluon.runtime.framework import mx

PADDING_INDEX = -1  # the row index of zero padding, which is stored in the last row


class PixelRows(NamedTuple):
    entry: NodeOutput  # (row_count, channels); there may be rows that no pixel uses
    row_count: int
    channels: int
    indices: np.ndarray  # (B, H, W): the row index of each pixel
    ends_with_zeros: bool = False


def make_sequential_rows(entry: NodeOutput, channels: int, shape: Shape) -> PixelRows:
    """Describes an `entry` that holds the pixels of `shape` (B, H, W) in row-major order."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    return PixelRows(entry, indices.size, channels, indices)


def convert_to_rows(rewriter: GraphRewriter, feature_map: NodeOutput, shape: Shape) -> PixelRows:
    """Converts a feature map of `shape` (B, C, H, W)."""
    batch, channels, *size = shape
    entry = rewriter.apply(lambda x: x.transpose((0, 2, 3, 1)).reshape((-1, channels)), feature_map)
    return make_sequential_rows(entry, channels, (batch, *size))


def convert_to_nchw(rewriter: GraphRewriter, rows: PixelRows) -> NodeOutput:
    (pixels,) = gather_rows(rewriter, rows, [rows.indices])
    return rewriter.apply(lambda x: x.transpose((0, 3, 1, 2)), pixels)


def gather_rows(
    rewriter: GraphRewriter, rows: PixelRows, index_arrays: Sequence[np.ndarray]
) -> list[NodeOutput]:
    """Returns, for each array of row indices in `index_arrays`, those rows as (*its shape, C)."""
    entry, row_count = rows.entry, rows.row_count
    if not rows.ends_with_zeros and any(PADDING_INDEX in indices for indices in index_arrays):
        entry = rewriter.apply(lambda x: mx.sym.concat(x, mx.sym.zeros((1, rows.channels)), dim=0), entry)
        row_count += 1

    def take_rows(indices: np.ndarray) -> NodeOutput:
        if indices.size == rows.row_count and np.array_equal(indices.ravel(), np.arange(rows.row_count)):
            return rewriter.apply(lambda x: x.reshape((*indices.shape, rows.channels)), rows.entry)
        return rewriter.apply(
            mx.sym.take, entry, rewriter.add_constant((indices % row_count).astype(np.int32))
        )

    return list(map(take_rows, index_arrays))


def reorder_like(rewriter: GraphRewriter, rows: PixelRows, other: PixelRows) -> NodeOutput:
    """Returns the pixels of `rows` in the order of `other`, so that the two can be added."""
    if rows.row_count == other.row_count and np.array_equal(rows.indices, other.indices):
        return rows.entry
    indices = np.full(other.row_count, PADDING_INDEX)
    indices[other.indices] = rows.indices
    return gather_rows(rewriter, rows, [indices])[0]


def get_window_indices(rows: PixelRows, size: Shape, stride: Shape, pad: Sequence[Shape]) -> np.ndarray:
    """Returns the row indices (B, H', W', h, w) of each sliding window. `pad` has a pair each for H and W."""
    padded = np.pad(rows.indices, [(0, 0), *pad], constant_values=PADDING_INDEX)
    return np.lib.stride_tricks.sliding_window_view(padded, (1, *size))[:, :: stride[0], :: stride[1], 0]
