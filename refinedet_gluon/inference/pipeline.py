"""Loading a model or an export into a runner."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.fields import parse_argument, parse_bool
from refinedet_gluon.config.model_spec import ModelSpec, normalize_size
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.model import Model
from refinedet_gluon.inference.onnx_runner import OnnxRunner
from refinedet_gluon.inference.preprocess import Runner, resize_image
from refinedet_gluon.inference.tiling import crop_middle_tile
from refinedet_gluon.models.postprocess import Postprocess
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.runtime.framework import disable_numpy_semantics
from refinedet_gluon.weights.exported import find_export_prefix, is_export, parse_export_header, read_exported
from refinedet_gluon.weights.model_file import read_model
from refinedet_gluon.weights.params_file import HEADER_KEY

CALIBRATION_IMAGE_COUNT = 32
_RELEASED_LIMITS = {"per_class": True, "candidates": 1000, "keep": 500}  # those of the authors' code


class Pipeline(NamedTuple):
    runner: Runner
    spec: ModelSpec
    backend: Backend


def resolve_model_overrides(
    data_shape: object = None, released_limits: bool = False, **postprocess: Any
) -> dict[str, Any]:
    """Converts the options that modify a loaded model to the keywords of `ModelSpec.apply_overrides`."""
    return {
        "size": None if data_shape is None else parse_argument("data_shape", data_shape, normalize_size),
        **(_RELEASED_LIMITS if parse_argument("released_limits", released_limits, parse_bool) else {}),
        **{name: value for name, value in postprocess.items() if value is not None},
    }


def build_inference_graph(model: Model, backend: Backend, calibration: Iterable[np.ndarray] = ()) -> Graph:
    """Returns the network, optimized for inference. Only "int8" reads `calibration`, sample RGB images."""
    images = None
    if backend.precision == "int8":
        resized = [
            resize_image(crop_middle_tile(x, model.spec), model.spec).pixels
            for x in islice(calibration, CALIBRATION_IMAGE_COUNT)
        ]
        if not resized:
            raise InputError(
                "int8 needs calibration images; pass `calibration=[images]` to `Detector.load`, "
                "or use `refinedet export --precision int8 --data PATH`"
            )
        images = np.stack(resized)
    return backend.optimize_network(model.build_graph(), (1, 3, *model.spec.size_hw), calibration=images)


def compile_model(model: Model, backend: Backend, calibration: Iterable[np.ndarray] = ()) -> Pipeline:
    graph = build_inference_graph(model, backend, calibration).append_block(Postprocess(model.spec))
    return Pipeline(backend.create_runner(graph), model.spec, backend)


@disable_numpy_semantics()
def open_pipeline(
    path: PathLike | Model | None,
    hardware: HardwareSettings,
    calibration: Iterable[np.ndarray] = (),
    **overrides: Any,
) -> Pipeline:
    """Opens a model in memory, a model file, a run directory, an exported symbol or an `.onnx` file."""
    if path is None or isinstance(path, Model) or not is_export(path):
        backend, model = create_backend(hardware), path if isinstance(path, Model) else read_model(path)
        return compile_model(model.apply_overrides(**overrides), backend, calibration)
    if prefix := find_export_prefix(path):
        graph, spec, precision = read_exported(prefix)
        backend = create_backend(replace(hardware, precision=precision))
        runner: Runner = backend.create_runner(graph)
    elif os.fspath(path).lower().endswith(".onnx"):
        backend = create_backend(replace(hardware, precision="fp32"))
        if is_gpu(backend.devices[0]):
            raise InputError(f"{path}: this package runs ONNX on the CPU only; omit {format_option('gpus')}")
        session = (runner := OnnxRunner(path)).session
        spec, precision = parse_export_header(
            path, session.get_modelmeta().custom_metadata_map.get(HEADER_KEY)
        )
        if session.get_outputs()[0].name != "class_ids":
            raise InputError(
                f"{path}: it has raw outputs; export it again without {format_option('raw_outputs')}"
            )
    else:
        raise InputError(f"{path}: an archive is for the model server; use its source model")
    validate_export_overrides(path, spec, precision, hardware.precision, overrides)
    return Pipeline(runner, spec, backend)


def validate_export_overrides(
    path: PathLike, spec: ModelSpec, export_precision: str, precision: str, overrides: Mapping[str, Any]
) -> None:
    """An export cannot be modified, so an option that differs from its own raises `InputError`."""
    if precision not in ("auto", export_precision) or spec.apply_overrides(**overrides) != spec:
        raise InputError(
            f"{path}: an export's precision, size and NMS are fixed; change them on the .params model"
        )
