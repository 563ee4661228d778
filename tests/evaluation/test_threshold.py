"""The score threshold that training records."""

import numpy as np
import pytest

from refinedet_gluon.evaluation.threshold import select_best_threshold
from refinedet_gluon.evaluation.voc import PrecisionRecallCurve


def make_curve(true_scores, false_scores):
    scores = np.array([*true_scores, *false_scores])
    order = np.argsort(-scores)
    true_counts = np.cumsum(order < len(true_scores))
    return PrecisionRecallCurve(
        true_counts / max(1, len(true_scores)), true_counts / np.arange(1, len(scores) + 1), scores[order]
    )


def test_threshold_is_midway_between_separable_scores():
    curves = {0: make_curve([0.9, 0.6], [0.1]), 1: make_curve([0.7], [0.2, 0.15])}
    assert select_best_threshold(curves) == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("midpoint", [0.2, 0.45, 0.7])
def test_threshold_is_where_equally_frequent_score_distributions_cross(midpoint):
    rng = np.random.default_rng(0)
    curve = make_curve(rng.normal(midpoint + 0.1, 0.06, 2000), rng.normal(midpoint - 0.1, 0.06, 2000))
    assert select_best_threshold({0: curve}) == pytest.approx(midpoint, abs=0.02)


def test_there_is_no_threshold_without_a_true_positive():
    assert select_best_threshold({0: make_curve([], [0.5]), 1: make_curve([], [])}) is None
