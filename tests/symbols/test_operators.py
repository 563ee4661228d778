"""Each operator against its oracle, eager and hybridized."""

import numpy as np
import oracles
import pytest

from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.symbols.box_coding import DecodeBoxes, EncodeBoxes
from refinedet_gluon.symbols.hard_negatives import MineHardNegatives
from refinedet_gluon.symbols.matching import MatchAnchors
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.refine_anchors import RefineAnchors
from refinedet_gluon.symbols.targets import ArmTargets, OdmTargets


@pytest.fixture(params=["eager", "hybridized"])
def run_block(request):
    def call(block, *arrays):
        block.hybridize(request.param == "hybridized")
        outputs = block(*(mx.nd.array(array) for array in arrays))
        return outputs.asnumpy() if isinstance(outputs, mx.nd.NDArray) else [out.asnumpy() for out in outputs]

    return call


def make_boxes(rng, *shape):
    """The sides vary widely, because a box inside two anchors of equal area would be a tie."""
    corner = rng.uniform(0, 200, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(15, 90, (*shape, 2))], axis=-1).astype(np.float32)


def make_padded_labels(rng, counts, classes):
    max_num_boxes = max(*counts, 1)
    labels = rng.integers(0, classes, (len(counts), max_num_boxes))
    labels[np.arange(max_num_boxes) >= np.array(counts)[:, None]] = -1
    return make_boxes(rng, len(counts), max_num_boxes), labels  # the padding holds plausible boxes


def test_encoding_matches_the_oracle_and_decoding_inverts_it(run_block):
    boxes, anchors = make_boxes(np.random.default_rng(0), 2, 3, 40)
    expected = [
        [oracles.encode_box(*pair) for pair in zip(*image, strict=True)]
        for image in zip(boxes, anchors, strict=True)
    ]
    offsets = run_block(EncodeBoxes(), boxes, anchors)
    np.testing.assert_allclose(offsets, expected, atol=1e-4)
    np.testing.assert_allclose(run_block(DecodeBoxes(), offsets, anchors), boxes, atol=1e-3)


@pytest.mark.parametrize("offset_std", [1, 1e4])
def test_refinement_with_shared_anchors(run_block, offset_std):
    rng = np.random.default_rng(1)
    anchors, offsets = make_boxes(rng, 1, 40), rng.normal(0, offset_std, (3, 40, 4))
    expected = [
        [oracles.decode_box(*pair) for pair in zip(image, anchors[0], strict=True)] for image in offsets
    ]
    np.testing.assert_allclose(run_block(RefineAnchors(), offsets, anchors), expected, rtol=1e-3, atol=1e-3)


