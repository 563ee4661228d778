"""The shipped model on each backend, against the tensors that `record_shipped_outputs.py` computed."""

import numpy as np
import pytest
from record_shipped_outputs import (
    ANCHOR_STEP,
    BOXES,
    LABELS,
    OUTPUT_NAMES,
    OUTPUTS_PATH,
    STRICT_OBJECTNESS_THRESHOLD,
    make_anchors,
    make_images,
)
from training_steps import create_step, create_test_backend

from refinedet_gluon import Postprocess
from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.data.batches import Batch
from refinedet_gluon.runtime.framework import HybridBlock
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.refine_anchors import RefineAnchors
from refinedet_gluon.symbols.targets import ArmTargets, OdmTargets
from refinedet_gluon.weights.model_file import read_model


@pytest.fixture(scope="module")
def expected():
    with np.load(OUTPUTS_PATH) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def model():
    return read_model()


@pytest.fixture(params=["mxnet", "torch"])
def engine(request):
    if request.param == "torch":
        pytest.importorskip("torch")
    return request.param


class OutputsAndTargets(HybridBlock):
    """Returns the raw outputs, then the class and box targets of the ARM, the ODM and the strict filter."""

    def hybrid_forward(self, F, arm_loc, arm_conf, odm_loc, odm_conf, anchors, boxes, labels):
        targets = list(ArmTargets()(anchors, F.log_softmax(arm_conf, axis=2), boxes, labels))
        refined, log_probs = RefineAnchors()(arm_loc, anchors), F.log_softmax(odm_conf, axis=2)
        for threshold in (0.01, STRICT_OBJECTNESS_THRESHOLD):
            keep_mask = NegativeFilter(objectness_floor=threshold)(arm_conf)
            targets += OdmTargets()(refined, log_probs, boxes, labels, keep_mask)
        return [arm_loc, arm_conf, odm_loc, odm_conf, *targets]


def run_graph(model, engine, images, block, **constants):
    backend = create_test_backend(engine=engine)
    graph = backend.optimize_network(model.build_graph(), images.shape).append_block(block, *constants)
    return backend.create_runner(graph.with_weights(constants))(images, 0)


def test_outputs_and_targets_match_the_recording(model, expected, engine):
    anchors, images = build_anchor_grid(model.spec), make_images(expected["thumbnail"])
    np.testing.assert_allclose(anchors, make_anchors(), atol=1e-4)
    outputs = run_graph(
        model, engine, images, OutputsAndTargets(), anchors=anchors[None], boxes=BOXES, labels=LABELS
    )
    for name, actual in zip(OUTPUT_NAMES, outputs[:4], strict=True):
        np.testing.assert_allclose(actual[:, ::ANCHOR_STEP], expected[name], atol=1e-3, err_msg=name)
    assert (expected["strict_class_targets"] != expected["odm_class_targets"]).any()
    for stage, classes, offsets in zip(("arm", "odm", "strict"), outputs[4::2], outputs[5::2], strict=True):
        np.testing.assert_array_equal(classes, expected[f"{stage}_class_targets"], err_msg=stage)
        np.testing.assert_allclose(offsets, expected[f"{stage}_box_targets"], atol=1e-3, err_msg=stage)


def test_detections_match_the_recording(model, expected, engine):
    outputs = run_graph(model, engine, make_images(expected["thumbnail"]), Postprocess(model.spec))
    actual, is_confident = np.concatenate(outputs, axis=2), expected["detections"][..., 1] > 0.1
    assert is_confident.sum() >= 5
    np.testing.assert_array_equal(actual[..., 1] > 0.1, is_confident)
    actual, expected_rows = actual[is_confident], expected["detections"][is_confident]
    np.testing.assert_allclose(actual[:, :2], expected_rows[:, :2], atol=1e-4)
    np.testing.assert_allclose(actual[:, 2:], expected_rows[:, 2:], atol=0.01)


def test_losses_and_gradient_norms_match_the_recording(model, expected, engine):
    step = create_step(model, engine=engine, freeze_batch_norm=True, wd=0)
    padding = ((0, 0), (0, 60))  # more rows than any padded size that the step selects
    boxes, labels = np.pad(BOXES, (*padding, (0, 0))), np.pad(LABELS, padding, constant_values=-1)
    outputs = step(Batch(make_images(expected["thumbnail"]), boxes, labels), 1.0, 0)()
    np.testing.assert_allclose(outputs.loss_sums / outputs.positive_counts, expected["losses"], atol=1e-3)
    # At a learning rate of 1, SGD's first momentum is minus the gradient, doubled for a bias.
    actual = {
        name.removeprefix("momentum/"): np.linalg.norm(array) / (2 if name.endswith(".bias") else 1)
        for name, array in step.get_arrays().items()
        if name.startswith("momentum/")
    }
    expected_norms = dict(zip(expected["gradient_names"], expected["gradient_norms"], strict=True))
    assert actual == pytest.approx(expected_norms, rel=0.005)
