"""Copying arrays between NumPy and a device, and within a device."""

import ctypes
from functools import cache, partial
from typing import Any, Callable

import numpy as np

from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.runtime.framework import Context, NDArray, mx


def make_uploader(device: Context) -> Callable[[np.ndarray], NDArray]:
    """Returns a function that copies to `device` as float32, for one thread and one stream of arrays.

    A GPU gets the raw bytes through pinned memory, so that the copy is asynchronous. MXNet does not pool that
    memory, and allocating it stalls the GPU, so there is one buffer for each shape and type.
    """
    if not is_gpu(device):
        return lambda array: mx.nd.array(array, device, np.float32)
    get_buffer = cache(lambda shape, dtype: mx.nd.empty(shape, mx.cpu_pinned(device.device_id), dtype))

    def upload_array(array: np.ndarray) -> NDArray:
        buffer = get_buffer(array.shape, array.dtype)
        buffer[:] = array  # the engine first finishes the previous copy out of it
        return buffer.copyto(device).astype(np.float32, copy=False)

    return upload_array


def make_input_copier(array: NDArray) -> Callable[[Any], object]:
    """Returns a function that copies into the float32 `array`, which must stay alive and not be in use."""
    if is_gpu(array.context):
        upload_array = make_uploader(array.context)
        return lambda values: upload_array(values).copyto(array)
    # Write to its memory directly: MXNet would convert the values first, then start threads to copy them.
    return partial(np.copyto, view_as_numpy(array))


def copy_arrays(sources: list[NDArray], targets: list[NDArray]) -> None:
    """Copies float32 arrays within a device. One operator for all of them saves most of the host time."""
    mx.nd.amp_multicast(*sources, num_outputs=len(sources), out=targets)  # a cast to the same type


def view_as_numpy(array: NDArray) -> np.ndarray:
    """Returns the memory of a float32 CPU array. MXNet's engine does not know of its reads and writes."""
    address = ctypes.POINTER(ctypes.c_float)()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return np.ctypeslib.as_array(address, array.shape)


def make_output_reader(array: NDArray) -> Callable[[], np.ndarray]:
    """Returns `array.asnumpy` with its setup done once: it is slow with the cold caches after inference."""
    values = np.empty(array.shape, array.dtype)
    address, size = values.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(values.size)

    def read_output() -> np.ndarray:
        mx.base.check_call(mx.base._LIB.MXNDArraySyncCopyToCPU(array.handle, address, size))
        return values.copy()

    return read_output
