"""The file format: an MXNet `.params` dictionary with one extra entry, a JSON header. It uses no pickle."""

import errno
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike, wrap_read_errors, write_atomically
from refinedet_gluon.runtime.framework import NDArray, disable_numpy_semantics, mx

HEADER_KEY = "__refinedet__"
FORMAT_VERSION = 1


@disable_numpy_semantics()
def load_ndarrays(path: PathLike) -> dict[str, NDArray]:
    """Reads any MXNet dictionary of arrays."""
    # `open` reports what is wrong with the path, which MXNet's error does not.
    with wrap_read_errors(path), open(path, "rb"):
        # MXNet loads a file only under the shape semantics that it was saved under.
        for uses_numpy_shapes in (False, True):
            with suppress(mx.MXNetError), mx.util.np_shape(uses_numpy_shapes):
                if isinstance(arrays := mx.nd.load(os.path.abspath(path)), dict):
                    return arrays
    raise InputError(
        f"{path}: not an MXNet .params file, or truncated; check the path or copy the file again"
    )


def load_numpy_arrays(path: PathLike) -> dict[str, np.ndarray]:
    return {name: array.asnumpy() for name, array in load_ndarrays(path).items()}


@disable_numpy_semantics()
def save_ndarrays(path: PathLike, arrays: Mapping[str, NDArray]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.touch()  # a wrong path fails here, with its reason
        try:
            mx.nd.save(str(temporary_path), dict(arrays))
            mx.nd.load(str(temporary_path))  # MXNet ignores a failure to flush the last block
        except mx.MXNetError:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


@disable_numpy_semantics()
def write_params(path: PathLike, kind: str, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"kind": kind, "version": FORMAT_VERSION, **header})
    entries = {HEADER_KEY: np.frombuffer(text.encode(), np.uint8), **arrays}
    save_ndarrays(path, {name: mx.nd.array(value, dtype=value.dtype) for name, value in entries.items()})


def read_params(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and arrays of a file of the given `kind`: "model" or "checkpoint"."""
    arrays = load_numpy_arrays(path)
    try:
        header = json.loads(arrays.pop(HEADER_KEY).tobytes())
        actual_kind, version = header["kind"], header["version"]
    except (KeyError, ValueError):
        raise InputError(
            f"{path}: not a refinedet-gluon {kind}; pass a file that this package wrote"
        ) from None
    check_version(path, version)
    if actual_kind != kind:
        raise InputError(
            f"{path}: this is a {actual_kind}, not a {kind}; a run's models are best.params and last.params"
        )
    return header, arrays


def check_version(path: PathLike, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {version} is newer than this package; upgrade refinedet-gluon"
        )
