"""Winograd convolution and the layers on pixel rows, against MXNet's own layers."""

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

from refinedet_gluon.backends.mxnet import runner
from refinedet_gluon.backends.mxnet.cpu import row_network, winograd_selection
from refinedet_gluon.backends.mxnet.cpu.row_network import apply_winograd
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import symbol_to_dict
from refinedet_gluon.inference.pipeline import build_inference_graph
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import read_model

conv = partial(mx.sym.Convolution, kernel=(3, 3), pad=(1, 1), num_filter=16)
pool = partial(mx.sym.Pooling, pool_type="max", kernel=(2, 2), stride=(2, 2))
UPSAMPLING_ATTRIBUTES = {"kernel": (2, 2), "stride": (2, 2), "pad": (0, 0), "dilate": (1, 1), "num_group": 1}


@pytest.fixture(autouse=True)
def _enable_winograd(monkeypatch):
    monkeypatch.setattr(winograd_selection, "prefers_float32", lambda: True)


@pytest.fixture
def no_size_limits(monkeypatch):
    for limit in ("_MIN_CHANNELS", "_MIN_PIXELS", "_MIN_TRAINING_PIXELS"):
        monkeypatch.setattr(row_network, limit, 1)


def count_direct_convolutions(graph):
    return sum(
        node.get("attrs", {}).get("kernel") == "(3, 3)" and node["op"] == "Convolution"
        for node in symbol_to_dict(graph.symbol)["nodes"]
    )


def assert_same_outputs_and_gradients(symbol, *shape):
    images = make_random_images(*shape) / 128 - 1
    graph = build_random_graph(symbol, images)
    rewritten = apply_winograd(graph, trainable_names=graph.symbol.list_inputs(), data=shape)
    assert count_direct_convolutions(rewritten) < count_direct_convolutions(graph)
    assert_same_outputs(graph, graph, images)
    assert_same_gradients(rewritten, graph, images)


@pytest.mark.parametrize("seed", range(12))
def test_random_layer_sizes_match_direct_convolution(no_size_limits, seed):
    rng = np.random.default_rng(seed)
    batch, channels, filter_count, height, width = map(
        int, rng.integers((1, 2, 1, 1, 1), (4, 40, 40, 22, 22))
    )
    symbol = conv(DATA, num_filter=filter_count if seed else 512, no_bias=bool(seed % 2))
    assert_same_outputs_and_gradients(symbol, batch, channels, height, width)


def test_large_feature_map_is_split_into_chunks():
    images = make_random_images(2, 256, 50, 47) - 128
    graph = build_random_graph(conv(add_relu(conv(DATA, num_filter=256))), images)
    assert apply_winograd(graph, data=images.shape).symbol.tojson().count('"num_group"') == 2 * 3
    assert_same_outputs(graph, graph, images)


LAYERS = {
    "stride": partial(conv, stride=(2, 1)),
    "dilation": partial(conv, dilate=(3, 2), pad=(3, 1)),
    "no padding": partial(conv, pad=(0, 0), no_bias=True),
    "1x1": partial(conv, kernel=(1, 1), pad=(0, 0)),
    "5x2": partial(conv, kernel=(5, 2)),
    "groups": partial(conv, num_group=4),
    "2x deconvolution": partial(mx.sym.Deconvolution, num_filter=5, no_bias=False, **UPSAMPLING_ATTRIBUTES),
    "floor-mode pooling": pool,
    "ceil-mode pooling": partial(pool, pooling_convention="full"),
    "wider pooling": partial(pool, kernel=(3, 3)),
    "average pooling": partial(pool, pool_type="avg"),
    "global pooling": partial(pool, global_pool=True),
    "head": lambda x: x.transpose(axes=(0, 2, 3, 1)),
    "sum of two row orders": lambda x: conv(x, kernel=(1, 1), pad=(0, 0)) + x + conv(x),
    "sum with swapped row orders": lambda x: conv(x) + conv(x, kernel=(1, 1), pad=(0, 0)),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_after_winograd_match_mxnet(no_size_limits, layer):
    assert_same_outputs_and_gradients(conv(LAYERS[layer](conv(DATA))), 2, 8, 13, 11)


@pytest.mark.parametrize("branch", BRANCHES)
def test_branches_match_mxnet(no_size_limits, branch):
    images = make_random_images(2, 16, 13, 11) / 128 - 1
    graph = build_random_graph(add_conv3x3(BRANCHES[branch](add_conv3x3(DATA, "first")), "last"), images)
    assert_same_outputs(graph, graph, images)


def test_pretrained_network_outputs_are_preserved():
    model = read_model().apply_overrides(size="330x300")
    assert_same_outputs(
        build_inference_graph(model, create_test_backend()),
        model.build_graph(),
        make_random_images(1, 3, 300, 330),
        max_error=1e-3,
    )


@pytest.mark.parametrize("network", ["vgg16", "mobilenetv2", "resnet50"])
def test_other_backbone_outputs_are_preserved(network):
    model = initialize_model(ModelSpec(network, (70, 75), SHAPES), None, small_head_init=False)
    assert_same_outputs(
        build_inference_graph(model, create_test_backend()),
        model.build_graph(),
        make_random_images(1, 3, 70, 75),
    )


def test_training_uses_direct_convolution_above_memory_limit():
    shape = (8, 64, 80, 80)  # 13 MB, and 60 more as tiles
    graph = build_random_graph(conv(DATA), np.empty(shape))
    for memory_limit, expected_count in ((500_000_000, 0), (100_000_000, 1)):
        selected = winograd_selection.select_winograd(graph, {"data": shape}, memory_limit, set(graph.arrays))
        assert count_direct_convolutions(selected) == expected_count


def test_inference_uses_direct_convolution_above_memory_limit(monkeypatch):
    images = make_random_images(1, 64, 80, 80) - 128
    graph = build_random_graph(conv(DATA), images)
    (direct,) = run_unoptimized(graph, images)
    for available_memory, is_direct in ((500_000_000, False), (10_000_000, True)):
        monkeypatch.setattr(runner, "get_available_memory", partial(int, available_memory))
        (output,) = runner.GraphRunner(graph, [mx.cpu()])(images)
        assert np.array_equal(output, direct) == is_direct  # the two algorithms round differently
