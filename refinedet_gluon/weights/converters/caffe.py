"""The VGG-16 models of RefineDet's and SSD's authors."""

from collections.abc import Mapping

import numpy as np

from refinedet_gluon.config.model_spec import CAFFE_NORMALIZATION
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.weights.converters.caffe_file import CaffeLayer, read_caffemodel
from refinedet_gluon.weights.converters.source import SourceModel

_HEAD_INPUTS = {
    "arm": ("conv4_3_norm", "conv5_3_norm", "fc7", "conv6_2"),
    "odm": ("P3", "P4", "P5", "P6"),
    "heads": ("conv4_3_norm", "fc7", "conv6_2", "conv7_2", "conv8_2", "conv9_2", "conv10_2"),
}


def read_caffe(path: PathLike) -> SourceModel:
    layers = read_caffemodel(path)
    options = dict(CAFFE_NORMALIZATION)
    if prior_sizes := [layer.anchor_sizes for layer in layers.values() if layer.anchor_sizes]:
        # Caffe truncates the sizes to integers.
        options["anchor_sizes"] = tuple(map(int, [sizes[0] for sizes in prior_sizes] + prior_sizes[-1][1:]))
    side = 512 if "conv10_2" in layers else 300 if "conv7_2" in layers else None  # only SSD has these layers
    detector = "ssd" if side else "refinedet"
    return SourceModel("Caffe", detector, _convert_blobs(layers), _get_caffe_name, options, side)


def _get_caffe_name(name: str) -> str:
    part, *path, role = name.split(".")
    if part == "tcb":
        level = int(path[0]) + 3
        layer = {
            "lateral1": f"TL{level}_1",
            "lateral2": f"TL{level}_2",
            "out": f"P{level}",
            "up": f"P{level + 1}-up",
        }[path[1]]
    else:
        layer = path[0] if part == "backbone" else f"{_HEAD_INPUTS[part][int(path[1])]}_mbox_{path[0]}"
    return f"{layer}.{role}"


def _convert_blobs(layers: Mapping[str, CaffeLayer]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, (blobs, _) in layers.items():
        roles = ("scale",) if name.endswith("_norm") else ("weight", "bias")
        arrays.update(
            {
                f"{name}.{role}": blob if role == "weight" else blob.ravel()
                for role, blob in zip(roles, blobs, strict=False)
            }
        )
    if "conv1_1.weight" in arrays:
        arrays["conv1_1.weight"] = np.flip(arrays["conv1_1.weight"], axis=1).copy()  # Caffe reads BGR
    return arrays
