"""The `evaluate` function. It imports MXNet only to run a model."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from refinedet_gluon.config.choices import ENGINES, METRICS, PRECISIONS
from refinedet_gluon.config.class_names import match_classes
from refinedet_gluon.config.fields import (
    Parser,
    list_options,
    make_choice_parser,
    make_float_parser,
    make_int_parser,
    parse_argument,
    parse_bool,
)
from refinedet_gluon.config.keywords import DataPaths, parse_data_paths, parse_keywords, parse_path
from refinedet_gluon.config.model_spec import normalize_size
from refinedet_gluon.config.postprocess import DEFAULT_SCORE_THRESHOLD, PostprocessConfig
from refinedet_gluon.data.combined_source import open_source
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.problems import summarize_warnings
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.data.splits import EvaluationData, load_evaluation_data, select_calibration_images
from refinedet_gluon.evaluation.errors import ErrorAnalysis
from refinedet_gluon.evaluation.label_errors import describe_label_errors
from refinedet_gluon.evaluation.report.page import REPORT_NAME, REPORT_PATTERN, write_report
from refinedet_gluon.evaluation.result_files import read_results, write_results
from refinedet_gluon.evaluation.scores import EvaluationResult, evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.runtime.errors import InputError, format_option, uses_flags
from refinedet_gluon.runtime.files import PathLike, write_json
from refinedet_gluon.runtime.output_paths import (
    COCO_RESULTS_PATTERN,
    check_json_path,
    check_output_directory,
    check_output_file,
)

logger = logging.getLogger("refinedet_gluon.evaluation")


class _Run(NamedTuple):
    table: DetectionTable  # with the data's class ids
    class_ids: list[int] | None  # those of the model's classes in the data
    score_threshold: float
    precision: str | None


def _allow_bool(parse: Parser) -> Parser:
    return lambda text: parse_bool(text) if text in ("true", "false") else parse(text)


# The keywords of `Detector.load`. They are validated here, before the data is read and without MXNet.
_DETECTOR_PARSERS: dict[str, Parser] = {
    "data_shape": normalize_size,
    "precision": make_choice_parser(PRECISIONS),
    "engine": make_choice_parser(ENGINES),
    "gpus": str,
    "batch_size": make_int_parser(1, 1024),
    "tile": _allow_bool(normalize_size),
    "multi_scale": _allow_bool(make_choice_parser(("voc", "coco"))),
    **dict.fromkeys(("flip", "soft_nms", "released_limits"), parse_bool),
    **{name: field.metadata["parse"] for name, field in list_options(PostprocessConfig).items()},
}


def evaluate(
    data: DataPaths,
    model: PathLike | None = None,
    *,
    split: str | None = None,
    metric: str | None = None,
    thresh: float | None = None,
    detections: PathLike | None = None,
    save_detections: PathLike | None = None,
    json: PathLike | None = None,
    plots: PathLike | None = None,
    data_format: str | None = None,
    class_names: PathLike | Sequence[str] | None = None,
    plugin: PathLike | None = None,
    **detector_options: Any,
) -> EvaluationResult:
    """Evaluates `model` (by default the shipped one), or the result files `detections`, on `data`.

    The keywords are the flags of `refinedet eval`; `detector_options` are the rest of them, such as
    `flip=True` or `nms=0.3`. Notes are logged to `logging.getLogger("refinedet_gluon")`.

    Raises `InputError` for an invalid option or file.
    """
    detector_options = parse_keywords(evaluate, detector_options, _DETECTOR_PARSERS)
    detector_options |= {"model": parse_path("model", model), "plugin": parse_path("plugin", plugin)}
    metric = None if metric is None else parse_argument("metric", metric, make_choice_parser(list(METRICS)))
    thresh = None if thresh is None else parse_argument("thresh", thresh, make_float_parser(0, 1))
    input_path = parse_path("detections", detections)
    if model and input_path:
        raise InputError(
            f"{format_option('model')} and {format_option('detections')} exclude each other; set one"
        )
    check_output_file("json", json_path := parse_path("json", json))
    check_output_directory("plots", plot_directory := parse_path("plots", plots))
    if plot_directory and (plot_directory / REPORT_NAME).exists():
        check_output_file("plots", plot_directory / REPORT_NAME, REPORT_PATTERN)
    output_path = parse_path("save_detections", save_detections)
    check_json_path(json_path, save_detections=output_path, plots=plot_directory)
    if output_path and output_path.suffix.lower() == ".json":
        check_output_file("save_detections", output_path, COCO_RESULTS_PATTERN)
    else:
        check_output_directory("save_detections", output_path)

    source = open_source(data, data_format=data_format, class_names=class_names)
    split_data = load_evaluation_data(
        source, split and str(split), images="ignore" if input_path else "verify"
    )
    ground_truth = GroundTruthTable.from_samples(split_data.samples)
    if ground_truth.ignored.all() and not output_path:
        raise InputError(
            f"{source.path}: the {split_data.split} split has no boxes; "
            f"set {format_option('split')} or {format_option('save_detections')}"
        )
    if input_path:
        run = _Run(read_results(input_path, split_data), None, DEFAULT_SCORE_THRESHOLD, None)
    else:
        run, split_data = _run_detector(source, split_data, ground_truth, detector_options)
    table, threshold = run.table, run.score_threshold if thresh is None else thresh

    dataset, samples = split_data.dataset, split_data.samples
    summary = [
        f"{len(samples)} images in the {split_data.split} split",
        *summarize_warnings(dataset.problems),
    ]
    logger.info("\n".join(summary))
    if split_data.split == UNSPLIT and model and not split:
        logger.info(
            "these include any that it was trained on; %s evaluates those that training holds out",
            format_option("split", "val"),
        )
    if output_path:
        write_results(output_path, table, split_data)
        logger.info("wrote %s", output_path)

    result = evaluate_detections(
        table, ground_truth, dataset.classes, metric or split_data.metric, run.class_ids, threshold
    )
    if run.class_ids is not None:  # the model cannot be wrong about a class that it lacks
        ground_truth = ground_truth._replace(
            ignored=ground_truth.ignored | ~np.isin(ground_truth.class_ids, run.class_ids)
        )
    analysis = ErrorAnalysis.from_tables(table.where(table.scores >= threshold), ground_truth)
    result = replace(
        result,
        model=os.fspath(input_path or model or "shipped"),
        data=parse_data_paths(data),
        precision=run.precision,
        split=split_data.split,
        images=len(samples),
        skipped_images=len(dataset.skipped_ids),
        problems=dataset.problems,
        label_errors=describe_label_errors(analysis, samples, dataset.classes),
    )
    if json_path and result.per_class:
        write_json(json_path, result.to_json())
    if plot_directory and result.per_class:
        from refinedet_gluon.evaluation.plots import write_plots  # matplotlib is slow to import

        write_plots(plot_directory, table, samples, dataset.classes, threshold)
        write_report(plot_directory, result, table, analysis, samples, dataset.classes)
        logger.info("wrote %s", plot_directory / REPORT_NAME)
    return result


def _run_detector(
    source: DataSource, data: EvaluationData, ground_truth: GroundTruthTable, options: dict[str, Any]
) -> tuple[_Run, EvaluationData]:
    """Returns the model's detections, and the data.

    Data without any classes, such as a test split with unpublished labels, takes those of the model.
    """
    from refinedet_gluon.inference.detector import Detector
    from refinedet_gluon.weights.exported import is_export

    def iterate_calibration_images() -> Iterator[ImageFile]:  # lazy, since only int8 reads them
        yield from select_calibration_images(source)

    options = {"precision": "auto" if is_export(options["model"]) else "fp32", **options}
    detector = Detector.load(thresh=0, calibration=iterate_calibration_images(), **options)
    if not data.dataset.classes:
        category_ids = tuple(range(1, len(detector.classes) + 1))
        data = replace(
            data, dataset=replace(data.dataset, classes=detector.classes, category_ids=category_ids)
        )
    classes = data.dataset.classes
    class_ids = match_classes(detector.classes, classes)
    labelled_ids = set(ground_truth.class_ids[~ground_truth.ignored].tolist() or range(len(classes)))
    if labelled_ids.isdisjoint(class_ids):
        raise InputError(
            f"{source.path}: the model has none of its classes, such as {classes[min(labelled_ids)]!r}; "
            f"set {format_option('model')} to one trained on them, "
            f"or name numbered classes with {format_option('class_names')}"
        )
    images = [sample.image for sample in data.samples]
    # Only the command shows a progress bar, and only on a terminal.
    progress = tqdm(images, unit="image", leave=False, disable=None if uses_flags.get() else True)
    table = DetectionTable.from_detections(detector.stream(progress)).remap_classes(class_ids)
    return _Run(table, class_ids, detector.spec.score_threshold, detector.precision), data
