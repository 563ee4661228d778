"""A whole split's boxes as flat columns, so that evaluation needs no Python loop over images."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import compute_iou
from refinedet_gluon.data.sample import Sample


class DetectionTable(NamedTuple):
    images: np.ndarray  # (N,) indices into the split's samples
    class_ids: np.ndarray  # (N,) indices into the data's classes
    scores: np.ndarray  # (N,)
    boxes: np.ndarray  # (N, 4)

    @classmethod
    def from_rows(cls, rows: np.ndarray | Sequence[Sequence[float]]) -> DetectionTable:
        """`rows` (N, 7) hold the image index, class id, score and box."""
        table = np.asarray(rows, np.float64).reshape(-1, 7)
        return cls(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2], table[:, 3:])

    @classmethod
    def from_detections(cls, per_image: Iterable[Detections]) -> DetectionTable:
        rows = [
            np.column_stack(
                [np.full(len(detections), index), detections.class_ids, detections.scores, detections.boxes]
            )
            for index, detections in enumerate(per_image)
        ]
        return cls.from_rows(np.concatenate(rows))

    def where(self, selection: np.ndarray) -> DetectionTable:
        """Returns the rows selected by a mask or an index array."""
        return DetectionTable(*(column[selection] for column in self))

    def remap_classes(self, new_ids: Sequence[int]) -> DetectionTable:
        """Replaces class id k with `new_ids[k]`, and drops the rows where that is -1."""
        class_ids = np.asarray(new_ids)[self.class_ids]
        return self._replace(class_ids=class_ids).where(class_ids >= 0)


class GroundTruthTable(NamedTuple):
    images: np.ndarray  # (M,)
    class_ids: np.ndarray  # (M,)
    ignored: np.ndarray  # (M,) difficult or crowd
    boxes: np.ndarray  # (M, 4)
    areas: np.ndarray  # (M,)

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> GroundTruthTable:
        difficult, crowd, class_ids, boxes, areas = (
            np.concatenate([getattr(sample, name) for sample in samples])
            for name in ("difficult", "crowd", "class_ids", "boxes", "areas")
        )
        images = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
        return cls(images, class_ids, difficult | crowd, boxes, areas)

    def count_boxes(self, num_classes: int) -> np.ndarray:
        """Returns each class's number of boxes (K,) that count towards recall."""
        return np.bincount(self.class_ids[~self.ignored], minlength=num_classes)


def match_detections(
    detections: DetectionTable, ground_truth: GroundTruthTable, *, same_class: bool, min_iou: float = 0.5
) -> np.ndarray:
    """Returns for each detection (N,) its image's box with the highest IoU above `min_iou`, or -1."""
    num_classes = int(max(detections.class_ids.max(initial=0), ground_truth.class_ids.max(initial=0))) + 1
    detection_keys, box_keys = (
        table.images * num_classes + table.class_ids * same_class for table in (detections, ground_truth)
    )
    order = np.argsort(box_keys, kind="stable")
    start, end = (np.searchsorted(box_keys[order], detection_keys, side) for side in ("left", "right"))
    matches, best_iou = np.full(len(start), -1), np.full(len(start), min_iou)
    # Iteration i compares every detection with the i-th box of its group, so memory stays linear.
    active = np.flatnonzero(start < end)
    while len(active):
        candidates = order[start[active]]
        iou = compute_iou(detections.boxes.take(active, axis=0), ground_truth.boxes.take(candidates, axis=0))
        is_better = iou > best_iou[active]
        matches[active[is_better]], best_iou[active[is_better]] = candidates[is_better], iou[is_better]
        start[active] += 1
        active = active[start[active] < end[active]]
    return matches


def mark_first_matches(matches: np.ndarray) -> np.ndarray:
    """Marks the first detection to match each box. `matches` (N,) must be sorted by descending score."""
    is_first = np.zeros(len(matches), bool)
    matched = np.flatnonzero(matches >= 0)
    is_first[matched[np.unique(matches[matched], return_index=True)[1]]] = True
    return is_first
