"""Choosing the score threshold at which a model is most useful."""

from collections.abc import Mapping

import numpy as np

from refinedet_gluon.evaluation.voc import PrecisionRecallCurve

_THRESHOLDS = np.arange(5, 96) / 100
_SMOOTHING_WINDOW = np.hanning(15)  # so that the result is the middle of a plateau, not a spike of noise


def select_best_threshold(curves: Mapping[int, PrecisionRecallCurve]) -> float | None:
    """Returns the threshold with the highest mean F1 over the classes, or None if F1 is always 0."""
    f1_sums = np.zeros(len(_THRESHOLDS))
    for recall, precision, scores in curves.values():
        f1_scores = np.append(0, 2 * recall * precision / np.maximum(recall + precision, 1e-12))
        f1_sums += f1_scores[np.searchsorted(-scores, -_THRESHOLDS, side="right")]
    smoothed = np.convolve(f1_sums, _SMOOTHING_WINDOW, "same").round(9)
    return float(np.median(_THRESHOLDS[smoothed == smoothed.max()]).round(2)) if f1_sums.any() else None


def count_outcomes(curve: PrecisionRecallCurve, box_count: int, threshold: float) -> np.ndarray:
    """Returns a class's numbers (3,) of correct detections, detections and boxes at `threshold`."""
    count = int(np.count_nonzero(curve.scores >= threshold))
    return np.array([round(curve.recall[count - 1] * box_count) if count else 0, count, box_count])


def compute_rates(correct_count: int, detection_count: int, box_count: int) -> dict[str, float]:
    """Without detections, the precision is 0."""
    return {
        "precision": correct_count / max(detection_count, 1),
        "recall": correct_count / max(box_count, 1),
        "f1": 2 * correct_count / max(detection_count + box_count, 1),
    }
