"""Reading and writing model files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refinedet_gluon.config.model_spec import DEFAULT_MAX_DISTORTION, ModelSpec
from refinedet_gluon.config.spec_schema import decode_spec, encode_spec
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.weights.exported import is_export
from refinedet_gluon.weights.params_file import read_params, write_params

SHIPPED_MODEL = Path(__file__).with_name("refinedet_320_resnet18_voc.params")


def write_model(path: PathLike, model: Model) -> None:
    """Each weight keeps its dtype, so float16 weights make a file of half the size."""
    write_params(path, "model", {"spec": encode_spec(model.spec)}, model.weights)


def read_model(path: PathLike | None = None) -> Model:
    """Reads a model file, the best model of a run directory, or by default the shipped model."""
    path = _resolve_model_path(path)
    header, weights = read_params(path, "model")
    spec = _decode_model_spec(path, header)
    return Model(spec, validate_state_dict(path, weights, infer_weight_shapes(spec)))


def read_spec(path: PathLike | None = None) -> ModelSpec:
    path = _resolve_model_path(path)
    return _decode_model_spec(path, read_params(path, "model")[0])


def _decode_model_spec(path: Path, header: dict[str, Any]) -> ModelSpec:
    # The shipped model was trained on photos of about its input size, and on no panoramas.
    spec = decode_spec(path, header)
    return (
        replace(spec, antialias=True, max_distortion=DEFAULT_MAX_DISTORTION)
        if path == SHIPPED_MODEL
        else spec
    )


def _resolve_model_path(path: PathLike | None) -> Path:
    if path is None:
        return SHIPPED_MODEL
    if is_export(path):
        raise InputError(
            f"{path}: an export cannot be used here; pass the .params model that it was made from"
        )
    return Path(path) / "best.params" if Path(path).is_dir() else Path(path)


def validate_state_dict(
    source: PathLike, weights: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Returns the weights in `shapes`. Raises `InputError` for the first missing or misshapen one."""
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            problem = f"has shape {weights[name].shape}" if name in weights else "is missing"
            raise InputError(
                f"{source}: {name} {problem}, where the network needs {shape}; check the file and network"
            )
    return {name: weights[name] for name in shapes}
