import numpy as np
import oracles
import pytest

from refinedet_gluon.evaluation.confusion import compute_confusion_matrix
from refinedet_gluon.evaluation.scores import evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable


@pytest.mark.parametrize("metric", ["voc07", "voc12"])
@pytest.mark.parametrize("seed", range(5))
def test_voc_ap_matches_reference_implementation(metric, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (70, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (70, 2))])
    ground_truth = GroundTruthTable(
        np.sort(rng.integers(0, 8, 70)), rng.integers(0, 3, 70), rng.random(70) < 0.2, boxes, None
    )
    source_indices = rng.integers(0, 70, 150)
    table = DetectionTable(
        ground_truth.images[source_indices],
        ground_truth.class_ids[source_indices],
        rng.random(150),
        boxes[source_indices] + rng.normal(0, 4, (150, 4)),
    )
    result = evaluate_detections(table, ground_truth, ["a", "b", "c", "absent"], metric)
    assert list(result.per_class) == ["a", "b", "c"]
    for k, actual in enumerate(result.per_class.values()):
        detections = [
            (image, score, box) for image, class_id, score, box in zip(*table, strict=True) if class_id == k
        ]
        true_boxes = [
            (image, difficult, box)
            for image, class_id, difficult, box in zip(*ground_truth[:4], strict=True)
            if class_id == k
        ]
        assert actual == pytest.approx(
            oracles.compute_average_precision(detections, true_boxes, metric == "voc07")
        )


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_map_is_zero_without_detections_and_one_for_exact_detections(metric):
    ground_truth = GroundTruthTable(
        np.array([0]), np.array([0]), np.array([False]), np.array([[0.0, 0, 9, 9]]), np.array([81.0])
    )
    assert evaluate_detections(DetectionTable.from_rows([]), ground_truth, ["a"], metric).map == 0
    assert evaluate_detections(
        DetectionTable.from_rows([[0, 0, 0.9, 0, 0, 9, 9]]), ground_truth, ["a"], metric
    ).map == pytest.approx(1)


def test_confusion_matrix_counts_duplicates_and_misses():
    boxes = np.array([[0.0, 0, 9, 9], [20, 20, 29, 29], [40, 40, 49, 49]])
    ground_truth = GroundTruthTable(np.zeros(3, int), np.array([0, 0, 1]), np.zeros(3, bool), boxes, None)
    rows = [[0, 0, 0.9, *boxes[0]], [0, 0, 0.8, *boxes[0]], [0, 1, 0.9, *boxes[1]], [0, 1, 0.1, *boxes[2]]]
    assert compute_confusion_matrix(DetectionTable.from_rows(rows), ground_truth, 2, 0.5).tolist() == [
        [1, 1, 0],
        [0, 0, 1],
        [1, 0, 0],
    ]
