"""MXNet's operators that create, rearrange, rank and select elements, in ONNX. See `onnx_operators`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from refinedet_gluon.deploy.onnx_builder import FLOAT, INT64, OnnxBuilder, Value

_END = 2**31 - 1  # past the end of any axis

type Bounds = Sequence[int | None]


def _reshape(graph: OnnxBuilder, x: Value, *like: Value, **shape_attributes: object) -> Value:
    """Shape inference has already resolved the attributes, MXNet's special codes included."""
    return graph.reshape(x)


def _swap_axes(graph: OnnxBuilder, x: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    axes = list(range(len(x.shape)))
    axes[dim1], axes[dim2] = axes[dim2], axes[dim1]
    return graph.apply_exact("Transpose", x, perm=axes)


def _slice(
    graph: OnnxBuilder, x: Value, *, begin: Bounds, end: Bounds, step: Bounds = (), axes: Sequence[int] = ()
) -> Value:
    steps = [stride or 1 for stride in step or [1] * len(begin)]
    starts = [(0 if s > 0 else -1) if i is None else i for i, s in zip(begin, steps, strict=True)]
    ends = [(_END if s > 0 else -_END) if i is None else i for i, s in zip(end, steps, strict=True)]
    return graph.apply_indexed("Slice", x, starts, ends, axes or range(len(begin)), steps)


def _slice_axis(graph: OnnxBuilder, x: Value, *, axis: int, begin: int = 0, end: int | None = None) -> Value:
    return _slice(graph, x, begin=[begin], end=[end], axes=[axis])


def _reverse(graph: OnnxBuilder, x: Value, *, axis: int | Sequence[int]) -> Value:
    axes = np.ravel(axis).tolist()
    return _slice(
        graph, x, begin=[None] * len(axes), end=[None] * len(axes), step=[-1] * len(axes), axes=axes
    )


def _split(
    graph: OnnxBuilder, x: Value, *, axis: int = 1, squeeze_axis: bool = False, **_: object
) -> list[Value]:
    sizes = [1 if squeeze_axis else shape[axis] for shape in graph.output_shapes]
    if None in sizes:
        raise NotImplementedError("the batch axis")
    (data,) = graph.promote(x)
    parts = graph.add_node("Split", [data, graph.add_constant(sizes)], [data.dtype] * len(sizes), axis=axis)
    return [graph.reshape(part) for part in parts] if squeeze_axis else parts


def _stack(graph: OnnxBuilder, *parts: Value, axis: int = 0) -> Value:
    expanded = (graph.apply_indexed("Unsqueeze", part, [axis]) for part in parts)
    return graph.apply_exact("Concat", *expanded, axis=axis)


def _tile(graph: OnnxBuilder, x: Value, *, reps: int | Sequence[int]) -> Value:
    rank, counts = len(graph.output_shapes[0]), np.ravel(reps).tolist()
    padded = graph.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) if rank > len(x.shape) else x
    return graph.apply_indexed("Tile", padded, [1] * (rank - len(counts)) + counts)


def _repeat(graph: OnnxBuilder, x: Value, *, repeats: int, axis: int = -1) -> Value:
    new_axis = axis % len(x.shape) + 1
    counts = [repeats if index == new_axis else 1 for index in range(len(x.shape) + 1)]
    return graph.reshape(graph.apply_indexed("Tile", graph.apply_indexed("Unsqueeze", x, [new_axis]), counts))


def _broadcast(graph: OnnxBuilder, x: Value, **shape_attributes: object) -> Value:
    return graph.apply_indexed("Expand", x, [size or 1 for size in graph.output_shapes[0]])


def _broadcast_like(
    graph: OnnxBuilder, x: Value, like: Value, *, lhs_axes: Sequence[int] = (), rhs_axes: Sequence[int] = ()
) -> Value:
    all_axes = range(len(x.shape))
    sizes = [graph.add_constant([1]) for _ in all_axes]
    for axis, like_axis in zip(lhs_axes or all_axes, rhs_axes or all_axes, strict=True):
        sizes[axis] = graph.get_axis_size(like, like_axis)
    return graph.apply_indexed("Expand", x, graph.apply_exact("Concat", *sizes, axis=0))


