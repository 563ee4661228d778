"""The `export` function: write to a temporary directory, verify against the source model, then rename."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from refinedet_gluon.backends.mxnet.passes import Stage, Target, apply_passes
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.choices import EXPORT_FORMATS
from refinedet_gluon.config.fields import (
    list_options,
    make_choice_parser,
    make_float_parser,
    parse_argument,
    parse_bool,
)
from refinedet_gluon.config.keywords import DataPaths, validate_keyword_names
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.data.combined_source import open_source
from refinedet_gluon.data.images import resample_image
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.data.splits import select_calibration_images
from refinedet_gluon.deploy import archive, verification
from refinedet_gluon.deploy.symbol_interface import finish_symbol
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.inference.drawing import SAMPLE_IMAGE_PATH
from refinedet_gluon.inference.onnx_runner import OnnxRunner
from refinedet_gluon.inference.pipeline import (
    CALIBRATION_IMAGE_COUNT,
    build_inference_graph,
    open_pipeline,
    resolve_model_overrides,
    validate_export_overrides,
)
from refinedet_gluon.inference.preprocess import detect_batches, resize_image
from refinedet_gluon.inference.tiling import crop_middle_tile
from refinedet_gluon.models.backbones.registry import load_plugin
from refinedet_gluon.models.postprocess import DETECTION_NAMES, Postprocess
from refinedet_gluon.models.raw_outputs import RAW_NAMES, RawOutputs
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import (
    TEMPORARY_PREFIX,
    PathLike,
    prepare_output_path,
    read_bytes,
    wrap_write_errors,
    write_text,
)
from refinedet_gluon.runtime.framework import disable_numpy_semantics
from refinedet_gluon.runtime.packages import import_extra
from refinedet_gluon.weights.exported import SUFFIXES, find_export_prefix, read_exported, write_exported
from refinedet_gluon.weights.model_file import read_model
from refinedet_gluon.weights.params_file import HEADER_KEY

_FORMATS_BY_SUFFIX = {".mar": "mar", ".onnx": "onnx"}
_VERIFICATION_IMAGE_COUNT = 5  # from the data. With two of the sample photo, the batches have 3, 3 and 1


class ExportResult(list[Path]):
    """The paths that `export` wrote."""

    verification: str | None = None  # how well they match the source model; None without ONNX Runtime


class _Plan(NamedTuple):
    source: Graph  # the model as it was trained
    graph: Graph  # what is exported
    spec: ModelSpec
    precision: str
    raw_outputs: bool


@disable_numpy_semantics()
def export(
    model: PathLike | None = None,
    *,
    format: str | None = None,
    out: PathLike,
    precision: str | None = None,
    data: DataPaths | None = None,
    data_format: str | None = None,
    class_names: PathLike | Sequence[str] | None = None,
    thresh: float | None = None,
    raw_outputs: bool = False,
    plugin: PathLike | None = None,
    **overrides: Any,
) -> ExportResult:
    """Exports a model, by default the shipped one, as `refinedet export` does. The keywords are its flags.

    `out` is the files' path, with or without their suffix. `format` is "symbol", "mar" or "onnx"; by default
    that suffix's, else "symbol". `data` has the images for int8 calibration and for verification. `overrides`
    are `data_shape`, `released_limits` and the fields of `PostprocessConfig`, such as `nms=0.3`.

    Raises `InputError` for an invalid option or file, and `RunError` if the export fails its verification.
    """
    validate_keyword_names(
        export, overrides, ["data_shape", "released_limits", *list_options(PostprocessConfig)]
    )
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"{format_option('out', out)}: expected a path")
    format = parse_argument(
        "format",
        format or _FORMATS_BY_SUFFIX.get(Path(out).suffix, "symbol"),
        make_choice_parser(EXPORT_FORMATS),
    )
    raw_outputs = parse_argument("raw_outputs", raw_outputs, parse_bool)
    if raw_outputs and format != "onnx":
        raise InputError(f"{format_option('raw_outputs', True)} requires {format_option('format', 'onnx')}")
    if thresh is not None and format != "mar":
        raise InputError(
            f"{format_option('thresh')} requires {format_option('format', 'mar')}; "
            f"for other formats, use {format_option('score_floor')}"
        )
    thresh = None if thresh is None else parse_argument("thresh", thresh, make_float_parser(0, 1))
    result = ExportResult(_list_output_paths(format, os.fspath(out)))
    load_plugin(plugin)
    images = (
        select_calibration_images(open_source(data, data_format=data_format, class_names=class_names))
        if data
        else []
    )
    plan = _build_plan(
        model, format, precision or "auto", resolve_model_overrides(**overrides), images, raw_outputs
    )
    score_threshold = plan.spec.score_threshold if thresh is None else thresh
    for path in result:
        prepare_output_path(path)
    with (
        wrap_write_errors(out),
        TemporaryDirectory(dir=result[0].parent.absolute(), prefix=TEMPORARY_PREFIX) as directory,
    ):
        temporary_path = Path(directory, result[0].name)
        _write_files(plan, temporary_path, score_threshold)
        if format != "onnx" or importlib.util.find_spec("onnxruntime"):
            result.verification = _verify_files(plan, temporary_path, images, score_threshold)
        for path in result:
            Path(directory, path.name).replace(path)
    # An existing configuration may have the user's own changes.
    if format == "mar" and not (config_path := result[0].with_name(archive.CONFIG_FILE)).exists():
        write_text(config_path, archive.CONFIG)
        result.append(config_path)
    return result


def _list_output_paths(format: str, out: str) -> list[Path]:
    """Raises `InputError` if `out` is not a usable prefix, or if the format's package is not installed."""
    suffixes = SUFFIXES if format == "symbol" else (f".{format}",)
    prefix = Path(out.removesuffix(suffixes[0]))
    if out.endswith(os.sep) or prefix.name in ("", ".."):
        raise InputError(f"{format_option('out', out)}: include a file name, such as {prefix / 'model'}")
    paths = [Path(f"{prefix}{suffix}") for suffix in suffixes]
    if format == "mar":
        archive.check_archive_name(prefix)
    elif format == "onnx":
        import_extra("onnx", extra="onnx")
    marker = archive.BUNDLED_PACKAGE if format == "mar" else HEADER_KEY  # a ZIP's names are not compressed
    if any(map(os.path.isfile, paths)) and not (
        paths[0].is_file() and marker.encode() in read_bytes(paths[0])
    ):
        raise InputError(
            f"{format_option('out', out)}: this would replace a file that is not an earlier export; "
            "choose another name"
        )
    return paths


