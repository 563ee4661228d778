"""`pytest -m gpu`: compares a GPU with the CPU, on the MXNet backend.

With REFINEDET_TEST_DEVICE=cpu1 a second CPU context replaces the GPU, which checks the tests themselves.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import PHOTO, assert_same_detections, compute_relative_error
from training_steps import compute_update

from refinedet_gluon import Detector
from refinedet_gluon.backends.devices import parse_devices
from refinedet_gluon.backends.mxnet.backend import MxnetBackend
from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.refine_anchors import RefineAnchors
from refinedet_gluon.symbols.targets import OdmTargets

GPUS = os.environ.get("REFINEDET_TEST_DEVICE", "0")
SKIP_REASON = MxnetBackend.diagnose_gpu(int(GPUS)) if GPUS.isdecimal() else None
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(SKIP_REASON), reason=str(SKIP_REASON))]


@pytest.fixture
def devices():
    return parse_devices(GPUS)


@pytest.mark.parametrize("max_num_boxes", [None, 8])
def test_operators_match_cpu(devices, resnet, make_test_batch, max_num_boxes):
    batch, anchors, rng = (
        make_test_batch(4),
        build_anchor_grid(resnet.spec)[None],
        np.random.default_rng(0),
    )
    arrays = [
        anchors,
        *(rng.normal(0, 2, (4, anchors.shape[1], values)) for values in (4, 2, 4)),
        *batch[1:],
    ]

    def compute_targets(device):
        anchors, arm_loc, arm_conf, conf, boxes, labels = (mx.nd.array(array, device) for array in arrays)
        refined, keep_mask = RefineAnchors()(arm_loc, anchors), NegativeFilter()(arm_conf)
        return [
            output.asnumpy()
            for output in OdmTargets(max_num_boxes=max_num_boxes)(
                refined, conf.log_softmax(), boxes, labels, keep_mask
            )
        ]

    for actual, expected in zip(compute_targets(devices[0]), compute_targets(mx.cpu()), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.05), ("fp16", 0.25)])
def test_training_step_matches_cpu(devices, resnet, make_test_batch, precision, tolerance):
    if precision not in MxnetBackend.list_precisions(devices[0]):
        pytest.skip(f"{devices[0]} has no {precision}")
    compute_step_update = partial(compute_update, resnet, [make_test_batch(8)], 1e-3, freeze_batch_norm=True)
    assert (
        compute_relative_error(compute_step_update(gpus=GPUS, precision=precision), compute_step_update())
        < tolerance
    )


def test_exported_detections_match_cpu(refinedet):
    refinedet("export", "--out", "m").assert_success()
    actual, expected = (Detector.load(Path("m"), gpus=gpus)(PHOTO).to_json() for gpus in (GPUS, ""))
    assert expected
    assert_same_detections(actual, expected, pixels=1, score=0.01)
