"""Labels that the detections suggest are wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refinedet_gluon.data.sample import Sample
from refinedet_gluon.evaluation.errors import ErrorAnalysis, Outcome
from refinedet_gluon.evaluation.tables import mark_first_matches

_CONFIDENT_FRACTION = 0.85  # of the median score of a class's correct detections


class LabelError(NamedTuple):
    file: str
    box: tuple[float, ...]  # the detection's x1, y1, x2, y2
    class_name: str  # the detection's
    score: float
    labelled_class: str | None  # None if the object has no label


def find_label_errors(analysis: ErrorAnalysis) -> np.ndarray:
    """Returns the indices of the detections that contradict a label or lack one, by descending score."""
    detections, outcomes, targets = analysis.detections, analysis.outcomes, analysis.targets
    is_target_found = np.append(analysis.is_found, False)[targets]
    is_counted = ~np.append(analysis.ground_truth.ignored, False)[targets]
    is_contradiction = mark_first_matches(
        np.where((outcomes == Outcome.WRONG_CLASS) & ~is_target_found, targets, -1)
    )
    # In a crowd, an unlabelled object overlaps a neighbour that has its own detection.
    lacks_label = (outcomes == Outcome.BACKGROUND) | ((outcomes == Outcome.BADLY_PLACED) & is_target_found)
    for class_id in np.unique(detections.class_ids[lacks_label]):
        is_class = detections.class_ids == class_id
        if len(correct_scores := detections.scores[is_class & (outcomes == Outcome.CORRECT)]):
            lacks_label &= ~is_class | (detections.scores >= _CONFIDENT_FRACTION * np.median(correct_scores))
    return np.flatnonzero((is_contradiction | lacks_label) & is_counted)


def describe_label_errors(
    analysis: ErrorAnalysis, samples: Sequence[Sample], classes: Sequence[str]
) -> list[LabelError]:
    indices = find_label_errors(analysis)
    columns = (*analysis.detections.where(indices), analysis.outcomes[indices], analysis.targets[indices])
    return [
        LabelError(
            str(samples[image_index].image),
            tuple(round(value, 2) for value in box),
            classes[class_id],
            round(score, 5),
            classes[analysis.ground_truth.class_ids[target]] if outcome == Outcome.WRONG_CLASS else None,
        )
        for image_index, class_id, score, box, outcome, target in zip(
            *(x.tolist() for x in columns), strict=True
        )
    ]
