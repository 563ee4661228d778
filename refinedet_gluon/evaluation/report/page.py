"""`report.html`: one page with the scores, the errors and the worst images, which needs no other file."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from refinedet_gluon.config.choices import METRICS
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.evaluation.errors import ERROR_KINDS, ErrorAnalysis, Outcome
from refinedet_gluon.evaluation.label_errors import find_label_errors
from refinedet_gluon.evaluation.report.gallery import LABEL_ERROR, Gallery
from refinedet_gluon.evaluation.report.markup import (
    Markup,
    format_data_url,
    render_element,
    render_row,
    render_table,
)
from refinedet_gluon.evaluation.scores import EvaluationResult
from refinedet_gluon.evaluation.tables import DetectionTable
from refinedet_gluon.runtime.errors import format_value
from refinedet_gluon.runtime.files import read_bytes, write_text

REPORT_NAME = "report.html"
REPORT_PATTERN = rb'<!DOCTYPE html><html lang="en" class="refinedet-report">'
_MAX_LISTED_LABEL_ERRORS = 1000


def write_report(
    directory: Path,
    result: EvaluationResult,
    detections: DetectionTable,
    analysis: ErrorAnalysis,
    samples: Sequence[Sample],
    classes: Sequence[str],
) -> None:
    """`analysis` is of the detections at the threshold. `directory` must hold the plots."""
    suspects = find_label_errors(analysis)
    figures = Gallery(analysis, suspects, samples, classes).render_figures()
    plots = [
        render_element(
            "img", src=format_data_url(read_bytes(directory / f"{name}.png"), "image/png"), alt=name
        )
        for name in ("precision_recall", "confusion")
    ]
    body = [
        *_render_scores(result),
        *_render_errors(analysis, ErrorAnalysis.from_tables(detections, analysis.ground_truth), len(classes)),
        render_element("h2", "Curves"),
        render_element("div", *plots, class_="plots"),
        _render_filters(classes),
        *_render_label_errors(result, analysis.detections.where(suspects), figures),
        render_element("h2", "Worst images"),
        render_element(
            "p",
            f"{len(figures)} of {len(samples)} images: those with the most errors, "
            "overall and for each class and kind. ",
            render_element("span", "Labels are dashed, and orange if missed.", class_="label"),
            " Detections are green if correct, and else red. Click an image to enlarge it.",
        ),
        render_element("div", *figures.values(), class_="gallery"),
        render_element("script", _read_asset("report.js")),
    ]
    head = [
        render_element("meta", charset="utf-8"),
        render_element("meta", name="viewport", content="width=device-width"),
        render_element("title", f"Evaluation on {format_value(result.data)}"),
        render_element("style", _read_asset("report.css")),
    ]
    page = render_element(
        "html",
        render_element("head", *head),
        render_element("body", *body),
        lang="en",
        class_="refinedet-report",
    )
    write_text(directory / REPORT_NAME, f"<!DOCTYPE html>{page}\n")


def _render_scores(result: EvaluationResult) -> Iterator[Markup]:
    yield render_element("h1", f"mAP {result.map:.4f}", render_element("small", METRICS[result.metric]))
    precision = f" in {result.precision}" if result.precision else ""
    yield render_element(
        "p",
        f"{result.model}{precision}, on {result.images} images "
        f"of the {result.split} split of {format_value(result.data)}.",
    )
    yield render_element("p", result.describe_threshold())
    header, *rows = result.list_table_rows()
    yield render_table(header, map(render_row, rows))


def _render_errors(
    analysis: ErrorAnalysis, full_analysis: ErrorAnalysis, num_classes: int
) -> Iterator[Markup]:
    """Errors are counted in `analysis`, at the threshold. AP uses all detections, in `full_analysis`."""
    box_sizes = analysis.measure_sizes()[1][~analysis.ground_truth.ignored]
    bounds = np.quantile(box_sizes, [1 / 3, 2 / 3]).round()
    size_names = [
        f"under {bounds[0]:g} px",
        f"{bounds[0]:g} to {bounds[1]:g} px",
        f"{bounds[1]:g} px or more",
    ]
    groups, box_groups = (np.digitize(sizes, bounds) for sizes in analysis.measure_sizes())
    full_groups = np.digitize(full_analysis.measure_sizes()[0], bounds)
    baseline = full_analysis.compute_corrected_ap(
        np.zeros(len(full_groups), bool), np.zeros(len(box_groups), bool), num_classes
    )

    def format_cost(is_corrected: np.ndarray, is_removed: np.ndarray) -> str:
        ap = full_analysis.compute_corrected_ap(is_corrected, is_removed, num_classes)
        return f"{100 * (ap - baseline):.1f}"

    rows = []
    for kind in ERROR_KINDS:
        is_missed = analysis.is_missed & (kind == Outcome.MISSED)
        counts = np.bincount(np.append(groups[analysis.outcomes == kind], box_groups[is_missed]), minlength=3)
        cost = format_cost(full_analysis.outcomes == kind, np.full(len(box_groups), kind == Outcome.MISSED))
        rows.append(render_row([kind.title, *counts, counts.sum(), cost]))
    costs = [format_cost(full_groups == group, box_groups == group) for group in range(3)]
    yield render_element("h2", "Errors")
    yield render_element(
        "p",
        "Counts are at the score threshold and IoU 0.5. Each size range holds a third of the labels. "
        f"A cost is the points by which the AP at IoU 0.5, now {100 * baseline:.1f}, would rise without "
        "those errors. It covers detections of any score, and costs do not add up.",
    )
    yield render_table(
        ["kind", *size_names, "all", "AP cost"], [*rows, render_row(["AP cost", *costs, "", ""])]
    )


def _render_filters(classes: Sequence[str]) -> Markup:
    kinds = {kind.value: kind.title for kind in ERROR_KINDS} | {LABEL_ERROR: "likely labelling mistake"}
    return render_element(
        "nav",
        *(
            render_element(
                "label",
                f"{name} ",
                render_element(
                    "select",
                    render_element("option", "all", value=""),
                    *(render_element("option", text, value=value) for value, text in options.items()),
                    id=name,
                ),
            )
            for name, options in (("class", dict(enumerate(classes))), ("kind", kinds))
        ),
        render_element("output"),
    )


def _render_label_errors(
    result: EvaluationResult, suspects: DetectionTable, figures: Mapping[int, Markup]
) -> Iterator[Markup]:
    errors = result.label_errors[:_MAX_LISTED_LABEL_ERRORS]
    rows = [
        render_row(
            [
                render_element("a", error.file, href=f"#image-{index}") if index in figures else error.file,
                *(error.labelled_class or "(none)", error.class_name, f"{error.score:.2f}"),
                ", ".join(f"{value:.0f}" for value in error.box),
            ],
            data_errors=f"{class_id}:{LABEL_ERROR}",
        )
        for error, index, class_id in zip(errors, suspects.images.tolist(), suspects.class_ids, strict=False)
    ]
    yield render_element("h2", f"Likely labelling mistakes: {len(result.label_errors)}")
    limit = f" The first {len(errors)} are listed." if len(errors) < len(result.label_errors) else ""
    yield render_element(
        "p", f"Confident detections without a label, and labels that a detection contradicts.{limit}"
    )
    if rows:
        yield render_element(
            "div", render_table(["image", "label", "detection", "score", "box"], rows), class_="list"
        )


def _read_asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))
