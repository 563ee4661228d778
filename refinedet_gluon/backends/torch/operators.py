"""MXNet's operators in PyTorch. Each function takes the operator's inputs, then its attributes by name.

As in MXNet, masks and indices are float32, and a full reduction has shape (1,). `device` and `training`
come from the translator, which also supplies MXNet's default for each attribute that a node omits.

An attribute that a function does not name must have its default, unless `IGNORED_ATTRIBUTES` lists it.
`CONSTRAINTS` limits the values of the others. The translator rejects everything else.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refinedet_gluon.backends.torch.selection import apply_box_nms, match_bipartite
from refinedet_gluon.graph.graph import Shape


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Shape,
    pad: Shape,
    dilate: Shape,
    num_group: int,
) -> Tensor:
    if (weight.shape, stride, pad) == ((num_group, 1, 1, 1), (1, 1), (0, 0)) and bias is None:
        return x * weight.reshape(1, -1, 1, 1)  # a scale per channel, which the compiler can fuse
    if x.is_cuda and x.dim() == 4:  # an earlier operator may have lost this memory format
        x, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    return getattr(F, f"conv{x.dim() - 2}d")(x, weight, bias, stride or 1, pad or 0, dilate or 1, num_group)


def _deconvolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Shape,
    pad: Shape,
    dilate: Shape,
    num_group: int,
    adj: Shape,
) -> Tensor:
    deconvolve = getattr(F, f"conv_transpose{x.dim() - 2}d")
    return deconvolve(x, weight, bias, stride or 1, pad or 0, adj or 0, num_group, dilate or 1)


def _normalize_batch(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float,
    momentum: float,
    fix_gamma: bool,
    use_global_stats: bool,
    training: bool,
) -> Tensor:
    gamma, uses_batch_statistics = (
        torch.ones_like(gamma) if fix_gamma else gamma,
        training and not use_global_stats,
    )
    return F.batch_norm(x, mean, variance, gamma, beta, uses_batch_statistics, 1 - momentum, eps)


def _pool(
    x: Tensor,
    *,
    pool_type: str,
    global_pool: bool,
    kernel: Shape,
    stride: Shape,
    pad: Shape,
    pooling_convention: str,
    count_include_pad: bool | None,
) -> Tensor:
    if global_pool:
        return (x.amax if pool_type == "max" else x.mean)(tuple(range(2, x.dim())), keepdim=True)
    options = {"count_include_pad": count_include_pad is not False} if pool_type == "avg" else {}
    pool = getattr(F, f"{pool_type}_pool{x.dim() - 2}d")
    return pool(x, kernel, stride or 1, pad or 0, ceil_mode=pooling_convention == "full", **options)


def _normalize_l2(x: Tensor, *, eps: float, mode: str) -> Tensor:
    axes = {"channel": [1], "instance": range(1, x.dim()), "spatial": range(2, x.dim())}[mode]
    return x * (x.square().sum(tuple(axes), keepdim=True) + eps).rsqrt()


def _reshape(x: Tensor, *, shape: Shape) -> Tensor:
    """Supports MXNet's codes: 0 keeps an axis, -2 keeps all the rest, -3 merges two, and -4 splits one."""
    remaining, codes = list(x.shape), iter(shape)
    sizes: list[int] = []
    for code in codes:
        axis_count = {-2: len(remaining), -3: 2}.get(code, 1)
        consumed, remaining = remaining[:axis_count], remaining[axis_count:]
        if code == -4:
            pair = (next(codes), next(codes))
            sizes += [consumed[0] // max(pair) if size == -1 else size for size in pair]
        else:
            sizes += [consumed[0] * consumed[1]] if code == -3 else consumed if code in (0, -2) else [code]
    return x.reshape(sizes)


def _index_axis(x: Tensor, axis: int, index: slice | Tensor) -> Tensor:
    return x[(slice(None),) * (axis % x.dim()) + (index,)]


def _slice_like(x: Tensor, like: Tensor, *, axes: Shape) -> Tensor:
    sizes = {axis % x.dim(): like.shape[axis % x.dim()] for axis in axes or range(x.dim())}
    return x[tuple(slice(sizes.get(axis)) for axis in range(x.dim()))]


def _broadcast_like(x: Tensor, like: Tensor, *, lhs_axes: Shape | None, rhs_axes: Shape | None) -> Tensor:
    pairs = zip(lhs_axes or range(x.dim()), rhs_axes or range(x.dim()), strict=True)
    sizes = {axis % x.dim(): like.shape[like_axis] for axis, like_axis in pairs}
    return x.expand([sizes.get(axis, -1) for axis in range(x.dim())])


def _top_k(x: Tensor, *, axis: int, k: int, ret_typ: str, is_ascend: bool) -> Tensor | tuple[Tensor, Tensor]:
    values, indices = x.topk(k if k > 0 else x.shape[axis], axis, largest=not is_ascend)
    indices = indices.float()
    return {"value": values, "indices": indices, "both": (values, indices)}[ret_typ]


def _pick(x: Tensor, indices: Tensor, *, axis: int, keepdims: bool) -> Tensor:
    picked = x.gather(axis, indices.long().clamp(0, x.shape[axis] - 1).reshape(x.narrow(axis, 0, 1).shape))
    return picked if keepdims or x.dim() == 1 else picked.squeeze(axis)


def _make_reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *, axis, keepdims: torch.atleast_1d(reduce(x, axis or tuple(range(x.dim())), keepdims))


def _make_binary(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda left, right: function(left, right).to(left.dtype)


def _make_scalar(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    # A float would turn int32 indices into float32, which is exact only up to 2^24.
    return lambda x, *, scalar: function(x, scalar if x.is_floating_point() else int(scalar)).to(x.dtype)


_ACTIVATIONS = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softrelu": F.softplus,
    "softsign": F.softsign,
}
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_SCALAR = {
    "plus": operator.add,
    "minus": operator.sub,
    "rminus": lambda x, scalar: scalar - x,
    "mul": operator.mul,
    "div": operator.truediv,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    # Layers
    "Convolution": _convolve,
    "Deconvolution": _deconvolve,
    "BatchNorm": _normalize_batch,
    "Pooling": _pool,
    "Activation": lambda x, *, act_type: _ACTIVATIONS[act_type](x),
    "L2Normalization": _normalize_l2,
    "softmax": lambda x, *, axis: x.softmax(axis),
    "log_softmax": lambda x, *, axis: x.log_softmax(axis),
    "smooth_l1": lambda x, *, scalar=1: F.smooth_l1_loss(
        x, torch.zeros_like(x), reduction="none", beta=scalar**-2
    ),
    # Elementwise
    **{
        f"{kind}_{name}": _make_binary(f)
        for kind in ("elemwise", "broadcast")
        for name, f in _ARITHMETIC.items()
    },
    **{f"_{name}_scalar": _make_scalar(function) for name, function in _SCALAR.items()},
    "broadcast_maximum": _make_binary(torch.maximum),
    "broadcast_minimum": _make_binary(torch.minimum),
    "broadcast_equal": _make_binary(operator.eq),
    "broadcast_greater_equal": _make_binary(operator.ge),
    "broadcast_lesser": _make_binary(operator.lt),
    "_not_equal": _make_binary(operator.ne),
    "relu": lambda x: x.relu(),
    "sigmoid": lambda x: x.sigmoid(),
    "abs": lambda x: x.abs(),
    "sqrt": lambda x: x.sqrt(),
    "exp": lambda x: x.exp(),
    "log": lambda x: x.log(),
    "floor": lambda x: x.floor(),
    "clip": lambda x, *, a_min, a_max: x.clamp(a_min, a_max),
    # A condition with one axis selects whole rows.
    "where": lambda condition, if_true, if_false: torch.where(
        condition[(..., *[None] * (if_true.dim() - condition.dim()))] != 0, if_true, if_false
    ),
    "BlockGrad": lambda x: x.detach(),
    **dict.fromkeys(("Cast", "amp_cast"), lambda x, *, dtype: x.to(getattr(torch, dtype))),
    # Shapes
    "Reshape": _reshape,
    "Flatten": lambda x: x.reshape(len(x), -1),
    "transpose": lambda x, *, axes: x.permute(axes or tuple(range(x.dim()))[::-1]),
    "expand_dims": lambda x, *, axis: x.unsqueeze(axis),
    "Concat": lambda *parts, dim: torch.cat(parts, dim),
    "SliceChannel": lambda x, *, axis, num_outputs: x.chunk(num_outputs, axis),
    "slice_axis": lambda x, *, axis, begin, end: _index_axis(x, axis, slice(begin, end)),
    "slice_like": _slice_like,
    "broadcast_like": _broadcast_like,
    "broadcast_to": lambda x, *, shape: x.expand([size or -1 for size in shape]),
    "repeat": lambda x, *, repeats, axis: x.repeat_interleave(repeats, axis),
    "tile": lambda x, *, reps: x.tile(reps),
    # New arrays
    "zeros_like": lambda x: torch.zeros_like(x),
    "ones_like": lambda x: torch.ones_like(x),
    "_zeros": lambda *, shape, device: torch.zeros(shape, device=device),
    "_ones": lambda *, shape, device: torch.ones(shape, device=device),
    "_arange": lambda *, start, stop, step, device: torch.arange(
        *((0, start) if stop is None else (start, stop)), step, dtype=torch.float32, device=device
    ),
    "_contrib_arange_like": lambda x, *, axis, start: torch.arange(
        start, start + x.shape[axis], dtype=x.dtype, device=x.device
    ),
    # Reductions, sorting and indexing
    "batch_dot": lambda x, y, *, transpose_a, transpose_b: (
        (x.mT if transpose_a else x) @ (y.mT if transpose_b else y)
    ),
    "sum": _make_reduction(torch.sum),
    "max": _make_reduction(torch.amax),
    "mean": _make_reduction(torch.mean),
    "argmax": lambda x, *, axis, keepdims: torch.atleast_1d(x.argmax(axis, keepdims).float()),
    "sort": lambda x, *, axis, is_ascend: x.sort(axis, descending=not is_ascend).values,
    "_np_cumsum": lambda x, *, axis: x.cumsum(axis),
    "topk": _top_k,
    "take": lambda x, indices, *, axis: _index_axis(x, axis, indices.long().clamp(0, x.shape[axis] - 1)),
    "pick": _pick,
    "_contrib_bipartite_matching": match_bipartite,
    "_contrib_box_nms": apply_box_nms,
}

# Attributes that the inputs already determine, or that only select a kernel.
IGNORED_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("Convolution", "Deconvolution"),
        ("kernel", "num_filter", "no_bias", "workspace", "cudnn_tune", "cudnn_off"),
    ),
    **dict.fromkeys(("BatchNorm", "Pooling"), ("cudnn_off",)),
    **{f"_{name}_scalar": ("is_int",) for name in _SCALAR},
    "Concat": ("num_args",),
    "batch_dot": ("forward_stype",),
}

