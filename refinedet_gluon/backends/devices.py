"""The `gpus` option as MXNet contexts, which identify devices for every backend."""

from __future__ import annotations

import re
from collections.abc import Sequence

from refinedet_gluon.runtime.errors import InputError, format_option, format_value
from refinedet_gluon.runtime.framework import Context, mx


def parse_devices(gpus: str | int | Sequence[int] | None) -> list[Context]:
    """Parses GPU indices such as "0,1", or CPU contexts such as "cpu0,cpu1". Empty means the CPU."""
    devices: list[Context] = []
    for token in format_value("" if gpus is None else gpus).replace(",", " ").split():
        match = re.fullmatch(r"cpu:?([0-9]{0,3})|([0-9]{1,3})", token)
        if match is None:
            raise InputError(
                f"{format_option('gpus', gpus)}: expected GPU indices such as 0,1,2,3; omit it to use the CPU"
            )
        device = mx.gpu(int(match[2])) if match[2] else mx.cpu(int(match[1] or 0))
        if device in devices or any(other.device_type != device.device_type for other in devices):
            raise InputError(
                f"{format_option('gpus', gpus)}: list each device once, and do not mix GPUs with CPUs"
            )
        devices.append(device)
    return devices or [mx.cpu()]


def is_gpu(device: Context) -> bool:
    return device.device_type == "gpu"


def get_default_batch_size(devices: Sequence[Context]) -> int:
    """Returns the batch size for inference. One image saturates a CPU."""
    return sum(8 if is_gpu(device) else 1 for device in devices)
