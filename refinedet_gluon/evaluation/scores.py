"""Computing any of the metrics for a split's detections."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refinedet_gluon.config.choices import METRICS
from refinedet_gluon.config.postprocess import DEFAULT_SCORE_THRESHOLD
from refinedet_gluon.data.problems import DataWarning
from refinedet_gluon.evaluation.coco import SUMMARY_NAMES, compute_coco_metrics
from refinedet_gluon.evaluation.label_errors import LabelError
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.evaluation.threshold import compute_rates, count_outcomes, select_best_threshold
from refinedet_gluon.evaluation.voc import compute_precision_recall, compute_voc07_ap, compute_voc12_ap
from refinedet_gluon.runtime.errors import escape_text


@dataclass(frozen=True)
class EvaluationResult:
    metric: str
    map: float  # the mean of `per_class`; NaN if the split has no boxes
    per_class: dict[str, float]  # the AP of each evaluated class
    boxes: dict[str, int]  # the ground-truth box count of each evaluated class
    coco: list[float] | None  # in the order of SUMMARY_NAMES; -1 for a size range without boxes
    not_scored: list[str]  # classes that have boxes, but that the model lacks
    # "used"; the "precision", "recall" and "f1" of all detections at that; and the "best" one, or None.
    threshold: dict[str, Any]
    rates: dict[str, dict[str, float]]  # "precision", "recall" and "f1" of each evaluated class
    # `evaluate` sets the rest.
    model: str = ""  # its path, "shipped", or the path of the result files
    data: str | tuple[str, ...] = ""
    precision: str | None = None  # the number format in which the model ran
    split: str = ""
    images: int = 0
    skipped_images: int = 0
    problems: list[DataWarning] = field(default_factory=list)
    label_errors: list[LabelError] = field(default_factory=list, repr=False)

    def to_json(self) -> dict[str, Any]:
        keys = ["metric", "map", "per_class", "coco", "threshold", "rates", "not_scored"]
        keys += ["model", "data", "split", "precision", "images", "skipped_images"]
        values = {key: value for key in keys if (value := getattr(self, key)) is not None}
        return values | {"label_errors": [{**x._asdict(), "box": list(x.box)} for x in self.label_errors]}

    def list_table_rows(self) -> list[list[str]]:
        """Returns the header, and a row for each class."""
        return [
            ["class", "boxes", "AP", "precision", "recall", "F1"],
            *(
                [name, str(self.boxes[name]), f"{ap:.4f}", *(f"{x:.3f}" for x in self.rates[name].values())]
                for name, ap in self.per_class.items()
            ),
        ]

    def describe_threshold(self) -> str:
        text = "at score threshold {used:g}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}"
        return (text + "; the best threshold is {best:g}" * bool(self.threshold["best"])).format(
            **self.threshold
        )

    def format_table(self) -> str:
        rows = [list(map(escape_text, row)) for row in self.list_table_rows()]
        name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]
        summary = [
            f"{name} {value:.3f}" if value >= 0 else f"{name} n/a"
            for name, value in zip(SUMMARY_NAMES, self.coco or (), strict=False)
        ]
        lines += ["  ".join(row) for row in (summary[:6], summary[6:]) if row]
        return "\n".join([*lines, self.describe_threshold(), f"mAP {self.map:.4f} ({METRICS[self.metric]})"])


def evaluate_detections(
    detections: DetectionTable,
    ground_truth: GroundTruthTable,
    classes: Sequence[str],
    metric: str,
    known_class_ids: Collection[int] | None = None,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
) -> EvaluationResult:
    """Evaluates every class that has boxes and, if `known_class_ids` is given, is among them."""
    box_counts = ground_truth.count_boxes(len(classes))
    labelled_ids = np.flatnonzero(box_counts).tolist()
    class_ids = [k for k in labelled_ids if known_class_ids is None or k in known_class_ids]
    curves = compute_precision_recall(detections, ground_truth, len(classes))
    counts = {classes[k]: count_outcomes(curves[k], box_counts[k], score_threshold) for k in class_ids}
    if metric == "coco" and class_ids:
        aps, summary = compute_coco_metrics(detections, ground_truth, class_ids)
    else:
        compute_ap = compute_voc07_ap if metric == "voc07" else compute_voc12_ap
        aps, summary = [compute_ap(curves[k]) for k in class_ids], None
    return EvaluationResult(
        metric=metric,
        map=float(np.mean(aps or np.nan)),
        per_class={classes[k]: ap for k, ap in zip(class_ids, aps, strict=True)},
        boxes={classes[k]: int(box_counts[k]) for k in class_ids},
        coco=summary,
        not_scored=[classes[k] for k in labelled_ids if k not in class_ids],
        threshold={
            "used": score_threshold,
            **compute_rates(*sum(counts.values(), np.zeros(3, int)).tolist()),
            "best": select_best_threshold({k: curves[k] for k in class_ids}),
        },
        rates={name: compute_rates(*values.tolist()) for name, values in counts.items()},
    )
