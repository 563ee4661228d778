"""Graph passes must not change a graph's outputs."""

from functools import partial

import numpy as np
import pytest
from support import SHAPES
from tiny_graphs import (
    BRANCHES,
    DATA,
    add_conv3x3,
    add_relu,
    assert_same_gradients,
    assert_same_outputs,
    build_random_graph,
    make_random_images,
    run_unoptimized,
)
from training_steps import create_test_backend

from refinedet_gluon.backends.mxnet.cpu.channel_equalization import equalize_channels
from refinedet_gluon.backends.mxnet.cpu.gradients import swap_relu_and_pooling, transpose_l2_norms
from refinedet_gluon.backends.mxnet.cpu.int8 import round_preserving_kernel_sum
from refinedet_gluon.backends.mxnet.cpu.padding import pad_channels
from refinedet_gluon.backends.mxnet.cpu.upsampling import replace_deconvolutions
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.folding import fold_batch_norm, fold_constants, fold_division
from refinedet_gluon.inference.pipeline import build_inference_graph
from refinedet_gluon.runtime.cpu import has_vnni
from refinedet_gluon.runtime.framework import mx, nn
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import read_model


@pytest.mark.parametrize("size", [128, "100x75"])
def test_passes_preserve_pretrained_network_outputs(size):
    model = read_model().apply_overrides(size=size)
    images = make_random_images(2, 3, *model.spec.size_hw)
    optimized = build_inference_graph(model, create_test_backend())
    optimized = fold_constants(
        replace_deconvolutions(pad_channels(equalize_channels(optimized, images), images.shape))
    )
    assert not any(op in optimized.symbol.tojson() for op in ("BatchNorm", "_zeros", "_div", "Deconvolution"))
    assert_same_outputs(optimized, model.build_graph(), images, max_error=1e-3)


@pytest.mark.parametrize("network", ["vgg16", "mobilenetv2", "resnet50"])
def test_equalization_preserves_outputs_of_normalized_clipped_and_grouped_layers(network):
    graph, images = (
        initialize_model(ModelSpec(network, (64, 72), SHAPES), None).build_graph(),
        make_random_images(1, 3, 64, 72),
    )
    assert_same_outputs(equalize_channels(fold_batch_norm(graph), images), graph, images)


def test_shared_weights_are_not_rewritten():
    images, std = make_random_images(1, 16, 4, 4), mx.sym.var("standardize.std", shape=(1, 16, 1, 1))
    x = add_relu(add_conv3x3(add_relu(add_conv3x3(mx.sym.broadcast_div(DATA, std), "shared")), "own"))
    x = mx.sym.BatchNorm(add_conv3x3(x, "shared"), fix_gamma=False, eps=1e-3)
    graph = build_random_graph(add_conv3x3(add_relu(x), "last"), images)
    assert_same_outputs(equalize_channels(fold_division(fold_batch_norm(graph)), images), graph, images)


def test_batch_norm_folding_uses_mxnet_defaults_and_skips_other_axes():
    images = make_random_images(1, 16, 16, 16)
    for attributes, is_folded in (({}, True), ({"fix_gamma": 1}, True), ({"axis": 2}, False)):
        graph = build_random_graph(mx.sym.BatchNorm(add_conv3x3(DATA, "first"), **attributes), images)
        assert ("BatchNorm" not in fold_batch_norm(graph).symbol.tojson()) == is_folded
        if is_folded:
            assert_same_outputs(fold_batch_norm(graph), graph, images)


def test_deconvolution_with_output_padding_is_not_replaced():
    images = make_random_images(1, 16, 5, 5)
    layer = nn.Conv2DTranspose(8, kernel_size=2, strides=2, output_padding=1, in_channels=16)
    graph = build_random_graph(layer(DATA), images)
    assert_same_outputs(replace_deconvolutions(graph), graph, images)