def _build_plan(
    model_path: PathLike | None,
    format: str,
    precision: str,
    overrides: Mapping[str, Any],
    images: Sequence[ImageFile],
    raw_outputs: bool,
) -> _Plan:
    if model_path and format != "onnx" and (prefix := find_export_prefix(model_path)):
        graph, spec, export_precision = read_exported(prefix)
        validate_export_overrides(prefix, spec, export_precision, precision, overrides)
        return _Plan(graph, graph, spec, export_precision, raw_outputs)

    # An export may run on any machine, so "auto" cannot mean this one's fastest.
    backend = create_backend(HardwareSettings(precision="fp32" if precision == "auto" else precision))
    if format == "onnx" and backend.precision != "fp32":
        raise InputError(
            f"{format_option('precision', precision)}: ONNX exports are fp32; convert them in the runtime"
        )
    if precision == "int8" and not images:
        raise InputError(
            f"{format_option('precision', precision)} needs calibration images; add {format_option('data')}"
        )
    model = read_model(model_path).apply_overrides(**overrides)
    decoder = (RawOutputs if raw_outputs else Postprocess)(model.spec)
    graph = build_inference_graph(model, backend, map(ImageFile.decode, images)).append_block(decoder)
    if format != "onnx":  # plain MXNet loads these formats, and applies none of the later passes
        shapes = {"data": (1, 3, *model.spec.size_hw)}
        graph = apply_passes(graph, Target(Stage.EXPORT_DETECTOR, backend.devices[0], input_shapes=shapes))
    if format == "symbol":  # the other formats have code or a declared shape to guard their input
        graph = finish_symbol(graph, model.spec.size_hw)
    return _Plan(model.build_graph().append_block(decoder), graph, model.spec, backend.precision, raw_outputs)


def _write_files(plan: _Plan, path: Path, score_threshold: float) -> None:
    if path.suffix == ".mar":
        archive.write_archive(path, plan.graph, plan.spec, plan.precision, score_threshold)
    elif path.suffix == ".onnx":
        from refinedet_gluon.deploy.onnx_file import write_onnx  # onnx is optional

        write_onnx(path, plan.graph, plan.spec, RAW_NAMES if plan.raw_outputs else DETECTION_NAMES)
    else:
        write_exported(str(path).removesuffix(SUFFIXES[0]), plan.graph, plan.spec, plan.precision)


def _verify_files(plan: _Plan, path: Path, files: Sequence[ImageFile], score_threshold: float) -> str:
    """Runs the export at `path` and the source model on the same images, and returns a summary."""
    spec, is_exact = plan.spec, plan.precision == "fp32" or plan.graph is plan.source
    # These were not used for calibration, if there are enough.
    files = files[: CALIBRATION_IMAGE_COUNT + _VERIFICATION_IMAGE_COUNT][-_VERIFICATION_IMAGE_COUNT:]
    images = [file.decode() for file in files]
    if is_exact or not images:
        images += [photo := ImageFile(str(SAMPLE_IMAGE_PATH)).decode(), photo[:400, ::-1]]
    # At this size, neither resizing nor tiling can differ between the two sides.
    images = [resample_image(crop_middle_tile(image, spec), spec.tile_hw or spec.size_hw) for image in images]
    inputs = [resize_image(image, spec) for image in images]
    source_runner = create_backend(HardwareSettings(precision="fp32")).create_runner(plan.source)
    if plan.raw_outputs:
        batch = np.stack([image.pixels for image in inputs[:3]])
        return verification.compare_arrays(source_runner(batch, 0), OnnxRunner(path)(batch, 0))

    tolerance = verification.EXACT if is_exact else verification.ROUNDED
    expected = list(detect_batches(source_runner, inputs, spec, 0, batch_size=1))
    if path.suffix == ".mar":
        actual = archive.run_archive_inference(path, images, spec.classes)
        return verification.compare_detections(expected, actual, tolerance, score_threshold)
    actual = list(
        detect_batches(open_pipeline(path, HardwareSettings()).runner, inputs, spec, 0, batch_size=3)
    )
    return verification.compare_detections(expected, actual, tolerance)
