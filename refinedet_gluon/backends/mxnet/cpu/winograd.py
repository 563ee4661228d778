"""A 3x3 convolution with as few as a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each 6x6 tile and each kernel
is transformed to 36 points, where convolution is multiplication. The 36 products give 4x4 outputs.

Every step is a one-dimensional convolution with an odd number of filters. oneDNN has no blocked layout for
those, so it runs them as plain matrix products, without reordering the rows, twice as fast as MXNet's `dot`.
"""

from __future__ import annotations

import numpy as np

from refinedet_gluon.backends.mxnet.cpu.pixel_rows import (
    PADDING_INDEX,
    PixelRows,
    gather_rows,
    get_window_indices,
)
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput
from refinedet_gluon.runtime.framework import Symbol, mx

_POINTS = (0, 1, -1, 0.5, -2)  # and infinity. These have less rounding error than the paper's 2 and -2
# Below this many pixels, kernels take longer to fetch than to multiply, so smaller tiles are faster.
_SMALL_MAP_PIXELS = 256
_CHUNK_VALUES = 25_600  # in one plane of a chunk, so that the chunk stays in the cache
_MIN_CHUNK_TILES = 100  # as each chunk fetches every kernel


class WinogradTiles:
    """A feature map's transformed tiles, which any number of convolutions can then read."""

    def __init__(self, rewriter: GraphRewriter, rows: PixelRows, *, training: bool) -> None:
        self._rewriter, self._channels, self._training = rewriter, rows.channels, training
        tile_size = self._tile_size = 2 if rows.indices.size < _SMALL_MAP_PIXELS else 4
        height, width = rows.indices.shape[1:]
        windows = get_window_indices(
            rows, (tile_size + 2,) * 2, (tile_size,) * 2, [(1, 1 + -n % tile_size) for n in (height, width)]
        )
        tiles = np.arange(np.prod(windows.shape[:3])).reshape(windows.shape[:3])
        # In training, each chunk's gradient would be as large as the whole feature map.
        chunk_count = (
            1 if training else max(1, tiles.size // max(_MIN_CHUNK_TILES, _CHUNK_VALUES // rows.channels))
        )
        tile_count = self._tile_count = -(-tiles.size // chunk_count) | 1  # in each chunk; odd
        row_indices = np.full((chunk_count * tile_count, (tile_size + 2) ** 2), PADDING_INDEX)
        row_indices[: tiles.size] = windows.reshape(tiles.size, -1)

        # One more plane, all ones, carries the bias.
        input_transform = _expand_to_2d(np.linalg.inv(_build_vandermonde(tile_size, tile_size + 2)).T)[:, :-1]
        patches = gather_rows(rewriter, rows, [chunk.T for chunk in np.split(row_indices, chunk_count)])
        self._chunks = [self._apply_transform(input_transform, chunk, last_bias=1) for chunk in patches]

        y, x = np.ogrid[:height, :width]
        chunk, tile = np.divmod(tiles[:, y // tile_size, x // tile_size], tile_count)
        self._output_indices = (
            chunk * (tile_size**2 + 1) + y % tile_size * tile_size + x % tile_size
        ) * tile_count + tile

    def convolve(self, filter_count: int, weight: NodeOutput, *bias: NodeOutput) -> PixelRows:
        rewriter, tile_count, channels = self._rewriter, self._tile_count, self._channels
        kernel_transform = _expand_to_2d(_build_vandermonde(self._tile_size, 3))
        output_transform = _expand_to_2d(_build_vandermonde(self._tile_size, self._tile_size).T)
        # Every pixel gets the bias. The last plane stays zero.
        kernel_transform[-1, -1] = output_transform[:-1, -1] = 1
        plane_count = len(kernel_transform)
        # Rows of a multiple of 2 kB map to the same cache sets, which costs a third of the speed.
        padding = 0 if filter_count % 512 else 8

        def stack_taps(weight: Symbol, bias: Symbol | None = None) -> Symbol:
            """Returns (10 C, filter_count): nine taps, and a tenth that holds the bias."""
            bias = mx.sym.zeros((1, filter_count)) if bias is None else bias.reshape((1, -1))
            taps = weight.transpose((2, 3, 1, 0)).reshape((-1, filter_count))
            stacked = mx.sym.concat(taps, bias, mx.sym.zeros((channels - 1, filter_count)), dim=0)
            return (
                mx.sym.concat(stacked, mx.sym.zeros((10 * channels, padding)), dim=1) if padding else stacked
            )

        def multiply(kernels: Symbol, tiles: Symbol) -> Symbol:
            # One group for each point. The tiles act as its filters, which keeps channels contiguous.
            options = {"kernel": (1,), "num_group": plane_count, "num_filter": plane_count * tile_count}
            return mx.sym.Convolution(kernels, tiles.reshape((-1, channels, 1)), no_bias=True, **options)

        def concatenate_chunks(*chunks: Symbol) -> Symbol:
            output = (mx.sym.concat(*chunks, dim=1) if chunks[1:] else chunks[0]).reshape(
                (-1, filter_count + padding)
            )
            return output.slice_axis(axis=1, begin=0, end=filter_count) if padding else output

        kernels = self._apply_transform(kernel_transform, rewriter.apply(stack_taps, weight, *bias))
        kernels = rewriter.apply(lambda x: x.reshape((1, plane_count * channels, -1)), kernels)
        chunks = [
            self._apply_transform(output_transform, rewriter.apply(multiply, kernels, chunk))
            for chunk in self._chunks
        ]
        row_count = len(chunks) * len(output_transform) * tile_count
        return PixelRows(
            rewriter.apply(concatenate_chunks, *chunks),
            row_count,
            filter_count,
            self._output_indices,
            ends_with_zeros=True,
        )

    def _apply_transform(self, matrix: np.ndarray, planes: NodeOutput, last_bias: float = 0) -> NodeOutput:
        """Multiplies N `planes` by `matrix` (M, N). Returns (1, M, plane size)."""
        weights = [matrix[..., None]]
        if last_bias or self._training:  # without a bias, MXNet may compute the gradient of the matrix too
            weights.append(np.eye(len(matrix), dtype=np.float32)[-1] * last_bias)
        options = {"kernel": (1,), "num_filter": len(matrix), "no_bias": len(weights) == 1}
        return self._rewriter.apply(
            lambda x, *weights: mx.sym.Convolution(x.reshape((1, matrix.shape[1], -1)), *weights, **options),
            planes,
            *map(self._rewriter.add_constant, weights),
        )


def _build_vandermonde(tile_size: int, terms: int) -> np.ndarray:
    """Returns the matrix (tile_size + 2, terms) that evaluates a polynomial at the points."""
    return np.vstack([np.vander(_POINTS[: tile_size + 1], terms, increasing=True), np.eye(terms)[-1]])


def _expand_to_2d(matrix: np.ndarray) -> np.ndarray:
    """Returns the two-dimensional form of a transform, padded with a row and a column of zeros."""
    return np.pad(np.kron(matrix, matrix), (0, 1)).astype(np.float32)
