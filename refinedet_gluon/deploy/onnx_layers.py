"""MXNet's neural network layers in ONNX. `onnx_operators` describes the calling convention."""

import math
from collections.abc import Callable

from refinedet_gluon.deploy.onnx_builder import FLOAT, OnnxBuilder, Value

type Sizes = tuple[int, ...]

_ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softrelu": "Softplus",
    "softsign": "Softsign",
}


def _convert_convolution(
    graph: OnnxBuilder,
    *inputs: Value,
    kernel: Sizes,
    stride: Sizes = (),
    pad: Sizes = (),
    dilate: Sizes = (),
    num_group: int = 1,
    adj: Sizes = (),
    operator: str = "Conv",
) -> Value:
    return graph.apply_float(
        operator,
        *inputs,
        kernel_shape=kernel,
        strides=stride or None,
        pads=pad * 2 or None,
        dilations=dilate or None,
        group=num_group,
        output_padding=adj or None,
    )


def _convert_fully_connected(
    graph: OnnxBuilder, x: Value, weight: Value, bias: Value | None = None, *, flatten: bool = True
) -> Value:
    rows = graph.apply_float("Flatten", x) if flatten else x
    product = graph.apply_float("MatMul", rows, graph.apply_float("Transpose", weight))
    return graph.apply_float("Add", product, bias) if bias else product


def _convert_pooling(
    graph: OnnxBuilder,
    x: Value,
    *,
    pool_type: str = "max",
    global_pool: bool = False,
    kernel: Sizes = (),
    stride: Sizes = (),
    pad: Sizes = (),
    pooling_convention: str = "valid",
    count_include_pad: bool = True,
    p_value: int | None = None,
) -> Value:
    operator = {"max": "MaxPool", "avg": "AveragePool", "lp": "LpPool"}[pool_type]
    if global_pool:
        return graph.apply_float(f"Global{operator}", x, p=p_value)
    return graph.apply_float(
        operator,
        x,
        kernel_shape=kernel,
        strides=stride or None,
        pads=pad * 2 or None,
        ceil_mode={"valid": None, "full": 1}[pooling_convention],
        count_include_pad=int(count_include_pad) if pool_type == "avg" else None,
        p=p_value,
    )


def _convert_adaptive_pooling(graph: OnnxBuilder, x: Value, *, output_size: object = None) -> Value:
    ratios = [
        divmod(size or 0, output_side or 1)
        for size, output_side in zip(x.shape[2:], graph.output_shapes[0][2:], strict=True)
    ]
    if any(remainder for _, remainder in ratios):
        raise NotImplementedError(f"output_size={output_size}, which does not divide {x.shape[2:]}")
    kernel = [quotient for quotient, _ in ratios]
    return graph.apply_float("AveragePool", x, kernel_shape=kernel, strides=kernel)


def _convert_batch_norm(
    graph: OnnxBuilder,
    x: Value,
    gamma: Value,
    *statistics: Value,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Value:
    if axis != 1:
        raise NotImplementedError(f"axis={axis}")
    scale = graph.add_constant([1] * (gamma.shape[0] or 0), FLOAT) if fix_gamma else gamma
    return graph.apply_float("BatchNormalization", x, scale, *statistics, epsilon=float(eps))


def _divide_by_norm(graph: OnnxBuilder, x: Value, reduction: str, axes: list[int], eps: float) -> Value:
    squares = graph.apply_float("Mul", x, x)
    total = (
        graph.apply_indexed("ReduceSum", squares, axes)
        if reduction == "sum"
        else graph.apply_float("ReduceMean", squares, axes=axes)
    )
    return graph.apply_float("Div", x, graph.apply_float("Sqrt", graph.apply_float("Add", total, eps)))


def _convert_l2_norm(graph: OnnxBuilder, x: Value, *, mode: str = "instance", eps: float = 1e-10) -> Value:
    axes = list(range(1, len(x.shape)))
    return _divide_by_norm(
        graph, x, "sum", {"instance": axes, "channel": [1], "spatial": axes[1:]}[mode], eps
    )


def _convert_layer_norm(
    graph: OnnxBuilder, x: Value, gamma: Value, beta: Value, *, axis: int = -1, eps: float = 1e-5
) -> Value:
    centered = graph.apply_float("Sub", x, graph.apply_float("ReduceMean", x, axes=[axis]))
    shape = (None, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))
    normalized = _divide_by_norm(graph, centered, "mean", [axis], eps)
    scaled = graph.apply_float("Mul", normalized, graph.reshape(gamma, shape))
    return graph.apply_float("Add", scaled, graph.reshape(beta, shape))


