"""Mapping the category ids of a results file to a data set's classes."""

import logging
from collections.abc import Sequence

import numpy as np

from refinedet_gluon.data.splits import EvaluationData
from refinedet_gluon.evaluation.tables import (
    DetectionTable,
    GroundTruthTable,
    mark_first_matches,
    match_detections,
)
from refinedet_gluon.runtime.errors import InputError

logger = logging.getLogger("refinedet_gluon.evaluation")


def resolve_category_ids(
    detections: DetectionTable, category_ids: Sequence[int | str], data: EvaluationData, path: object
) -> DetectionTable:
    """`detections.class_ids` index `category_ids`. Returns them with the data's class ids.

    Some tools count from 1 where the labels count from 0, or the reverse. The boxes show which: with the
    right numbering, most objects' best detections have their class.
    """
    dataset = data.dataset
    class_ids = {name: class_id for class_id, name in enumerate(dataset.classes)}
    known_ids = {
        category_id: class_ids.get(name, -1) for category_id, name in dataset.class_by_category.items()
    }
    known_ids |= {category_id: class_id for class_id, category_id in enumerate(dataset.category_ids)}
    mappings = {
        shift: [known_ids[x] for x in shifted_ids]
        for shift in (0, -1, 1)
        if known_ids.keys()
        >= {*(shifted_ids := [x + shift if isinstance(x, int) else x for x in category_ids])}
    }
    agreements = _measure_agreements(detections, data, mappings) if mappings.keys() - {0} else {}
    shift = next((shift for shift, agreement in agreements.items() if agreement > 0.5), 0)
    if shift and 0 in mappings and dataset.class_by_category:  # COCO's ids are explicit, so they stand
        logger.warning("%s: its category ids seem to be off by %+d, but are scored as they are", path, -shift)
        shift = 0
    elif shift:
        logger.warning("%s: its category ids are off by %+d from the data's, and are read so", path, -shift)
    if shift not in mappings:
        unknown_id = next(x for x in category_ids if x not in known_ids)
        raise InputError(f"{path}: the data has no category {unknown_id}; use the data's category ids")
    return detections.remap_classes(mappings[shift] or [-1])


def _measure_agreements(
    detections: DetectionTable, data: EvaluationData, mappings: dict[int, list[int]]
) -> dict[int, float]:
    """Returns for each mapping the fraction of detected objects whose best detection has the right class."""
    ground_truth = GroundTruthTable.from_samples(data.samples)
    detections = detections.where(np.argsort(-detections.scores, kind="stable"))
    matches = match_detections(detections, ground_truth, same_class=False)
    is_best = mark_first_matches(matches)
    true_ids, indices = ground_truth.class_ids[matches[is_best]], detections.class_ids[is_best]
    return {
        shift: np.count_nonzero(np.array(mapping, int)[indices] == true_ids) / max(len(indices), 1)
        for shift, mapping in mappings.items()
    }