# For each attribute, whether its value is supported. The predicates take all attributes by name.
_Constraints = dict[str, Callable[..., bool]]
_CHANNELS_FIRST: _Constraints = {"layout": lambda layout, **_: layout in (None, "NCW", "NCHW", "NCDHW")}
_EXPLICIT_AXIS: _Constraints = {"axis": lambda axis, **_: axis is not None}  # None flattens the input
CONSTRAINTS: dict[str, _Constraints] = {
    **dict.fromkeys(("Convolution", "Deconvolution"), _CHANNELS_FIRST),
    "Pooling": {
        **_CHANNELS_FIRST,
        "pool_type": lambda pool_type, **_: pool_type in ("max", "avg"),
        "pad": lambda kernel, pad, **_: all(2 * p <= k for k, p in zip(kernel, pad, strict=False)),
        # With a larger stride the last window can lie outside the input, and only PyTorch drops it.
        "pooling_convention": lambda pooling_convention, kernel, stride, pad, **_: (
            pooling_convention == "valid"
            or (
                pooling_convention == "full"
                and all(s + p <= k for k, s, p in zip(kernel, stride, pad or (0, 0, 0), strict=False))
            )
        ),
    },
    **dict.fromkeys(("argmax", "sort", "_np_cumsum", "pick"), _EXPLICIT_AXIS),
    "topk": {**_EXPLICIT_AXIS, "ret_typ": lambda ret_typ, **_: ret_typ != "mask"},
    "_contrib_arange_like": {**_EXPLICIT_AXIS, "start": lambda start, **_: start.is_integer()},
    "_contrib_box_nms": {"id_index": lambda id_index, **_: id_index == 0},
}
