"""Each ONNX translation, run by ONNX Runtime, against MXNet's own operator."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import build_noise_detector

from refinedet_gluon import InputError
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.deploy.onnx_file import write_onnx
from refinedet_gluon.deploy.onnx_operators import OPERATORS
from refinedet_gluon.graph.graph import Graph, symbol_to_dict
from refinedet_gluon.models.postprocess import DETECTION_NAMES
from refinedet_gluon.runtime.framework import mx, nn

S = mx.sym
SPEC = ModelSpec("resnet18", (64, 64), ("a",))
object.__setattr__(SPEC, "size_hw", (12, 10))  # below a detector's minimum size, for speed
X = S.var("data")  # (B, 3, 12, 10) in -1..1
FLIPPED = S.reverse(X, axis=3)
ROUNDED, OTHER_ROUNDED = S.floor(X * 2), S.floor(FLIPPED * 2)  # with ties and zeros
POSITIVE = S.abs(X) + 0.5
MATRICES = X.reshape((0, 36, 10))
INDICES = S.topk(X.flatten(), k=5)
MXNET_OPERATORS = set(mx.operator.get_all_registered_operators())


def apply_operator(name, *inputs, **attributes):
    return getattr(S._internal if name.startswith("_") else S, name)(*inputs, **attributes)


def make_elementwise_case(name):
    """The operator on inputs in its domain."""
    left, right = (ROUNDED, OTHER_ROUNDED)
    if name.removesuffix("_scalar").endswith(("div", "mod", "power")):
        left, right = (X if "power" not in name and name[:2] != "_r" else POSITIVE), S.abs(FLIPPED) + 0.5
    if name.endswith("_scalar"):
        return S.Group([apply_operator(name, left, scalar=scalar) for scalar in (1, 0.3)])
    return apply_operator(name, left, right)


UNARY = (
    "abs ceil floor cos erf exp relu sigmoid sign sin softsign tan tanh arccos arcsin arctan negative square"
)
CASES = {
    **{name: apply_operator(name, X) for name in f"{UNARY} zeros_like ones_like BlockGrad identity".split()},
    **{name: apply_operator(name, POSITIVE) for name in ("log", "log2", "sqrt", "rsqrt", "reciprocal")},
    **{
        name: make_elementwise_case(name)
        for name, convert in OPERATORS.items()
        if name in MXNET_OPERATORS and hasattr(convert, "func")
        if convert.func.__name__ in ("_apply_binary", "_apply_scalar", "_apply_reversed_scalar")
    },
    **{
        f"{name} {options}": apply_operator(name, X, **options)
        for name in ("sum", "mean", "max", "min", "prod", "norm")
        for options in ({}, {"axis": -1}, {"axis": (2, 3), "keepdims": True})
    },
    **{kind: S.Activation(X, kind) for kind in ("softrelu", "relu")},
    **{f"Activation {kind}": S.Activation(X, kind) for kind in ("sigmoid", "tanh", "softsign")},
    **{kind: S.LeakyReLU(X, act_type=kind) for kind in ("leaky", "elu", "selu", "gelu", "prelu")},
    **{f"L2 {mode}": S.L2Normalization(X, mode=mode) for mode in ("instance", "channel", "spatial")},
    **{
        f"{kind} pooling {options}": S.Pooling(X, pool_type=kind, **options)
        for kind in ("max", "avg")
        for options in (
            {"global_pool": True},
            {"kernel": (2, 3)},
            {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
            {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "count_include_pad": False},
            {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"},
            {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"},
        )
    },
    **{
        f"pad {mode}": S.pad(X, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=2)
        for mode in ("constant", "edge", "reflect")
    },
    **{
        f"bilinear {is_aligned}": S.contrib.BilinearResize2D(X, height=17, width=23, align_corners=is_aligned)
        for is_aligned in (True, False)
    },
    "lp pooling": S.Pooling(X, pool_type="lp", kernel=(2, 2), p_value=2),
    "adaptive pooling": S.Group([S.contrib.AdaptiveAvgPooling2D(X, output_size=n) for n in (1, (3, 5))]),
    "convolution": S.Convolution(X, kernel=(3, 1), num_filter=4),
    "grouped convolution": nn.Conv2D(6, 3, (2, 1), (1, 2), 2, groups=3, use_bias=False)(X),
    "deconvolution": nn.Conv2DTranspose(4, 3, 2, 1, output_padding=1)(X),
    "dense": S.Group([nn.Dense(4)(X), nn.Dense(4, flatten=False, use_bias=False)(X)]),
    "batch norm": S.Group([nn.BatchNorm()(X), nn.BatchNorm(scale=False)(X), S.BatchNorm(X)]),
    "instance norm": nn.InstanceNorm()(X),
    "layer norm": S.Group([nn.LayerNorm()(X), nn.LayerNorm(axis=1)(X)]),
    "gluon activations": S.Group([block(X) for block in (nn.Swish(), nn.ELU(), nn.PReLU(), nn.LeakyReLU(0.1))]),
    "LRN": S.LRN(X, nsize=3, alpha=0.5),
    "hard_sigmoid": S.hard_sigmoid(X * 5),
    "softmax": S.Group([S.softmax(X, axis=1), S.softmax(X, temperature=2.0), S.log_softmax(X, axis=2)]),
    "dropout": nn.Dropout(0.5)(X),
    "upsampling": S.UpSampling(X, scale=2, sample_type="nearest"),
    "space and depth": S.Group([folded := S.space_to_depth(X, 2), S.depth_to_space(folded, 2)]),
    "cast": S.cast(S.cast(X * 5, "int32"), "float32"),
    "clip": S.Group([S.clip(X, 0, 0.5), S.clip(INDICES, 10, 200)]),
    "logical_not": S.logical_not(ROUNDED),
    "add_n": S.add_n(X, FLIPPED, POSITIVE),
    "div_sqrt_dim": S.contrib.div_sqrt_dim(X),
    "exclude": S.sum(X, axis=1, exclude=True),
    "dot": S.dot(X.flatten(), S.var("matrix", shape=(4, 360)), transpose_b=True),
    "batch_dot": S.batch_dot(MATRICES, MATRICES, transpose_a=True),
    "gemm2": S.linalg.gemm2(MATRICES, MATRICES, transpose_b=True, alpha=0.5),
    "reshape": S.Group([X.reshape(s) for s in ((-3, -2), (0, 0, -4, 2, -1, 0), (-1, 5), (-1,))]),
    "squeeze": S.squeeze(X.expand_dims(2), axis=2),
    "reshape_like": S.reshape_like(X, MATRICES),
    "transpose": S.Group([X.transpose((0, 2, 3, 1)), X.transpose(), X.swapaxes(1, 3)]),
    "slice": S.Group([X.slice((None, 1, None), (None, None, 2), (1, 1, -2)), X.slice((0, 1), (1, -1))]),
    "slice_axis": X.slice_axis(axis=-1, begin=-3, end=None),
    "slice_like": S.slice_like(X, S.Pooling(X, kernel=(2, 2)), axes=(2, 3)),
    "split": S.Group([*X.split(2, axis=2), *X.split(3, squeeze_axis=True), *S.split_v2(X, (3, 4), axis=3)]),
    "concat": S.Group([S.concat(X, FLIPPED), S.concat(X, X > 0, dim=3), S.stack(X, FLIPPED, axis=-1)]),
    "tile": S.Group([X.tile((2, 3)), X.tile((2, 1, 1, 1, 2))]),
    "repeat": S.Group([X.repeat(2, axis=2), X.repeat(3)]),
    "broadcast": S.Group(
        [
            (means := X.mean(axis=(2, 3), keepdims=True)).broadcast_to((0, 0, 4, 5)),
            S.broadcast_axis(means, axis=2, size=3),
            S.broadcast_like(means, X),
            S.broadcast_like(S.ones((1, 2)), X, lhs_axes=(0,), rhs_axes=(0,)),
        ]
    ),
    "constants": S.Group(
        [S.broadcast_add(X, c) for c in (S.zeros(10), S.full(10, 0.5), S.arange(1, 6, repeat=2), S.arange(0, 5, 0.5))]
    ),
    "arange_like": S.Group([S.contrib.arange_like(X, axis=0), S.contrib.arange_like(X, axis=2, start=1, step=0.5)]),
    "topk": S.Group([*S.topk(X, axis=2, k=3, ret_typ="both"), S.topk(X, k=2, ret_typ="value", is_ascend=True)]),
    "sort": S.Group([S.sort(X), S.argsort(X, axis=1, is_ascend=False)]),
    "extrema": S.Group([S.argmax(X, axis=1), S.argmin(X, axis=-1, keepdims=True)]),
    "take": S.Group([S.take(X.reshape(-1), INDICES * 9 - 900, mode=mode) for mode in ("clip", "wrap")]),
    "pick": S.pick(X, S.argmax(FLIPPED, axis=2), axis=2),
    "gather_nd": S.gather_nd(X, S.stack(S.zeros(3), S.arange(3))),
    "one_hot": S.one_hot(S.argmax(X, axis=1) - 1, depth=3, on_value=0.5),
    "where": S.Group([S.where(X > 0, X, FLIPPED), S.where(X.sum(axis=(1, 2, 3)) > 0, X, FLIPPED)]),
    "index arithmetic": S.Group(
        [S.floor((INDICES + 0.5) / 7), S.floor((INDICES - 200.5) * 0.25), INDICES % 7, INDICES / 2, INDICES * (INDICES > 99)]
    ),
}  # fmt: skip


def build_graph(symbol):
    shapes, _, auxiliary_shapes = symbol.infer_shape(data=(1, 3, *SPEC.size_hw))
    names, rng = symbol.list_arguments() + symbol.list_auxiliary_states(), np.random.default_rng(0)
    shapes = dict(zip(names, shapes + auxiliary_shapes, strict=True))
    del shapes["data"]
    return Graph(symbol, {}).with_weights(
        {name: rng.uniform(0.1, 1, shape) for name, shape in shapes.items()}
    )


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_mxnet(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = build_graph(CASES[name])
    write_onnx(Path("m.onnx"), graph, SPEC, [f"output{index}" for index in range(len(graph.symbol))])
    session = onnxruntime.InferenceSession("m.onnx")
    for batch_size in (1, 5):
        data = np.random.default_rng(1).uniform(-1, 1, (batch_size, 3, *SPEC.size_hw)).astype(np.float32)
        arrays = {**graph.arrays, "data": mx.nd.array(data)}
        outputs = graph.symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null").forward()
        for actual, expected in zip(session.run(None, {"data": data}), outputs, strict=True):
            np.testing.assert_allclose(actual, expected.asnumpy(), rtol=1e-4, atol=1e-4, strict=True)


def test_every_translation_has_a_case():
    tested = {node["op"] for symbol in CASES.values() for node in symbol_to_dict(symbol)["nodes"]}
    tested.add("_contrib_box_nms")  # see test_onnx_suppresses_within_each_class_only
    canonical = {name for name in OPERATORS if name in MXNET_OPERATORS} - set(CASES)  # a case may be an alias
    assert canonical - tested == set()


@pytest.mark.parametrize(
    ("symbol", "expected_message"),
    [
        (S.gamma(X), "operator gamma;"),
        (S.Pooling(X, kernel=(2, 2), pool_type="sum"), "Pooling with 'sum'"),
        (S.Pooling(X, kernel=(2, 2), layout="NHWC"), "Pooling with .*NHWC"),
        (S.Dropout(X, mode="always"), "Dropout with .*always"),
        (S.contrib.AdaptiveAvgPooling2D(X, output_size=7), "output_size=7"),
    ],
)
def test_unsupported_operator_is_rejected_by_name(symbol, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_onnx(Path("m.onnx"), build_graph(symbol), SPEC, ["output"])
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "postprocess", [PostprocessConfig(), PostprocessConfig(per_class=True, candidates=20)]
)
def test_indices_are_never_float(postprocess):
    """A runtime that converts the graph to float16 would round them."""
    write_onnx(Path("m.onnx"), *build_noise_detector(postprocess), DETECTION_NAMES)
    graph = onnx.shape_inference.infer_shapes(onnx.load("m.onnx")).graph
    dtypes = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    dtypes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    pending = [node.input[1] for node in graph.node if node.op_type.startswith(("Gather", "Scatter"))]
    sources = set()
    while pending:
        name = pending.pop()
        assert dtypes[name] in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL), name
        if node := producers.get(name):
            if node.op_type in ("TopK", "NonMaxSuppression", "Shape"):
                sources.add(node.op_type)
            else:
                pending += node.input
    assert sources == {"TopK", "NonMaxSuppression", "Shape"}
