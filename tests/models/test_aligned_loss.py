"""The task-aligned and distillation losses, against the oracles."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from support import SHAPES

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.models.aligned_loss import AlignedLoss
from refinedet_gluon.models.distillation_loss import DistillationLoss
from refinedet_gluon.runtime.framework import mx

SPEC = ModelSpec("resnet18", (64, 64), SHAPES)
ANCHORS = build_anchor_grid(SPEC)
BOX_WEIGHT = 2.5


def make_outputs(rng, batch_size):
    return [rng.normal(0, 1, (batch_size, len(ANCHORS), width)) for width in (4, 2, 4, len(SHAPES) + 1)]


def make_labels(rng, box_counts):
    """The boxes overlap, some are under 16 pixels, and the padding holds plausible boxes."""
    corners = rng.uniform(0, 30, (len(box_counts), 8, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(5, 34, corners.shape)], axis=2)
    labels = rng.integers(0, len(SHAPES), boxes.shape[:2])
    labels[np.arange(8) >= np.array(box_counts)[:, None]] = -1
    return boxes, labels


def run_loss(block, arrays, hybridize=True):
    block.initialize()
    block.hybridize(hybridize)
    sums, counts, _ = block(*map(mx.nd.array, arrays))
    return sums.asnumpy(), counts.asnumpy()


def decode_boxes(offsets, anchors):
    return [oracles.decode_box(*pair) for pair in zip(offsets, anchors, strict=True)]


def compute_stage_loss(predicted_boxes, logits, target_boxes, class_targets):
    """Returns the box loss, the class loss and the positives."""
    quality = class_targets[:, 1:].sum(axis=1)
    gious = [oracles.compute_giou(*pair) for pair in zip(predicted_boxes, target_boxes, strict=True)]
    class_loss = -(class_targets * np.log(oracles.compute_softmax(logits))).sum()
    return np.array([BOX_WEIGHT * quality @ (1 - np.array(gious)), class_loss, quality.sum()])


def compute_image_loss(arm_loc, arm_conf, odm_loc, odm_conf, boxes, labels, two_step):
    refined = decode_boxes(arm_loc, ANCHORS)
    predicted = decode_boxes(odm_loc, refined if two_step else ANCHORS)
    boxes, labels = boxes[labels >= 0], labels[labels >= 0]
    class_targets, target_boxes = np.zeros_like(odm_conf), ANCHORS.astype(float)
    positives = oracles.assign_aligned(ANCHORS, predicted, oracles.compute_softmax(odm_conf), boxes, labels)
    for index, (quality, box_index) in positives.items():
        class_targets[index, labels[box_index] + 1], target_boxes[index] = quality, boxes[box_index]
    class_targets[:, 0] = 1 - class_targets.sum(axis=1)
    object_targets = np.column_stack([class_targets[:, 0], 1 - class_targets[:, 0]])
    return [
        compute_stage_loss(refined, arm_conf, target_boxes, object_targets) * [0.5, 0.5, 1],
        compute_stage_loss(predicted, odm_conf, target_boxes, class_targets),
    ]


@pytest.mark.parametrize(
    ("seed", "hybridize", "two_step"), [(0, False, True), (1, True, True), (2, True, False)]
)
def test_aligned_loss_matches_the_oracle(seed, hybridize, two_step):
    rng = np.random.default_rng(seed)
    arrays = [*make_outputs(rng, 4), *make_labels(rng, [8, 1, 0, 5])]
    expected = np.sum([compute_image_loss(*image, two_step) for image in zip(*arrays, strict=True)], axis=0)
    block = AlignedLoss(replace(SPEC, two_step=two_step), box_weight=BOX_WEIGHT)
    sums, counts = run_loss(block, arrays, hybridize)
    np.testing.assert_allclose(sums, expected[:, :2].ravel(), rtol=1e-4)
    np.testing.assert_allclose(counts, expected[:, 2].repeat(2), rtol=1e-4)


def test_class_weight_multiplies_only_the_cross_entropy_among_the_object_classes():
    rng = np.random.default_rng(5)
    arrays = [*make_outputs(rng, 1), *make_labels(rng, [6])]
    arm_loc, _, odm_loc, odm_conf, boxes, labels = (array[0] for array in arrays)
    predicted = decode_boxes(odm_loc, decode_boxes(arm_loc, ANCHORS))
    positives = oracles.assign_aligned(
        ANCHORS, predicted, oracles.compute_softmax(odm_conf), boxes[:6], labels[:6]
    )
    log_probs = np.log(oracles.compute_softmax(odm_conf[:, 1:]))
    cross_entropy = -sum(
        quality * log_probs[index, labels[box]] for index, (quality, box) in positives.items()
    )
    plain, weighted = (run_loss(AlignedLoss(SPEC, box_weight=1, class_weight=w), arrays)[0] for w in (1, 3))
    np.testing.assert_allclose(weighted - plain, [0, 0, 0, 2 * cross_entropy], atol=1e-3)


@pytest.mark.parametrize("two_step", [True, False])
def test_final_box_loss_trains_the_arms_offsets_if_it_uses_them(two_step):
    rng = np.random.default_rng(7)
    arrays = list(map(mx.nd.array, [*make_outputs(rng, 1), *make_labels(rng, [4])]))
    arrays[0].attach_grad()
    block = AlignedLoss(replace(SPEC, two_step=two_step), box_weight=1)
    block.initialize()
    with mx.autograd.record():
        sums = block(*arrays)[0]
    sums.backward(mx.nd.array([0, 0, 1, 0]))
    assert arrays[0].grad.asnumpy().any() == two_step


def test_certain_background_has_no_gradient():
    """AdamW would follow even a tiny constant gradient, until the logits diverge."""
    rng = np.random.default_rng(6)
    arrays = list(map(mx.nd.array, [*make_outputs(rng, 1), *make_labels(rng, [0])]))
    for logits in arrays[1:4:2]:
        logits[:, :, 0] = 100
        logits.attach_grad()
    block = AlignedLoss(SPEC, box_weight=1, class_weight=3)
    block.initialize()
    with mx.autograd.record():
        sums = block(*arrays)[0]
    sums.backward()
    assert all(logits.grad.abs().max() < 1e-30 for logits in arrays[1:4:2])


def test_batch_without_objects_has_only_a_background_loss():
    rng = np.random.default_rng(3)
    outputs = make_outputs(rng, 2)
    sums, counts = run_loss(AlignedLoss(SPEC, box_weight=1), [*outputs, *make_labels(rng, [0, 0])])
    arm_loss, odm_loss = (-np.log(oracles.compute_softmax(logits)[..., 0]).sum() for logits in outputs[1::2])
    np.testing.assert_allclose(sums, [0, arm_loss / 2, 0, odm_loss], rtol=1e-4)
    assert not counts.any()


@pytest.mark.filterwarnings("ignore:The 7-th input")  # the teacher's ARM logits are not distilled
def test_distillation_terms_match_the_oracle():
    rng = np.random.default_rng(4)
    student, teacher, labels = make_outputs(rng, 2), make_outputs(rng, 2), make_labels(rng, [3, 2])
    features, targets = ([rng.normal(3, 2, (2, 5, side, side)) for side in (4, 2)] for _ in range(2))
    targets[0][:, 0] = 0  # a constant channel
    block = DistillationLoss(SPEC, box_weight=BOX_WEIGHT)
    sums, counts = run_loss(block, [*student, *features, *teacher, *targets, *labels])

    def decode_image(outputs, index):
        return decode_boxes(outputs[2][index], decode_boxes(outputs[0][index], ANCHORS))

    box_loss, class_loss, positives = sum(
        compute_stage_loss(
            decode_image(student, n),
            student[3][n],
            decode_image(teacher, n),
            oracles.compute_softmax(teacher[3][n]),
        )
        for n in range(2)
    )
    statistics = {"axis": (0, 2, 3), "keepdims": True}
    feature_loss = 4 * sum(
        np.mean((actual - (target - target.mean(**statistics)) / (target.std(**statistics) + 1e-9)) ** 2)
        for actual, target in zip(features, targets, strict=True)
    )
    label_sums, _ = run_loss(AlignedLoss(SPEC, box_weight=BOX_WEIGHT), [*student, *labels])
    np.testing.assert_allclose(sums, [*label_sums, box_loss, class_loss, 2 * feature_loss], rtol=1e-4)
    np.testing.assert_allclose(counts[4:], [positives, positives, 2], rtol=1e-4)
