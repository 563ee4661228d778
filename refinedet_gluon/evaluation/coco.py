"""COCO's metrics, through pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from refinedet_gluon.boxes.overlap import compute_area, convert_to_xywh
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable

SUMMARY_NAMES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


def compute_coco_metrics(
    detections: DetectionTable, ground_truth: GroundTruthTable, class_ids: Sequence[int]
) -> tuple[list[float], list[float]]:
    """Returns AP@[.5:.95] for each of `class_ids` (ascending, each with boxes), and the twelve metrics."""
    image_ids = np.union1d(detections.images, ground_truth.images).tolist()
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(
            _build_index(
                ground_truth, image_ids, class_ids, area=ground_truth.areas, iscrowd=ground_truth.ignored
            ),
            _build_index(
                detections, image_ids, class_ids, area=compute_area(detections.boxes), score=detections.scores
            ),
            "bbox",
        )
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    # The axes are (IoU, recall, class, area range, detection limit). Select all areas and 100 detections.
    return evaluator.eval["precision"][..., 0, -1].mean(axis=(0, 1)).tolist(), evaluator.stats.tolist()


def _build_index(
    table: DetectionTable | GroundTruthTable,
    image_ids: list[int],
    class_ids: Sequence[int],
    **extra_columns: np.ndarray,
) -> COCO:
    columns = {
        "id": np.arange(len(table.boxes)) + 1,  # pycocotools reads id 0 as "no match"
        "image_id": table.images,
        "category_id": table.class_ids,
        "bbox": convert_to_xywh(table.boxes),
        **extra_columns,
    }
    index = COCO()
    index.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": class_id} for class_id in class_ids],
        "annotations": [
            dict(zip(columns, row, strict=True))
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ],
    }
    index.createIndex()
    return index
