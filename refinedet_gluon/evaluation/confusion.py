"""The confusion matrix of a split's detections."""

import numpy as np

from refinedet_gluon.evaluation.tables import (
    DetectionTable,
    GroundTruthTable,
    mark_first_matches,
    match_detections,
)


def compute_confusion_matrix(
    detections: DetectionTable, ground_truth: GroundTruthTable, num_classes: int, score_threshold: float
) -> np.ndarray:
    """Returns counts (K + 1, K + 1) by true and predicted class, for scores of at least `score_threshold`.

    The last row holds false positives, duplicates included, and the last column false negatives.
    """
    indices = np.flatnonzero(detections.scores >= score_threshold)
    detections = detections.where(indices[np.argsort(-detections.scores[indices], kind="stable")])
    matches = match_detections(detections, ground_truth, same_class=False)
    is_counted = ~np.append(ground_truth.ignored, False)[matches]
    matched_ids = np.pad(ground_truth.class_ids, (0, 1))[matches]
    true_ids = np.where(mark_first_matches(matches), matched_ids, num_classes)
    is_missed = ~ground_truth.ignored
    is_missed[matches[matches >= 0]] = False

    counts = np.zeros((num_classes + 1, num_classes + 1), int)
    np.add.at(counts, (true_ids[is_counted], detections.class_ids[is_counted]), 1)
    np.add.at(counts, (ground_truth.class_ids[is_missed], num_classes), 1)
    return counts
