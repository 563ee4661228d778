"""The metrics of `evaluate`, for users' own loops."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import compute_area
from refinedet_gluon.config.choices import METRICS
from refinedet_gluon.config.fields import make_choice_parser, parse_argument
from refinedet_gluon.evaluation.scores import EvaluationResult, evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.runtime.errors import InputError


class DetectionMetric:
    """Accumulates images, and computes their mean AP by `metric`: "voc07", "voc12" or "coco"."""

    def __init__(self, classes: Sequence[str], metric: str = "voc07") -> None:
        self.classes = tuple(classes)
        self.metric = parse_argument("metric", metric, make_choice_parser(list(METRICS)))
        self.reset()

    def reset(self) -> None:
        self._detections: list[Detections] = []
        self._labels: list[GroundTruthTable] = []

    def update(
        self, detections: Detections, boxes: ArrayLike, class_ids: ArrayLike, ignored: ArrayLike = False
    ) -> None:
        """Adds one image: its detections at a threshold of 0, and its `boxes` (M, 4) in the same pixels.

        `class_ids` (M,) index `classes`, and -1 is padding. `ignored` (M,) marks difficult or crowd boxes.
        """
        corners, ids = (
            np.asarray(boxes, np.float64).reshape(-1, 4),
            np.asarray(class_ids).astype(int).reshape(-1),
        )
        if (
            detections.classes != self.classes
            or len(ids) != len(corners)
            or ids.max(initial=0) >= len(self.classes)
        ):
            raise InputError("expected detections of the metric's classes, and one of their ids for each box")
        columns = (
            np.full(len(ids), len(self._labels)),
            ids,
            np.broadcast_to(np.asarray(ignored, bool), len(ids)),
            corners,
            compute_area(corners),
        )
        self._labels.append(GroundTruthTable(*(column[ids >= 0] for column in columns)))
        self._detections.append(Detections.from_rows(detections.to_numpy(), self.classes))

    def compute(self) -> EvaluationResult:
        if not self._labels:
            raise InputError("the metric has no images; call `update` first")
        ground_truth = GroundTruthTable(*map(np.concatenate, zip(*self._labels, strict=True)))
        return evaluate_detections(
            DetectionTable.from_detections(self._detections), ground_truth, self.classes, self.metric
        )
