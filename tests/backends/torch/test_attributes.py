"""The translator computes MXNet's result for an operator's attributes, or rejects them by name."""

import numpy as np
import pytest

from refinedet_gluon import InputError
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.runtime.framework import mx

torch = pytest.importorskip("torch")
from refinedet_gluon.backends.torch.operators import OPERATORS  # noqa: E402
from refinedet_gluon.backends.torch.translate import TranslatedGraph  # noqa: E402

IMAGES, ROWS = (2, 4, 7, 8), (2, 5, 6)
SCALAR_OPERATORS = [name for name in OPERATORS if name.endswith("_scalar")]
KERNEL_CHOICES = [{"workspace": 8}, {"cudnn_tune": "off"}, {"cudnn_off": True}]
CONVOLUTION_VARIANTS = [
    *KERNEL_CHOICES,
    *({"stride": (2, 1)}, {"dilate": (2, 1)}, {"pad": (0, 2)}, {"layout": "NCHW"}, {"num_group": 2}),
    *({"no_bias": False}, {"no_bias": "true"}),
]
FULL = {"pooling_convention": "full", "stride": (2, 2)}
AXES = [{"axis": 0}, {"axis": 1}, {"axis": -2}]

# Operator, input shapes, base attributes, variants that are translated, and variants that are rejected for
# their first attribute. The base is translated too. MXNet infers the shapes of the weights.
# fmt: off
CASES = [
    ("Convolution", [IMAGES], {"kernel": (3, 3), "num_filter": 6}, CONVOLUTION_VARIANTS, [{"layout": "NHWC"}]),
    ("Convolution", [ROWS], {"kernel": 3, "num_filter": 6}, [{"stride": [2], "pad": 1, "layout": "NCW"}], []),
    ("Convolution", [(1, *IMAGES)], {"kernel": (1, 3, 3), "num_filter": 2}, [], []),
    ("Deconvolution", [IMAGES], {"kernel": (3, 3), "num_filter": 6},
        [*CONVOLUTION_VARIANTS, {"adj": (1, 0), "stride": (2, 2)}], [{"target_shape": (8, 9)}, {"layout": "NHWC"}]),
    ("Deconvolution", [ROWS], {"kernel": (2,), "num_filter": 3}, [{"stride": (2,)}], []),
    ("BatchNorm", [IMAGES], {},
        [{"eps": 0.5}, {"momentum": 0.5}, {"fix_gamma": False}, {"fix_gamma": "false"}, {"use_global_stats": True},
         {"cudnn_off": True}, {"axis": 1}],
        [{"axis": 3}, {"output_mean_var": True}, {"min_calib_range": 0}, {"max_calib_range": 1}]),
    *(("Pooling", [IMAGES], {"kernel": (3, 3), **pool_type},
        [{"stride": (2, 3)}, {"pad": (1, 0)}, {"global_pool": True}, {"cudnn_off": True}, {"layout": "NCHW"}, FULL,
         {**FULL, "pad": (1, 1)}, {"count_include_pad": False, "pad": (1, 1)},
         {**FULL, "count_include_pad": False, "pad": (1, 1)}],
        [{"pool_type": "sum"}, {"pool_type": "lp"}, {"p_value": 2}, {"pooling_convention": "same"}, {"layout": "NHWC"},
         {"pad": (2, 2)}, {**FULL, "kernel": (2, 2), "pad": (1, 1)}])
      for pool_type in ({}, {"pool_type": "avg"})),
    ("Pooling", [ROWS], {"kernel": (2,)}, [{"pool_type": "avg"}], []),
    ("Pooling", [IMAGES], {"global_pool": True}, [{"pool_type": "avg"}], []),
    ("Activation", [ROWS], {"act_type": "relu"}, [{"act_type": t} for t in ("sigmoid", "softrelu", "softsign", "tanh")], []),
    ("L2Normalization", [IMAGES], {}, [{"eps": 2}, {"mode": "channel"}, {"mode": "spatial"}, {"mode": "instance"}], []),
    *((name, [ROWS], {}, AXES, [{"temperature": 2}, {"dtype": "float64"}, {"use_length": True}])
      for name in ("softmax", "log_softmax")),
    ("smooth_l1", [ROWS], {}, [{"scalar": 2}], []),
    *((name, [ROWS], {}, [{"scalar": 2}, {"scalar": 0.5, "is_int": False}], []) for name in SCALAR_OPERATORS),
    ("clip", [ROWS], {"a_min": -1, "a_max": 1}, [{"a_max": "inf"}], []),
    ("where", [(2,), ROWS, ROWS], {}, [], []),
    ("where", [(6,), (6, 6), (6, 6)], {}, [], []),
    ("Cast", [ROWS], {"dtype": "int32"}, [{"dtype": "float64"}], []),
    ("amp_cast", [ROWS], {"dtype": "float16"}, [], []),
    ("Reshape", [IMAGES], {"shape": (0, -1)}, [{"shape": s} for s in ((-3, -2), (-1, -4, -1, 2, -2), (-1, 0, 0))],
        [{"reverse": True}, {"target_shape": (2, 0)}, {"keep_highest": True}]),
    ("Flatten", [(5,)], {}, [], []),
    ("transpose", [ROWS], {}, [{"axes": (1, 0, 2)}], []),
    ("expand_dims", [ROWS], {"axis": -1}, AXES, []),
    ("Concat", [ROWS, ROWS], {"num_args": 2}, [{"dim": -1}], []),
    ("SliceChannel", [IMAGES], {"num_outputs": 2}, [{"axis": -1}], [{"squeeze_axis": True, "axis": 0}]),
    ("slice_axis", [ROWS], {"axis": -1, "begin": 1, "end": None}, [{"begin": -3, "end": -1}], []),
    ("slice_like", [IMAGES, (1, 2, 3, 4)], {}, [{"axes": (0, -1)}, {"axes": 2}], []),
    ("broadcast_like", [(2, 1, 1), ROWS], {}, [{"lhs_axes": (-1,), "rhs_axes": (-2,)}], []),
    ("broadcast_to", [(2, 1, 1)], {"shape": (0, 3, 2)}, [], []),
    ("repeat", [ROWS], {"repeats": 2}, AXES, []),
    ("batch_dot", [(2, 3, 3), (2, 3, 3)], {}, [{"transpose_a": True}, {"transpose_b": True}, {"forward_stype": "default"}], []),
    ("tile", [ROWS], {"reps": (2,)}, [{"reps": (2, 1, 1, 2)}], []),
    *((name, [], {"shape": (2, 3)}, [{"shape": 3}], [{"dtype": "int32"}, {"ctx": "cpu(1)"}]) for name in ("_zeros", "_ones")),
    ("_arange", [], {"start": 3}, [{"stop": 8}, {"step": 0.5}],
        [{"repeat": 2}, {"infer_range": True}, {"ctx": "cpu(1)"}, {"dtype": "int32"}]),
    ("_contrib_arange_like", [ROWS], {"axis": 2}, [*AXES, {"start": 3}],
        [{"axis": None}, {"start": 0.1}, {"step": 2}, {"repeat": 2}, {"ctx": "cpu(1)"}]),
    *((name, [ROWS], {}, [*AXES, {"axis": ()}, {"axis": (0, 1, 2)}, {"keepdims": True}, {"axis": (0, 2), "keepdims": True}],
        [{"exclude": True, "axis": 0}])
      for name in ("sum", "max", "mean")),
    ("argmax", [ROWS], {"axis": 2}, [*AXES, {"keepdims": True}], [{"axis": None}]),
    ("sort", [ROWS], {}, [*AXES, {"is_ascend": False}], [{"axis": None}]),
    ("_np_cumsum", [ROWS], {"axis": 2}, [{"axis": 0}], [{"axis": None}, {"dtype": "int32"}]),
    ("topk", [ROWS], {}, [*AXES, {"k": 3}, {"k": 0}, {"is_ascend": True}, {"ret_typ": "value"}, {"ret_typ": "both"}],
        [{"axis": None}, {"ret_typ": "mask"}, {"dtype": "int32"}]),
    ("take", [ROWS, (3, 4)], {}, AXES, [{"mode": "wrap"}, {"mode": "raise"}]),
    ("pick", [(5, 5, 5), (5, 5)], {}, [*AXES, {"keepdims": True}], [{"axis": None}, {"mode": "wrap"}]),
    ("_contrib_bipartite_matching", [ROWS], {"threshold": 1}, [], [{"is_ascend": True}, {"topk": 1}]),
    ("_contrib_box_nms", [(2, 40, 6)], {"id_index": 0}, [{"overlap_thresh": 0.2}, {"valid_thresh": 1}, {"topk": 5}],
        [{"id_index": -1}, {"coord_start": 1}, {"score_index": 5}, {"background_id": 0}, {"force_suppress": True},
         {"in_format": "center"}, {"out_format": "center"}]),
]
# fmt: on


