"""PASCAL VOC's average precision."""

from typing import NamedTuple

import numpy as np

from refinedet_gluon.evaluation.tables import (
    DetectionTable,
    GroundTruthTable,
    mark_first_matches,
    match_detections,
)


class PrecisionRecallCurve(NamedTuple):
    """One point for each detection of a class, by descending score."""

    recall: np.ndarray
    precision: np.ndarray
    scores: np.ndarray


def compute_precision_recall(
    detections: DetectionTable, ground_truth: GroundTruthTable, num_classes: int
) -> dict[int, PrecisionRecallCurve]:
    """Returns the curve at IoU 0.5 of each class that has boxes. Matches of ignored boxes are excluded."""
    matches = match_detections(detections, ground_truth, same_class=True)
    counted = np.flatnonzero(~np.append(ground_truth.ignored, False)[matches])
    by_class = counted[np.argsort(detections.class_ids[counted].astype(np.uint16), kind="stable")]
    bounds = np.searchsorted(detections.class_ids[by_class], np.arange(num_classes + 1))
    curves = {}
    for class_id, box_count in enumerate(ground_truth.count_boxes(num_classes)):
        if box_count:
            indices = by_class[bounds[class_id] : bounds[class_id + 1]]
            indices = indices[np.argsort(-detections.scores[indices], kind="stable")]
            true_positives = np.cumsum(mark_first_matches(matches[indices]))
            curves[class_id] = PrecisionRecallCurve(
                true_positives / box_count,
                true_positives / np.arange(1, len(indices) + 1),
                detections.scores[indices],
            )
    return curves


def compute_voc07_ap(curve: PrecisionRecallCurve) -> float:
    """The 11-point metric. Its points are i / 10, not i * 0.1, so that a recall of 3/10 reaches 0.3."""
    indices = np.searchsorted(curve.recall, np.arange(11) / 10)
    return float(np.pad(_interpolate_precision(curve), (0, 1))[indices].mean())


def compute_voc12_ap(curve: PrecisionRecallCurve) -> float:
    """The area under the interpolated curve, which is the metric of VOC2010 and later."""
    return float(np.sum(np.diff(curve.recall, prepend=0) * _interpolate_precision(curve)))


def _interpolate_precision(curve: PrecisionRecallCurve) -> np.ndarray:
    """Returns the maximum precision at each recall or higher."""
    return np.maximum.accumulate(curve.precision[::-1])[::-1]