@pytest.mark.parametrize("rewrite", [swap_relu_and_pooling, transpose_l2_norms, replace_deconvolutions])
def test_training_passes_preserve_gradients(rewrite):
    images, x = make_random_images(2, 16, 9, 7) / 128 - 1, add_relu(add_conv3x3(DATA, "first"))
    pool = partial(mx.sym.Pooling, pool_type="max", kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    symbol = pool(add_relu(add_conv3x3(mx.sym.L2Normalization(x, mode="channel"), "second"))) * pool(x)
    symbol = nn.Conv2DTranspose(8, kernel_size=2, strides=2, in_channels=16)(symbol)
    graph = build_random_graph(symbol, images)
    assert rewrite(graph).symbol.tojson() != symbol.tojson()
    assert_same_gradients(rewrite(graph), graph, images)


@pytest.mark.parametrize("branch", BRANCHES)
def test_operator_fusion_preserves_outputs_of_branches(branch):
    images = make_random_images(2, 16, 20, 20) / 128 - 1
    graph = build_random_graph(add_conv3x3(BRANCHES[branch](add_conv3x3(DATA, "first")), "last"), images)
    assert_same_outputs(graph, graph, images)
    assert compute_int8_error(graph, images) < 0.1


def export_int8(graph, images):
    return create_test_backend("int8").optimize_network(graph, images.shape, calibration=images)


def compute_int8_error(graph, images):
    (actual,), (expected,) = (
        GraphRunner(export_int8(graph, images), [mx.cpu()])(images),
        run_unoptimized(graph, images),
    )
    return np.abs(actual - expected).max() / np.abs(expected).max()


def test_int8_does_not_saturate_residual_sum():
    images, x = make_random_images(2, 16, 20, 20) - 128, add_relu(add_conv3x3(DATA, "first"))
    assert (
        compute_int8_error(
            build_random_graph(add_relu(add_conv3x3(x, "main") + add_conv3x3(x, "shortcut")), images), images
        )
        < 0.05
    )


def test_int8_preserves_small_range_channels():
    """Half the channels have a tenth of the range, and the output depends only on those."""
    images, is_small = make_random_images(2, 16, 20, 20) - 128, np.arange(16) % 2
    graph = build_random_graph(add_conv3x3(add_relu(add_conv3x3(DATA, "first")), "second"), images)
    first, second = (graph.arrays[name].asnumpy() for name in ("first", "second"))
    scaled = {
        "first": first / (1 + 9 * is_small[:, None, None, None]),
        "second": second * is_small[:, None, None],
    }
    # Without VNNI the first layer has seven bits. There, the error without equalization is 0.05.
    assert compute_int8_error(graph.with_weights(scaled), images) < (0.02 if has_vnni() else 0.03)


def test_int8_ignores_low_bits_of_calibration_ranges():
    """Those bits differ with the processor and the number of threads."""
    images = make_random_images(2, 16, 20, 20) - 123.7
    graph = build_random_graph(add_conv3x3(add_relu(add_conv3x3(DATA, "first")), "second"), images)
    first, second = (run_unoptimized(export_int8(graph, images * k), images) for k in (1, 1 + 1e-6))
    np.testing.assert_array_equal(first, second)


def test_rounding_preserves_kernel_sums():
    weight = np.random.default_rng(0).normal(size=(4, 5, 3, 3))
    step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True) / 127
    error, levels = (
        (round_preserving_kernel_sum(weight) - weight) / step,
        round_preserving_kernel_sum(weight) / step,
    )
    np.testing.assert_allclose(levels, levels.round(), atol=1e-9)
    assert np.abs(error).max() < 1 and np.abs(error.sum(axis=(2, 3))).max() <= 0.5


def test_int8_preserves_kernel_sums_on_this_processor():
    """On constant images only the kernel sums matter. Without VNNI, rounding to 8 bits has an error of 0.018."""
    images = np.broadcast_to(make_random_images(8, 3, 1, 1) - 128, (8, 3, 7, 7))
    symbol = mx.sym.Convolution(DATA, kernel=(7, 7), num_filter=16, no_bias=True)
    assert compute_int8_error(build_random_graph(symbol, images), images) < 0.01