def list_variants(*, rejected):
    return [
        pytest.param(name, shapes, {**base, **variant}, variant, id=f"{name}-{variant}")
        for name, shapes, base, translated_variants, rejected_variants in CASES
        for variant in (rejected_variants if rejected else [{}, *translated_variants])
    ]


def build_symbol(name, shapes, attributes):
    """Calls MXNet's C API, since its Python wrappers would add attributes of their own."""
    inputs = [mx.sym.var(f"x{index}", shape=shape) for index, shape in enumerate(shapes)]
    handle = mx.base.OpHandle()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(mx.base.c_str(name), mx.base.ctypes.byref(handle)))
    return mx.sym._internal._symbol_creator(
        handle.value, inputs, {}, list(attributes), list(attributes.values()), "node", False
    )


@pytest.mark.parametrize(("name", "shapes", "attributes", "variant"), list_variants(rejected=False))
def test_translated_attributes_match_mxnet(name, shapes, attributes, variant):
    symbol, rng = build_symbol(name, shapes, attributes), np.random.default_rng(0)
    argument_shapes, _, auxiliary_shapes = symbol.infer_shape_partial()
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    all_shapes = argument_shapes + auxiliary_shapes
    arrays = {n: np.float32(rng.normal(0, 2, shape)) for n, shape in zip(names, all_shapes, strict=True)}
    if name == "BatchNorm":
        arrays["node_moving_var"] **= 2
    elif name == "where":
        arrays["x0"] = np.float32(np.arange(*shapes[0]) % 2)
    elif name == "_contrib_box_nms":  # two classes, and boxes that overlap
        arrays["x0"][..., 0] = arrays["x0"][..., 0] > 0
        arrays["x0"][..., 4:] = arrays["x0"][..., 2:4] + 6

    for training in {False, name == "BatchNorm"}:
        inputs = {n: mx.nd.array(array) for n, array in arrays.items()}
        executor = symbol.bind(mx.cpu(), inputs, aux_states=inputs, grad_req="null")
        translated = TranslatedGraph(Graph(symbol, {}), torch.device("cpu"), training=training)
        outputs = translated({n: torch.tensor(array) for n, array in arrays.items()})
        for actual, expected in zip(outputs, executor.forward(training), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.asnumpy(), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(("name", "shapes", "attributes", "variant"), list_variants(rejected=True))
def test_other_attributes_are_rejected_by_name(name, shapes, attributes, variant):
    with pytest.raises(
        InputError, match=f"engine='torch' has no translation of {name} with {next(iter(variant))}="
    ):
        TranslatedGraph(Graph(build_symbol(name, shapes, attributes), {}), torch.device("cpu"))


@pytest.mark.parametrize("name", OPERATORS)
def test_cases_cover_every_attribute_in_mxnets_registry(name):
    arguments = mx.operator.get_operator_arguments(name)
    pairs = zip(arguments.names, arguments.types, strict=True)
    expected = {attribute for attribute, description in pairs if not description.startswith("NDArray")}
    variants = [
        v for n, _, base, translated, rejected in CASES if n == name for v in (base, *translated, *rejected)
    ]
    assert set().union(*variants) == expected


def test_unknown_operator_is_rejected_by_name():
    with pytest.raises(InputError, match="operator LRN; use engine='mxnet'"):
        TranslatedGraph(Graph(mx.sym.LRN(mx.sym.var("x"), nsize=3), {}), torch.device("cpu"))


def test_integer_arithmetic_is_exact_above_float32_precision():
    translated = TranslatedGraph(Graph(mx.sym.var("x") * 3, {}), torch.device("cpu"))
    assert translated({"x": torch.tensor([2**24 + 1], dtype=torch.int32)})[0].item() == 3 * (2**24 + 1)
