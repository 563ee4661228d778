"""Detection errors by kind and object size, and the AP that they cost.

The kinds and their costs follow Bolya et al., "TIDE", ECCV 2020.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from refinedet_gluon.evaluation.tables import (
    DetectionTable,
    GroundTruthTable,
    mark_first_matches,
    match_detections,
)
from refinedet_gluon.evaluation.voc import compute_precision_recall, compute_voc12_ap

_MIN_LOCATED_IOU = 0.1


class Outcome(IntEnum):
    CORRECT = 0
    IGNORED = 1  # it matches a difficult or crowd box
    MISSED = 2  # a box that no detection is near
    WRONG_CLASS = 3
    BADLY_PLACED = 4
    DUPLICATE = 5
    BACKGROUND = 6

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")


ERROR_KINDS = tuple(outcome for outcome in Outcome if outcome >= Outcome.MISSED)


@dataclass(frozen=True)
class ErrorAnalysis:
    detections: DetectionTable  # by descending score
    ground_truth: GroundTruthTable
    outcomes: np.ndarray  # (N,) an `Outcome` for each detection
    targets: np.ndarray  # (N,) the index of the box that each detection is about, or -1
    is_found: np.ndarray  # (M,) whether a correct detection has the box
    is_missed: np.ndarray  # (M,)

    @classmethod
    def from_tables(cls, detections: DetectionTable, ground_truth: GroundTruthTable) -> "ErrorAnalysis":
        detections = detections.where(np.argsort(-detections.scores, kind="stable"))
        matches = match_detections(detections, ground_truth, same_class=True)
        other_matches = match_detections(detections, ground_truth, same_class=False)
        near_matches = match_detections(detections, ground_truth, same_class=True, min_iou=_MIN_LOCATED_IOU)
        conditions = {
            Outcome.IGNORED: np.append(ground_truth.ignored, False)[matches],
            Outcome.CORRECT: mark_first_matches(matches),
            Outcome.DUPLICATE: matches >= 0,
            Outcome.WRONG_CLASS: other_matches >= 0,
            Outcome.BADLY_PLACED: near_matches >= 0,
        }
        outcomes = np.select(list(conditions.values()), list(map(int, conditions)), int(Outcome.BACKGROUND))
        targets = np.select([matches >= 0, other_matches >= 0], [matches, other_matches], near_matches)
        box_indices = np.arange(len(ground_truth.boxes))
        is_found = np.isin(box_indices, targets[outcomes == Outcome.CORRECT])
        is_missed = ~np.isin(box_indices, targets) & ~ground_truth.ignored
        return cls(detections, ground_truth, outcomes, targets, is_found, is_missed)

    def measure_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the square roots of the areas of each detection's object (N,), and of each box (M,)."""
        own_sizes, box_sizes = (
            np.sqrt(np.abs(np.prod(table.boxes[:, 2:] - table.boxes[:, :2], axis=1)))
            for table in (self.detections, self.ground_truth)
        )
        return np.where(self.targets >= 0, np.append(box_sizes, 0)[self.targets], own_sizes), box_sizes

    def compute_corrected_ap(
        self, is_corrected: np.ndarray, is_removed: np.ndarray, num_classes: int
    ) -> float:
        """Returns the mean AP at IoU 0.5 without the errors among `is_corrected` (N,) and `is_removed` (M,).

        The best wrong detection of a box that was not found becomes correct, and other errors are deleted.
        """
        detections, ground_truth = self.detections, self.ground_truth
        is_corrected = is_corrected & (self.outcomes >= Outcome.MISSED)
        is_available = np.append(~self.is_found & ~ground_truth.ignored, False)[self.targets]
        is_replaced = mark_first_matches(np.where(is_corrected & is_available, self.targets, -1))
        class_ids, boxes, targets = (
            detections.class_ids.copy(),
            detections.boxes.copy(),
            self.targets[is_replaced],
        )
        class_ids[is_replaced], boxes[is_replaced] = (
            ground_truth.class_ids[targets],
            ground_truth.boxes[targets],
        )
        curves = compute_precision_recall(
            detections._replace(class_ids=class_ids, boxes=boxes).where(is_replaced | ~is_corrected),
            ground_truth._replace(ignored=ground_truth.ignored | (is_removed & self.is_missed)),
            num_classes,
        )
        labelled_ids = np.flatnonzero(ground_truth.count_boxes(num_classes)).tolist()
        return float(np.mean([compute_voc12_ap(curves[k]) if k in curves else 1 for k in labelled_ids]))
