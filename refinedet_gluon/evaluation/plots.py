"""Plots of a split's detections: precision-recall curves, the confusion matrix and sample images."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.evaluation.confusion import compute_confusion_matrix
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.evaluation.voc import compute_precision_recall, compute_voc12_ap
from refinedet_gluon.inference.drawing import SHEET_CELLS, draw_contact_sheet, write_image
from refinedet_gluon.inference.fonts import select_font
from refinedet_gluon.runtime.errors import escape_text
from refinedet_gluon.runtime.files import write_atomically

_LINE_STYLES = ("-", "--", ":", "-.")  # each with matplotlib's ten colours
_MAX_LEGEND_ENTRIES = 40
_MAX_CONFUSION_CLASSES = 80


@contextmanager
def create_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yields a figure and saves it on exit. Math parsing is off, so a class name may contain "$"."""
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with write_atomically(path, durable=False) as temporary_path:
            figure.savefig(temporary_path, dpi=110)


def write_plots(
    directory: Path,
    detections: DetectionTable,
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    score_threshold: float,
) -> None:
    ground_truth = GroundTruthTable.from_samples(samples)
    _plot_precision_recall(directory / "precision_recall.png", detections, ground_truth, classes)
    _plot_confusion(directory / "confusion.png", detections, ground_truth, classes, score_threshold)
    if samples[0].size_hw != (0, 0):  # the images were read
        _draw_predictions(directory / "predictions.jpg", detections, samples, classes, score_threshold)


def _plot_precision_recall(
    path: Path, detections: DetectionTable, ground_truth: GroundTruthTable, classes: Sequence[str]
) -> None:
    curves = compute_precision_recall(detections, ground_truth, len(classes))
    with create_figure(path, 8, 5.5) as figure:
        axes = figure.subplots()
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="At IoU 0.5")
        lines = [
            axes.plot(curve.recall, curve.precision, linestyle=_LINE_STYLES[index // 10 % 4])[0]
            for index, curve in enumerate(curves.values())
        ]
        # With more classes than line styles, the legend has those with the lowest AP.
        indices = sorted(np.argsort(list(map(compute_voc12_ap, curves.values())))[:_MAX_LEGEND_ENTRIES])
        class_ids = list(curves)
        legend = figure.legend(
            [lines[index] for index in indices],
            [_format_label(classes[class_ids[index]]) for index in indices],
            loc="outside right upper",
            ncols=1 + (len(indices) > 20),
            fontsize=9,
            title="lowest AP" if len(indices) < len(curves) else None,
        )
        _select_fonts(legend.get_texts())


def _plot_confusion(
    path: Path,
    detections: DetectionTable,
    ground_truth: GroundTruthTable,
    classes: Sequence[str],
    score_threshold: float,
) -> None:
    counts = compute_confusion_matrix(detections, ground_truth, len(classes), score_threshold)
    class_totals = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    class_ids = sorted(k for k in np.argsort(-class_totals)[:_MAX_CONFUSION_CLASSES] if class_totals[k])
    counts = counts[np.ix_([*class_ids, -1], [*class_ids, -1])]
    labels = [_format_label(classes[k]) for k in class_ids]
    side = 4 + 0.22 * len(labels)
    with create_figure(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(counts, cmap="Blues", norm=PowerNorm(0.5, vmin=0, vmax=3 * counts.max() + 1))
        axes.set(xlabel="predicted", ylabel="true", title=f"At score {score_threshold} and IoU 0.5")
        axes.set_xticks(range(len(counts)), [*labels, "(missed)"], rotation=90)
        axes.set_yticks(range(len(counts)), [*labels, "(background)"])
        _select_fonts([*axes.get_xticklabels(), *axes.get_yticklabels()])
        for row, column in zip(*np.nonzero(counts), strict=True):
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8)


def _draw_predictions(
    path: Path,
    detections: DetectionTable,
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    score_threshold: float,
) -> None:
    image_indices, *columns = detections.where(detections.scores >= score_threshold)
    rows = np.column_stack(columns)  # (N, 6): class id, score and box
    cells = (
        (samples[index].image.decode(), Detections.from_rows(rows[image_indices == index], classes))
        for index in np.unique(np.linspace(0, len(samples) - 1, SHEET_CELLS).astype(int))
    )
    write_image(path, draw_contact_sheet(cells))


def _select_fonts(labels: Sequence[Text]) -> None:
    for label in labels:
        label.set_fontproperties(
            FontProperties(fname=select_font(label.get_text())[0], size=label.get_fontsize())
        )


def _format_label(name: str) -> str:
    """Truncates `name`, and pads a leading underscore, which a legend would take to mean "hidden"."""
    name = select_font(escape_text(name))[1]
    return " " * name.startswith("_") + (name if len(name) <= 24 else name[:23] + "…")