def test_consecutive_decodings_match_the_oracle(run_block):
    rng = np.random.default_rng(2)
    anchors, (first, second) = make_boxes(rng, 1, 40), rng.normal(0, 2, (2, 3, 40, 4))
    expected = [
        [
            oracles.decode_box(later_offset, oracles.decode_box(offset, anchor))
            for offset, later_offset, anchor in zip(*image, anchors[0], strict=True)
        ]
        for image in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(run_block(DecodeBoxes(), first, anchors, second), expected, atol=1e-3)


def test_refinement_has_no_gradient():
    offsets = mx.nd.ones((1, 5, 4))
    offsets.attach_grad()
    with mx.autograd.record():
        total = RefineAnchors()(offsets, mx.nd.array(make_boxes(np.random.default_rng(0), 1, 5))) + offsets
    total.backward()
    assert (offsets.grad.asnumpy() == 1).all()


def test_negative_filter_matches_a_softmax_threshold(run_block):
    logits = np.random.default_rng(2).normal(0, 4, (3, 200, 2))
    logits[0, :2] = [[1e4, -1e4], [-1e4, 1e4]]
    expected = oracles.compute_softmax(logits)[..., 0] <= 0.99
    assert 0.05 < 1 - expected.mean() < 0.5
    np.testing.assert_array_equal(run_block(NegativeFilter(), logits), expected)


@pytest.mark.parametrize("max_num_boxes", [None, 2])
def test_boxes_with_the_same_best_anchor_match_distinct_anchors(run_block, max_num_boxes):
    anchors = [[[0, 0, 10, 10], [8, 8, 20, 20], [50, 50, 60, 60], [0, 0, 10, 13], [70, 70, 80, 80]]]
    boxes = [[[8, 8, 19, 19], [8, 8, 20, 20]]]
    assert run_block(MatchAnchors(max_num_boxes=max_num_boxes), anchors, boxes).tolist() == [
        [-1, 1, -1, 0, -1]
    ]


@pytest.mark.parametrize("sets_max_num_boxes", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_matching_of_overlapping_boxes_matches_the_oracle(run_block, seed, sets_max_num_boxes):
    rng = np.random.default_rng(seed)
    anchors = make_boxes(rng, 2, 300)
    boxes = (make_boxes(rng, 2, 1) + rng.uniform(-4, 4, (2, 12, 4))).astype(np.float32)
    boxes[0, 5] += 1000  # touches no anchor
    actual = run_block(MatchAnchors(max_num_boxes=12 if sets_max_num_boxes else None), anchors, boxes)
    assert actual.tolist() == [oracles.match_anchors(*image) for image in zip(anchors, boxes, strict=True)]


def test_wrong_max_num_boxes_raises_an_error(run_block):
    rng = np.random.default_rng(0)
    with pytest.raises(mx.MXNetError):
        run_block(MatchAnchors(max_num_boxes=4), make_boxes(rng, 1, 99), make_boxes(rng, 1, 8))


def test_mining_matches_the_oracle(run_block):
    rng = np.random.default_rng(3)
    losses = rng.uniform(0, 5, (4, 100))
    positive = rng.random((4, 100)) < [[0.05], [0], [0.5], [0.05]]
    candidate = ~positive & (rng.random((4, 100)) < [[0.8], [0.8], [0.8], [0]])
    mined = run_block(MineHardNegatives(background_negatives=7), losses, candidate, positive)
    for row in range(4):
        expected = oracles.mine_negatives(losses[row], candidate[row], 3 * positive[row].sum() or 7)
        assert np.flatnonzero(mined[row]).tolist() == sorted(expected)


def test_mining_selects_exactly_num_negatives_among_tied_losses(run_block):
    positive = np.arange(50)[None] < 4
    assert run_block(MineHardNegatives(), np.ones((1, 50)), ~positive, positive).sum() == 12


CASES = {
    "mixed": {"counts": [5, 0, 9]},
    "max_num_boxes": {"counts": [5, 0, 9], "max_num_boxes": 9},
    "no boxes": {"counts": [0, 0]},
    "background negatives": {"counts": [0, 2], "background_negatives": 5},
    "500 boxes": {"counts": [500]},
    "one class": {"counts": [3, 4], "classes": 1},
    "all background": {"counts": [3, 4], "keep_fraction": 0},
}


@pytest.mark.parametrize("stage", ["arm", "odm"])
@pytest.mark.parametrize("case", CASES)
def test_targets_match_the_oracle(run_block, stage, case):
    options = dict(CASES[case])
    counts, classes, keep_fraction = (
        options.pop("counts"),
        options.pop("classes", 4),
        options.pop("keep_fraction", 0.7),
    )
    rng = np.random.default_rng(4)
    boxes, labels = make_padded_labels(rng, counts, classes)
    anchors = make_boxes(rng, len(counts), 700)
    logits = rng.normal(0, 2, (len(counts), 700, 2 if stage == "arm" else classes + 1))
    log_probs = np.log(oracles.compute_softmax(logits))
    if stage == "arm":
        actual = run_block(ArmTargets(**options), anchors[:1], log_probs, boxes, labels)
        anchors[:], labels, keep_mask = anchors[0], np.zeros_like(labels), np.ones(logits.shape[:2])
    else:
        keep_mask = rng.random(logits.shape[:2]) < keep_fraction
        actual = run_block(OdmTargets(**options), anchors, log_probs, boxes, labels, keep_mask)
    for n, count in enumerate(counts):
        background_negatives = options.get("background_negatives", 0)
        expected = oracles.assign_targets(
            anchors[n], logits[n], boxes[n, :count], labels[n, :count], keep_mask[n], background_negatives
        )
        np.testing.assert_array_equal(actual[0][n], expected[0])
        np.testing.assert_allclose(actual[1][n], expected[1], atol=1e-3)
        assert (actual[0][n] > 0).sum() >= count  # the filter never removes a positive


@pytest.mark.parametrize("offset_std", [1e3, 1e30])
def test_targets_stay_finite_after_huge_offsets(run_block, offset_std):
    rng = np.random.default_rng(5)
    boxes, labels = make_padded_labels(rng, [6, 0], 3)
    offsets = rng.normal(0, offset_std, (2, 200, 4))
    offsets[:, ::4] = 0
    refined = run_block(RefineAnchors(), offsets, make_boxes(rng, 1, 200))
    log_probs = np.log(oracles.compute_softmax(rng.normal(0, 1, (2, 200, 4))))
    classes, targets = run_block(OdmTargets(), refined, log_probs, boxes, labels, np.ones((2, 200)))
    assert np.isfinite(refined).all() and np.isfinite(targets).all()
    assert np.flatnonzero(classes[0] > 0).tolist() == [
        a for a, b in enumerate(oracles.match_anchors(refined[0], boxes[0])) if b >= 0
    ]
