"""Checkpoints of the RefineDet-Mxnet port."""

import re
from collections.abc import Mapping

import numpy as np

from refinedet_gluon.config.model_spec import CAFFE_NORMALIZATION
from refinedet_gluon.weights.converters.source import SourceModel

_BACKBONE_NAMES = {
    "conv6_1": "conv6_1_conv1",
    "conv6_2": "conv6_2_conv1",
    "conv4_3_norm": "relu4_3",
    "conv5_3_norm": "relu5_3",
}
_TCB_NAMES = {"lateral1": "conv1", "lateral2": "conv2", "out": "conv3", "up": "deconv"}


def read_mxnet_port(state_dict: Mapping[str, np.ndarray]) -> SourceModel:
    arrays = {
        name.removeprefix("arg:"): value.ravel() if name.endswith("_scale") else value
        for name, value in state_dict.items()
    }
    for level in (1, 2, 3):
        arrays.setdefault(f"tcb{level}_deconv_bias", np.zeros(256, np.float32))
    # The first two heads are numbered by a process-wide counter, so only their order is significant.
    counter_values = sorted(
        int(match[1])
        for name in arrays
        if (match := re.fullmatch(r"broadcast_mul(\d+)_loc_conv_weight", name))
    )
    arm_sources = [
        *(f"broadcast_mul{value}" for value in [*counter_values, 0, 1][:2]),
        "relu7",
        "conv6_2_relu1",
    ]

    def get_port_name(name: str) -> str:
        part, *path, role = name.split(".")
        if part == "backbone":
            return f"{_BACKBONE_NAMES.get(path[0], path[0])}_{role}"
        if part == "tcb":
            return f"tcb{int(path[0]) + 1}_{_TCB_NAMES[path[1]]}_{role}"
        kind, level = "loc" if path[0] == "loc" else "cls", int(path[1])
        return f"{arm_sources[level] if part == 'arm' else f'tcb{level + 1}_relu3'}_{kind}_conv_{role}"

    return SourceModel(
        "the MXNet port", "refinedet", arrays, get_port_name, {**CAFFE_NORMALIZATION, "fc6_dilation": 6}
    )
