"""How a `ModelSpec` is stored in the JSON header of a model, a checkpoint or an export."""

from typing import Any

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.runtime.errors import InputError

# Format version 1. Each table maps a stored key, which must never change, to the attribute that holds it.
# A key that an older file lacks takes the attribute's default, so that default must never change either.
_SPEC_KEYS = {
    "network": "network",
    "size_hw": "size_hw",
    "classes": "classes",
    "detector": "detector",
    "anchor_sizes": "anchor_sizes",
    "anchor_scale": "anchor_scale",
    "mean": "mean",
    "std": "std",
    "two_step": "two_step",
    "tcb": "tcb",
    "fc6_dilation": "fc6_dilation",
    "tile_hw": "tile_hw",
    "antialias": "antialias",
    "max_distortion": "max_distortion",
    "score_threshold": "score_threshold",
    "decoding": "postprocess",
}
_POSTPROCESS_KEYS = {
    "objectness_floor": "objectness_floor",
    "score_floor": "score_floor",
    "candidates": "candidates",
    "per_class": "per_class",
    "nms": "nms",
    "vote": "vote",
    "keep": "keep",
}


def encode_spec(spec: ModelSpec) -> dict[str, Any]:
    postprocess = {key: getattr(spec.postprocess, name) for key, name in _POSTPROCESS_KEYS.items()}
    return {**{key: getattr(spec, name) for key, name in _SPEC_KEYS.items()}, "decoding": postprocess}


def decode_spec(path: object, header: dict[str, Any]) -> ModelSpec:
    """Reads `header["spec"]`. Raises `InputError` naming `path` for an unknown key or an invalid value."""
    try:
        values: dict[str, Any] = {
            _SPEC_KEYS[key]: tuple(value) if isinstance(value, list) else value
            for key, value in header["spec"].items()
        }
        postprocess = {_POSTPROCESS_KEYS[key]: value for key, value in values.pop("postprocess").items()}
        return ModelSpec(**values, postprocess=PostprocessConfig(**postprocess))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError):
        raise InputError(f"{path}: cannot parse the model's spec; upgrade refinedet-gluon") from None