def _convert_leaky_relu(
    graph: OnnxBuilder, x: Value, gamma: Value | None = None, *, act_type: str = "leaky", slope: float = 0.25
) -> Value:
    match act_type:
        case "leaky" | "elu":
            return graph.apply_float("LeakyRelu" if act_type == "leaky" else "Elu", x, alpha=float(slope))
        case "selu":
            return graph.apply_float("Selu", x)
        case "prelu" if gamma:
            return graph.apply_float("PRelu", x, graph.reshape(gamma, (None, *[1] * (len(x.shape) - 2))))
        case "gelu":
            erf = graph.apply_float("Erf", graph.apply_float("Div", x, math.sqrt(2)))
            return graph.apply_float(
                "Mul", graph.apply_float("Mul", x, 0.5), graph.apply_float("Add", erf, 1)
            )
    raise NotImplementedError(f"act_type={act_type}")


def _convert_padding(
    graph: OnnxBuilder, x: Value, *, mode: str, pad_width: Sizes, constant_value: float = 0
) -> Value:
    pads, fill = graph.add_constant(pad_width[::2] + pad_width[1::2]), graph.cast(constant_value, FLOAT)
    return graph.add_node("Pad", [graph.cast(x, FLOAT), pads, fill], [FLOAT], mode=mode)[0]


def _resize(graph: OnnxBuilder, x: Value, **attributes: str) -> Value:
    """Resizes `x` (B, C, H, W) to the shape of the operator's output."""
    sizes = [graph.get_axis_size(x, 0), graph.add_constant(graph.output_shapes[0][1:])]
    inputs = [graph.cast(x, FLOAT), None, None, graph.apply_exact("Concat", *sizes, axis=0)]
    return graph.add_node("Resize", inputs, [FLOAT], **attributes)[0]


def _convert_upsampling(graph: OnnxBuilder, x: Value, *, scale: int, sample_type: str) -> Value:
    if sample_type != "nearest":
        raise NotImplementedError(f"sample_type={sample_type}")
    return _resize(graph, x, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _convert_bilinear_resize(
    graph: OnnxBuilder, x: Value, like: Value | None = None, *, align_corners: bool = True, **size: object
) -> Value:
    coordinates = "align_corners" if align_corners else "half_pixel"
    return _resize(graph, x, mode="linear", coordinate_transformation_mode=coordinates)


def _make_softmax(operator: str) -> Callable[..., Value]:
    return lambda graph, x, *, axis=-1, temperature=1: graph.apply_float(
        operator, x if temperature == 1 else graph.apply_float("Div", x, temperature), axis=axis
    )


LAYERS: dict[str, Callable[..., Value]] = {
    "Convolution": _convert_convolution,
    "Deconvolution": lambda *inputs, **attributes: _convert_convolution(
        *inputs, **attributes, operator="ConvTranspose"
    ),
    "FullyConnected": _convert_fully_connected,
    "Pooling": _convert_pooling,
    "_contrib_AdaptiveAvgPooling2D": _convert_adaptive_pooling,
    "BatchNorm": _convert_batch_norm,
    "InstanceNorm": lambda graph, *inputs, eps=1e-3: graph.apply_float(
        "InstanceNormalization", *inputs, epsilon=float(eps)
    ),
    "LayerNorm": _convert_layer_norm,
    "L2Normalization": _convert_l2_norm,
    "LRN": lambda graph, x, *, nsize, alpha=1e-4, beta=0.75, knorm=2: graph.apply_float(
        "LRN", x, size=nsize, alpha=float(alpha), beta=float(beta), bias=float(knorm)
    ),
    "Activation": lambda graph, x, *, act_type: graph.apply_float(_ACTIVATIONS[act_type], x),
    "LeakyReLU": _convert_leaky_relu,
    "hard_sigmoid": lambda graph, x, *, alpha=0.2, beta=0.5: graph.apply_float(
        "HardSigmoid", x, alpha=float(alpha), beta=float(beta)
    ),
    "softmax": _make_softmax("Softmax"),
    "log_softmax": _make_softmax("LogSoftmax"),
    "Dropout": lambda graph, x, *, p=0.5, axes=(): x,
    "Pad": _convert_padding,
    "UpSampling": _convert_upsampling,
    "_contrib_BilinearResize2D": _convert_bilinear_resize,
    "depth_to_space": lambda graph, x, *, block_size: graph.apply_float(
        "DepthToSpace", x, blocksize=block_size
    ),
    "space_to_depth": lambda graph, x, *, block_size: graph.apply_float(
        "SpaceToDepth", x, blocksize=block_size
    ),
}
