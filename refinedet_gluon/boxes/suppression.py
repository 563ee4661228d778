"""Soft-NMS and box voting, which run on one image's detections after the graph's own NMS."""

from collections.abc import Callable

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import compute_iou

_SOFT_NMS_IOU, _VOTING_IOU = 0.3, 0.45

# Maps the remaining rows (M, 6) of one class, the best one's index and each row's IoU with it (M,), to the
# rows to output and the rows that remain.
type _Step = Callable[[np.ndarray, int, np.ndarray], tuple[np.ndarray, np.ndarray]]


def apply_soft_nms(detections: Detections, score_threshold: float) -> Detections:
    """Linear soft-NMS: a box that overlaps a better one of its class has its score multiplied by 1 - IoU."""

    def decay_scores(rows: np.ndarray, best: int, ious: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        decayed = _scale_scores(rows, np.where(ious > _SOFT_NMS_IOU, 1 - ious, 1))
        return rows[[best]], decayed[decayed[:, 1] > score_threshold]

    return _suppress_greedily(detections, decay_scores)


def apply_box_voting(
    detections: Detections, score_threshold: float, *, keep_voters: bool = False
) -> Detections:
    """Replaces each cluster by its score-weighted mean box, with its best score.

    With `keep_voters`, as on COCO, each merged box is also kept, with its score multiplied by 1 - IoU.
    """

    def merge_cluster(rows: np.ndarray, best: int, ious: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_voter = ious >= _VOTING_IOU
        box = np.average(rows[is_voter, 2:], axis=0, weights=rows[is_voter, 1])
        voters = _scale_scores(rows, 1 - ious)[is_voter & keep_voters]
        return np.vstack([[*rows[best, :2], *box], voters[voters[:, 1] > score_threshold]]), rows[~is_voter]

    return _suppress_greedily(detections, merge_cluster)


def _suppress_greedily(detections: Detections, step: _Step) -> Detections:
    """For each class, applies `step` to the best remaining row until no row remains."""
    table = detections.to_numpy()
    outputs = [table[:0]]
    for class_id in np.unique(detections.class_ids):
        rows = table[detections.class_ids == class_id]
        while len(rows):
            best = int(rows[:, 1].argmax())
            ious = compute_iou(rows[:, 2:], rows[best, 2:])
            ious[best] = 1  # even if the box has no area
            output, rows = step(rows, best, ious)
            outputs.append(output)
    return Detections.from_rows(np.concatenate(outputs), detections.classes)


def _scale_scores(rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return np.column_stack([rows[:, 0], rows[:, 1] * factors, rows[:, 2:]])
