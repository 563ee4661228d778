"""Per-image indexing that works for any batch size."""

from __future__ import annotations

from itertools import accumulate
from typing import Callable

from refinedet_gluon.runtime.framework import OperatorModule, Tensor


def take_rows(F: OperatorModule, rows: Tensor, indices: Tensor) -> Tensor:
    """Gathers `rows[b, indices[b, n]]`: (B, M, ...) and (B, N) give (B, N, ...)."""
    row_count = F.slice_axis(F.contrib.arange_like(rows, axis=1, start=1), axis=0, begin=-1, end=None)
    return make_row_gatherer(F, indices, F.cast(row_count, dtype="int32"))(rows)


def make_row_gatherer(
    F: OperatorModule, indices: Tensor, row_count: Tensor | int
) -> Callable[[Tensor], Tensor]:
    """Returns a `take_rows` with fewer operators, for arrays that have `row_count` rows per image.

    `gather_nd` would be shorter, but on a GPU it waits for the host to check its indices.
    """
    image_index = F.cast(F.reshape(F.contrib.arange_like(indices, axis=0), shape=(-1, 1)), dtype="int32")
    row_offset = (
        image_index * row_count if isinstance(row_count, int) else F.broadcast_mul(image_index, row_count)
    )
    flat_indices = F.broadcast_add(row_offset, F.cast(indices, dtype="int32"))
    return lambda rows: F.take(F.reshape(rows, shape=(-3, -2)), flat_indices)


def split_columns(F: OperatorModule, rows: Tensor, *widths: int) -> list[Tensor]:
    """Splits (B, N, C) into parts of the given `widths`, three times as fast as `split`."""
    ends = list(accumulate(widths))
    return [F.slice_axis(rows, axis=2, begin=begin, end=end) for begin, end in zip([0, *ends], ends)]


def fill_unless(F: OperatorModule, condition: Tensor, values: Tensor, fill: float) -> Tensor:
    """Returns `values` where `condition` (same shape) holds, else `fill`. Unlike a product, it drops NaN."""
    return F.where(condition, values, F.zeros_like(values) + fill)


def mask_rows(F: OperatorModule, rows: Tensor, keep_mask: Tensor) -> Tensor:
    """Zeroes the `rows` (B, N, C) whose `keep_mask` (B, N) is 0."""
    return fill_unless(F, F.broadcast_like(F.expand_dims(keep_mask, axis=2), rows), rows, 0)
