"""NVIDIA's driver and libraries, accessed without MXNet so that its failures can be diagnosed."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from refinedet_gluon.runtime.packages import INSTALL_MXNET

MAX_MXNET_CAPABILITY = (8, 9)  # its wheels hold machine code for Maxwell to Ada, and no PTX
# By directory in NVIDIA's wheels, in dependency order.
_LIBRARIES = {
    "cuda_runtime": ["libcudart.so.11.0"],
    "cuda_nvrtc": ["libnvrtc-builtins.so.11.*", "libnvrtc.so.11.2"],
    "cublas": ["libcublasLt.so.11", "libcublas.so.11"],
    "cusolver": ["libcusolver.so.11"],
    "cufft": ["libcufft.so.10"],
    "curand": ["libcurand.so.10"],
    "nccl": ["libnccl.so.2"],
    "nvtx": ["libnvToolsExt.so.1"],
    # cuDNN opens its parts by name later, when they must already be loaded.
    "cudnn": [
        "libcudnn.so.8",
        *(f"libcudnn_{part}_{use}.so.8" for use in ("infer", "train") for part in ("ops", "cnn")),
    ],
}
_MAJOR, _MINOR = 75, 76  # the driver's attribute ids for a device's compute capability


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]


def preload_cuda_libraries() -> None:
    """Loads the libraries in NVIDIA's wheels, where mxnet-cu112 would not look for them."""
    for package, patterns in _LIBRARIES.items():
        for pattern in patterns:
            paths = (
                path
                for directory in sys.path
                for path in Path(directory, "nvidia", package, "lib").glob(pattern)
            )
            if path := next(paths, None):
                with suppress(OSError):  # importing MXNet then names what is missing
                    ctypes.CDLL(str(path))


def suggest_library_fix(error: OSError) -> str:
    if "libcuda.so" in str(error):
        return f"install NVIDIA's driver, or to use the CPU: pip uninstall mxnet-cu112 && {INSTALL_MXNET}"
    if any(name in str(error) for name in ("libcu", "libnv", "libnccl")):
        return 'in the checkout, run pip install ".[gpu]", which installs the CUDA libraries'
    return "install the system packages libgomp1 and libquadmath0"


def find_gpus() -> list[Gpu] | None:
    """Returns the visible GPUs, or None if there is no driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        count = ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
            return []
        return [_query_gpu(driver, index) for index in range(count.value)]
    except (OSError, AttributeError):
        return None


def _query_gpu(driver: ctypes.CDLL, index: int) -> Gpu:
    device, major, minor = (ctypes.c_int() for _ in range(3))
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    return Gpu(name.value.decode(), (major.value, minor.value))
