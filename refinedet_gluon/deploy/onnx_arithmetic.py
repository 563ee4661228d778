"""MXNet's elementwise operators, reductions and matrix products in ONNX. See `onnx_operators`."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial

from refinedet_gluon.deploy.onnx_builder import FLOAT, INT64, AffineIndex, OnnxBuilder, Operand, Value

_UNARY = {
    **{name: name.title() for name in ("abs", "ceil", "cos", "erf", "exp", "log", "reciprocal", "relu")},
    **{name: name.title() for name in ("sigmoid", "sign", "sin", "softsign", "sqrt", "tan", "tanh")},
    **{"arccos": "Acos", "arcsin": "Asin", "arctan": "Atan", "negative": "Neg"},
}
_BINARY = {
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "mod": "Mod", "power": "Pow"},
    **{"maximum": "Max", "minimum": "Min", "equal": "Equal", "not_equal": "NotEqual"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual", "lesser": "Less"},
    **{"lesser_equal": "LessOrEqual", "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"},
}
_SCALAR_NAMES = {"add": "plus", "sub": "minus"}


def _apply_binary(operator: str, graph: OnnxBuilder, left: Operand, right: Operand) -> Value:
    match operator:
        case "Add" | "Sub" | "Mul" | "Max" | "Min":
            return graph.apply_exact(operator, left, right)
        case "Div" | "Pow":
            return graph.apply_float(operator, left, right)
        case "Mod":
            left, right = graph.promote(left, right)
            if left.dtype == INT64:
                return graph.apply_exact("Mod", left, right)
            # ONNX's float remainder has the sign of the dividend, and MXNet's that of the divisor.
            quotient = graph.apply_float("Floor", graph.apply_float("Div", left, right))
            return graph.apply_float("Sub", left, graph.apply_float("Mul", quotient, right))
        case "And" | "Or" | "Xor":
            return graph.apply_logical(operator, *graph.promote(left, right))
        case "NotEqual":
            return graph.apply_logical("Not", graph.compare("Equal", left, right))
    return graph.compare(operator, left, right)


def _apply_scalar(operator: str, graph: OnnxBuilder, x: Value, *, scalar: float) -> Value:
    result = _apply_binary(operator, graph, x, float(scalar))
    affine = AffineIndex(x, Fraction(1), Fraction(0)) if x.dtype == INT64 else x.affine
    if affine is None or result.dtype != FLOAT or operator not in ("Add", "Sub", "Mul", "Div"):
        return result
    base, scale, offset = affine
    constant = Fraction(scalar).limit_denominator()
    if operator in ("Add", "Sub"):
        offset += constant if operator == "Add" else -constant
    else:
        factor = constant if operator == "Mul" else 1 / constant
        scale, offset = scale * factor, offset * factor
    return replace(result, affine=AffineIndex(base, scale, offset))


def _apply_reversed_scalar(operator: str, graph: OnnxBuilder, x: Value, *, scalar: float) -> Value:
    return _apply_binary(operator, graph, float(scalar), x)


def _convert_floor(graph: OnnxBuilder, x: Value) -> Value:
    """MXNet has no integer division, so graphs divide indices with `floor((index + 0.5) / count)`."""
    if x.affine is None:
        return x if x.dtype == INT64 else graph.apply_float("Floor", x)
    base, scale, offset = x.affine
    denominator = math.lcm(scale.denominator, offset.denominator)
    scaled = graph.apply_exact("Mul", base, int(scale * denominator))
    numerator = graph.apply_exact("Add", scaled, int(offset * denominator))
    # Integer `Div` rounds toward zero, so the remainder is subtracted first.
    multiple = graph.apply_exact("Sub", numerator, graph.apply_exact("Mod", numerator, denominator))
    return graph.apply_exact("Div", multiple, denominator)


def _convert_cast(graph: OnnxBuilder, x: Value, *, dtype: str) -> Value:
    return {"float32": x, **dict.fromkeys(("int32", "int64"), graph.cast(x, INT64))}[dtype]


def _reduce(
    operator: str,
    graph: OnnxBuilder,
    x: Value,
    *,
    axis: int | tuple[int, ...] = (),
    keepdims: bool = False,
    exclude: bool = False,
) -> Value:
    rank = len(x.shape)
    given_axes = {index % rank for index in ((axis,) if isinstance(axis, int) else axis)}
    axes = [index for index in range(rank) if not given_axes or (index in given_axes) != exclude]
    if operator == "ReduceSum":  # the only reduction whose axes are an input at opset 13
        reduced = graph.apply_indexed(operator, x, axes)
    else:
        apply = graph.apply_exact if operator in ("ReduceMax", "ReduceMin") else graph.apply_float
        reduced = apply(operator, x, axes=axes)
    return reduced if keepdims else graph.reshape(reduced)


def _multiply_matrices(
    graph: OnnxBuilder,
    left: Value,
    right: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
) -> Value:
    def transpose_matrix(x: Value) -> Value:
        *leading, rows, columns = range(len(x.shape))
        return graph.apply_float("Transpose", x, perm=[*leading, columns, rows])

    product = graph.apply_float(
        "MatMul",
        transpose_matrix(left) if transpose_a else left,
        transpose_matrix(right) if transpose_b else right,
    )
    return product if alpha == 1 else graph.apply_float("Mul", product, alpha)


def _convert_dot(
    graph: OnnxBuilder, left: Value, right: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    if len(right.shape) != 2 or (transpose_a and len(left.shape) != 2):
        raise NotImplementedError(f"shapes {left.shape} and {right.shape}")
    return _multiply_matrices(graph, left, right, transpose_a=transpose_a, transpose_b=transpose_b)


def _apply_unary(operator: str, graph: OnnxBuilder, x: Value) -> Value:
    return graph.apply_float(operator, x)


ARITHMETIC: dict[str, Callable[..., Value]] = {
    **{name: partial(_apply_unary, operator) for name, operator in _UNARY.items()},
    **{
        f"{prefix}_{name}": partial(_apply_binary, operator)
        for prefix in ("broadcast", "elemwise", "")
        for name, operator in _BINARY.items()
    },
    **{
        f"_{prefix}{_SCALAR_NAMES.get(name, name)}_scalar": partial(apply, operator)
        for prefix, apply in (("", _apply_scalar), ("r", _apply_reversed_scalar))
        for name, operator in _BINARY.items()
    },
    "floor": _convert_floor,
    "Cast": _convert_cast,
    "clip": lambda graph, x, *, a_min, a_max: graph.apply_exact("Clip", x, float(a_min), float(a_max)),
    "square": lambda graph, x: graph.apply_exact("Mul", x, x),
    "rsqrt": lambda graph, x: graph.apply_float("Reciprocal", graph.apply_float("Sqrt", x)),
    "log2": lambda graph, x: graph.apply_float("Div", graph.apply_float("Log", x), math.log(2)),
    "logical_not": lambda graph, x: graph.apply_logical("Not", x),
    "add_n": lambda graph, *terms: graph.apply_float("Sum", *terms),
    "_contrib_div_sqrt_dim": lambda graph, x: graph.apply_float("Div", x, math.sqrt(x.shape[-1])),
    **{name: partial(_reduce, f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min", "prod")},
    "norm": lambda graph, x, *, ord=2, axis=(), keepdims=False: _reduce(
        f"ReduceL{ord}", graph, x, axis=axis, keepdims=keepdims
    ),
    "dot": _convert_dot,
    "batch_dot": _multiply_matrices,
    "_linalg_gemm2": _multiply_matrices,
}
