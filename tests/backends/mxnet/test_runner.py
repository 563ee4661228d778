"""The runner, and the passes that speed up post-processing."""

import numpy as np
import pytest
from support import build_noise_detector
from tiny_graphs import run_unoptimized

from refinedet_gluon.backends.mxnet.cpu.serial_nms import replace_box_nms
from refinedet_gluon.backends.mxnet.passes import Stage, Target, apply_passes
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.graph.graph import symbol_to_dict
from refinedet_gluon.runtime.framework import mx


def make_noise(seed, count=3):
    return np.random.default_rng(seed).normal(0, 1.5, (count, 3, 64, 64)).astype(np.float32)


def list_operators(graph):
    return {node["op"] for node in symbol_to_dict(graph.symbol)["nodes"]}


def optimize_for_export(graph):
    return apply_passes(graph, Target(Stage.EXPORT_DETECTOR, mx.cpu(), input_shapes={"data": (1, 3, 64, 64)}))


@pytest.mark.parametrize(
    "postprocess",
    [
        PostprocessConfig(),
        PostprocessConfig(nms=1),
        PostprocessConfig(nms=0.01, score_floor=0, candidates=10_000),
        PostprocessConfig(candidates=7, keep=30),
        PostprocessConfig(score_floor=1),
        PostprocessConfig(score_floor=0.3, per_class=True, candidates=30),
    ],
)
def test_postprocessing_passes_preserve_detections(postprocess):
    graph, _ = build_noise_detector(postprocess)
    assert "_contrib_box_nms" in list_operators(graph)
    assert ("_contrib_box_nms" in list_operators(replace_box_nms(graph))) == postprocess.per_class
    runner = GraphRunner(graph, [mx.cpu()])
    for images in map(make_noise, range(5)):
        for actual, expected in zip(runner(images), run_unoptimized(graph, images), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_exported_detector_has_the_portable_passes_and_one_input():
    graph, _ = build_noise_detector(PostprocessConfig(score_floor=0.3))
    exported, images = optimize_for_export(graph), make_noise(0)
    assert list_operators(graph) - list_operators(exported) == {"max"}
    assert list_operators(exported) - list_operators(graph) == {"Pooling", "broadcast_greater_equal"}
    assert set(exported.symbol.list_inputs()) == {"data", *exported.arrays}
    for actual, expected in zip(
        run_unoptimized(exported, images), run_unoptimized(graph, images), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("is_exported", [False, True])
def test_score_threshold_drops_only_lower_scores_and_applies_to_one_call(is_exported):
    graph, _ = build_noise_detector(PostprocessConfig())
    runner, images = (
        GraphRunner(optimize_for_export(graph) if is_exported else graph, [mx.cpu()]),
        make_noise(0),
    )
    all_rows = np.concatenate(runner(images), axis=2)
    for threshold in (0.8, 0.6, float(all_rows[0, 20, 1]), 0):
        expected = np.where(all_rows[..., 1:2] >= threshold, all_rows, -1)
        assert (expected[..., 0] >= 0).any()
        np.testing.assert_array_equal(np.concatenate(runner(images, threshold), axis=2), expected)


def test_outputs_are_not_overwritten_and_do_not_depend_on_device_count():
    graph, _ = build_noise_detector(PostprocessConfig())
    single_device_runner, two_device_runner = (
        GraphRunner(graph, devices) for devices in ([mx.cpu()], [mx.cpu(0), mx.cpu(1)])
    )
    outputs = single_device_runner(make_noise(0))
    single_device_runner(make_noise(1))
    for actual, expected in zip(outputs, two_device_runner(make_noise(0)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