def _fill_like(fill: float, graph: OnnxBuilder, x: Value) -> Value:
    _, scalar = graph.promote(x, fill)
    return graph.apply_indexed("Expand", scalar, graph.add_node("Shape", [x], [INT64])[0])


def _fill(graph: OnnxBuilder, *, value: float, shape: object, dtype: str = "float32") -> Value:
    return _broadcast(graph, graph.add_constant(value, INT64 if "int" in dtype else FLOAT))


def _arange(
    graph: OnnxBuilder,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: str = "float32",
) -> Value:
    first = 0 if stop is None and not infer_range else start  # a lone argument is the stop
    values = first + step * (np.arange(graph.output_shapes[0][0] or 0) // repeat)
    return graph.add_constant(values, FLOAT if (values % 1).any() else INT64)


def _arange_like(graph: OnnxBuilder, x: Value, *, axis: int, start: float = 0, step: float = 1) -> Value:
    count = graph.apply_indexed("Squeeze", graph.get_axis_size(x, axis), [0])
    indices = graph.apply_exact("Range", 0, count, 1)
    if (start, step) == (0, 1):
        return indices
    return graph.apply_exact("Add", graph.apply_exact("Mul", indices, step), start)


def _topk(
    graph: OnnxBuilder,
    x: Value,
    *,
    axis: int = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: str = "float32",
) -> list[Value]:
    (data,) = graph.promote(x)
    count = graph.add_constant([k]) if k > 0 else graph.get_axis_size(x, axis)
    values, indices = graph.add_node(
        "TopK", [data, count], [data.dtype, INT64], axis=axis, largest=int(not is_ascend)
    )
    return {"value": [values], "indices": [indices], "both": [values, indices]}[ret_typ]


def _find_extremum(
    operator: str, graph: OnnxBuilder, x: Value, *, axis: int, keepdims: bool = False
) -> Value:
    return graph.add_node(operator, [graph.cast(x, FLOAT)], [INT64], axis=axis, keepdims=int(keepdims))[0]


def _bound_indices(graph: OnnxBuilder, indices: Value, size: Value, mode: str) -> Value:
    """MXNet clips or wraps an index that is out of range, which is an error in ONNX."""
    indices = graph.cast(indices, INT64)
    if mode == "wrap":
        return graph.apply_exact("Mod", indices, size)
    return graph.apply_exact("Min", graph.apply_exact("Max", indices, 0), graph.apply_exact("Sub", size, 1))


def _take(graph: OnnxBuilder, x: Value, indices: Value, *, axis: int = 0, mode: str = "clip") -> Value:
    bounded = _bound_indices(graph, indices, graph.get_axis_size(x, axis), mode)
    return graph.apply_indexed("Gather", x, bounded, axis=axis)


def _pick(
    graph: OnnxBuilder,
    x: Value,
    indices: Value,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: str = "clip",
) -> Value:
    shape = list(x.shape)
    shape[axis] = 1
    bounded = _bound_indices(graph, graph.reshape(indices, tuple(shape)), graph.get_axis_size(x, axis), mode)
    return graph.reshape(graph.apply_indexed("GatherElements", x, bounded, axis=axis))


def _gather_nd(graph: OnnxBuilder, x: Value, indices: Value) -> Value:
    axes = [*range(1, len(indices.shape)), 0]
    return graph.apply_indexed("GatherND", x, graph.apply_exact("Transpose", indices, perm=axes))


def _one_hot(
    graph: OnnxBuilder, x: Value, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: str = ""
) -> Value:
    indices = graph.apply_indexed("Unsqueeze", graph.cast(x, INT64), [-1])
    return graph.select(
        graph.compare("Equal", indices, graph.add_constant(range(depth))), on_value, off_value
    )


def _where(graph: OnnxBuilder, condition: Value, if_true: Value, if_false: Value) -> Value:
    # A condition of one axis selects whole rows.
    if missing_axes := range(len(condition.shape), len(if_true.shape)):
        condition = graph.apply_indexed("Unsqueeze", condition, missing_axes)
    return graph.select(condition, if_true, if_false)


def _suppress_boxes(
    graph: OnnxBuilder,
    rows: Value,
    *,
    overlap_thresh: float,
    valid_thresh: float,
    topk: int,
    id_index: int,
    score_index: int,
    coord_start: int,
) -> Value:
    """Per-class NMS on rows (B, M, 6) of class, score and box.

    Suppressed rows become -1 and keep their index. `Postprocess` sorts the rows afterwards.
    """
    if (id_index, score_index, coord_start, topk, 6) != (0, 1, 2, *rows.shape[1:]):
        raise NotImplementedError("other columns or another topk than those of Postprocess")
    class_ids, scores, boxes = (
        _slice_axis(graph, rows, axis=2, begin=begin, end=end) for begin, end in ((0, 1), (1, 2), (2, 6))
    )
    # ONNX takes scores as (B, classes, M). Each row has a score only in its own class.
    class_ids = graph.cast(class_ids, INT64)
    class_count = graph.apply_exact("Add", graph.apply_exact("ReduceMax", class_ids, keepdims=0), 1)
    is_own_class = graph.compare("Equal", class_ids, graph.apply_exact("Range", 0, class_count, 1))
    class_scores = graph.apply_float("Transpose", graph.select(is_own_class, scores, -1), perm=(0, 2, 1))
    thresholds = (graph.add_constant([value], FLOAT) for value in (overlap_thresh, valid_thresh))
    inputs = [boxes, class_scores, graph.add_constant([topk]), *thresholds]
    (selected,) = graph.add_node("NonMaxSuppression", inputs, [INT64])
    indices = graph.apply_indexed("Gather", selected, [0, 2], axis=1)  # image and row, without the class
    updates = graph.apply_indexed("GatherND", rows, indices)
    return graph.add_node("ScatterND", [_fill_like(-1, graph, rows), indices, updates], [FLOAT])[0]


INDEXING: dict[str, Callable[..., Value | list[Value]]] = {
    **dict.fromkeys(("BlockGrad", "_copy"), lambda graph, x: x),
    **dict.fromkeys(("Reshape", "Flatten", "expand_dims", "squeeze", "reshape_like"), _reshape),
    "transpose": lambda graph, x, *, axes=(): graph.apply_exact("Transpose", x, perm=axes or None),
    "SwapAxis": _swap_axes,
    "slice": _slice,
    "slice_axis": _slice_axis,
    "slice_like": lambda graph, x, like, *, axes=(): _slice(
        graph, x, begin=[0] * len(x.shape), end=graph.output_shapes[0]
    ),
    "reverse": _reverse,
    **dict.fromkeys(("SliceChannel", "_split_v2"), _split),
    "Concat": lambda graph, *parts, dim=1: graph.apply_exact("Concat", *parts, axis=dim),
    "stack": _stack,
    "tile": _tile,
    "repeat": _repeat,
    **dict.fromkeys(("broadcast_to", "broadcast_axis"), _broadcast),
    "broadcast_like": _broadcast_like,
    "zeros_like": partial(_fill_like, 0),
    "ones_like": partial(_fill_like, 1),
    "_zeros": partial(_fill, value=0),
    "_ones": partial(_fill, value=1),
    "_full": _fill,
    "_arange": _arange,
    "_contrib_arange_like": _arange_like,
    "topk": _topk,
    "sort": partial(_topk, k=0, ret_typ="value", is_ascend=True),
    "argsort": partial(_topk, k=0, is_ascend=True),
    "argmax": partial(_find_extremum, "ArgMax"),
    "argmin": partial(_find_extremum, "ArgMin"),
    "take": _take,
    "pick": _pick,
    "gather_nd": _gather_nd,
    "one_hot": _one_hot,
    "where": _where,
    "_contrib_box_nms": _suppress_boxes,
}
