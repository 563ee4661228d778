"""The only module that imports MXNet. Importing it leaves the process's environment unchanged."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Union

import numpy as np

from refinedet_gluon.runtime.cpu import WAIT_POLICY, count_usable_cores
from refinedet_gluon.runtime.cuda import preload_cuda_libraries, suggest_library_fix
from refinedet_gluon.runtime.errors import InstallError, summarize_error
from refinedet_gluon.runtime.numpy_aliases import NUMPY_ALIASES
from refinedet_gluon.runtime.packages import INSTALL_EITHER_MXNET, list_mxnet_wheels
from refinedet_gluon.runtime.patching import set_defaults_temporarily

__all__ = ["Context", "HybridBlock", "NDArray", "OperatorModule", "Symbol", "Tensor", "mx", "nn"]

if len(_wheels := list_mxnet_wheels()) > 1:
    raise InstallError(
        f"two wheels overwrite each other: pip uninstall {' '.join(_wheels)}, then {INSTALL_EITHER_MXNET}"
    )
if _wheels == ["mxnet-cu112"]:
    preload_cuda_libraries()

# OpenMP reads these once, as MXNet's library loads. By default MXNet uses half the cores.
_OPENMP_DEFAULTS = {
    "OMP_NUM_THREADS": str(count_usable_cores()),
    **({} if WAIT_POLICY.keys() & os.environ.keys() else WAIT_POLICY),
}
try:
    # MXNet has invalid escape sequences and deprecated calls, and installs warning filters of its own.
    with (
        set_defaults_temporarily(os.environ, _OPENMP_DEFAULTS),
        set_defaults_temporarily(vars(np), NUMPY_ALIASES),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        import mxnet as mx
    from mxnet import Context
    from mxnet.gluon import HybridBlock, nn
    from mxnet.ndarray import NDArray
    from mxnet.symbol import Symbol
except OSError as error:
    raise InstallError(
        f"MXNet cannot load ({summarize_error(error)}): {suggest_library_fix(error)}"
    ) from None

# The argument types of `hybrid_forward`: `mx.nd` and NDArrays, or `mx.sym` and Symbols once hybridized.
OperatorModule = ModuleType
Tensor = Union[NDArray, Symbol]


@contextmanager
def disable_numpy_semantics() -> Iterator[None]:
    """Suspends `mx.npx.set_np()`, under which MXNet rejects NDArrays and their files. Also a decorator."""
    with mx.util.np_array(False), mx.util.np_shape(False):
        yield


@cache
def configure_gpu_kernels() -> None:
    """MXNet reads these variables on each bind, so they stay set once a GPU has been used."""
    mx.nd.waitall()  # operators read the environment, which must not change meanwhile
    # Kernels fused at run time are outside the list of kernels that the tests check.
    os.environ.setdefault("MXNET_USE_FUSION", "0")
    # MXNet warns about any cuDNN 8 but the 8.1 that it was built with, although they are binary compatible.
    os.environ.setdefault("MXNET_CUDNN_LIB_CHECKING", "0")


@cache
def silence_bind_logging() -> None:
    """Stops MXNet from logging its subgraph backend on every bind. Each bind function reads the flag once."""
    mx.nd.waitall()  # operators read the environment, which must not change meanwhile
    with set_defaults_temporarily(os.environ, {"MXNET_SUBGRAPH_VERBOSE": "0"}):
        symbol = mx.sym.var("data").flatten()
        symbol.bind(mx.cpu(), [mx.nd.empty(1)])
        symbol.simple_bind(mx.cpu(), "null", data=(1,))
        mx.nd.waitall()
