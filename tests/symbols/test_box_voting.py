"""Box voting inside the graph, against the oracle and on each runtime."""

from pathlib import Path

import numpy as np
import oracles
import pytest
from support import build_noise_detector
from training_steps import create_test_backend

from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.models.postprocess import DETECTION_NAMES
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.symbols.box_voting import VoteBoxes

IMAGES = np.random.default_rng(0).normal(0, 1.5, (2, 3, 64, 64)).astype(np.float32)


def run_detector(engine="mxnet", score_threshold=0, **options):
    graph, spec = build_noise_detector(PostprocessConfig(**{"vote": 0.5, "keep": 400} | options))
    if engine != "onnxruntime":
        return np.concatenate(
            create_test_backend(engine=engine).create_runner(graph)(IMAGES, score_threshold), 2
        )
    from refinedet_gluon.deploy.onnx_file import write_onnx
    from refinedet_gluon.inference.onnx_runner import OnnxRunner

    write_onnx(Path("m.onnx"), graph, spec, DETECTION_NAMES)
    return np.concatenate(OnnxRunner("m.onnx")(IMAGES, score_threshold), 2)


@pytest.mark.parametrize("seed", range(3))
def test_voting_matches_the_oracle(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 12, (2, 60, 2))
    columns = [
        rng.integers(0, 3, (2, 60, 1)),
        rng.random((2, 60, 1)),
        corners,
        corners + rng.uniform(20, 30, corners.shape),
    ]
    rows = np.concatenate(columns, axis=2)
    rows[:, 0, 1], rows[:, 0, 4:] = 0.9, rows[:, 0, 2:4]  # a box without area keeps its position
    kept = rows[:, :10]
    actual = VoteBoxes(min_iou=0.6, min_score=0.2)(*map(mx.nd.array, (kept[..., :1], kept[..., 2:], rows)))
    expected = [
        [oracles.vote_box(row, image_rows, 0.6, 0.2) for row in image_rows[:10]] for image_rows in rows
    ]
    np.testing.assert_allclose(actual.asnumpy(), expected, atol=1e-3)
    assert np.abs(expected - kept[..., 2:]).max() > 1


def test_voting_moves_only_boxes_and_ignores_the_callers_threshold():
    voted, plain = run_detector(), run_detector(vote=0)
    np.testing.assert_array_equal(voted[..., :2], plain[..., :2])
    is_padding, is_confident = plain[..., 0] < 0, plain[..., 1] >= 0.6
    assert is_padding.any() and np.all(voted[is_padding] == -1)
    assert np.abs(voted - plain)[is_confident].max() > 1
    np.testing.assert_array_equal(run_detector(score_threshold=0.6)[is_confident], voted[is_confident])


@pytest.mark.parametrize("engine", ["torch", "onnxruntime"])
@pytest.mark.parametrize("options", [{}, {"per_class": True, "candidates": 30, "score_floor": 0.3}])
def test_other_runtimes_give_the_same_boxes(engine, options):
    pytest.importorskip(engine)
    np.testing.assert_allclose(run_detector(engine, **options), run_detector(**options), atol=1e-2)
