"""Importing MXNet without ONNX and SciPy, which take a quarter of its import time."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from refinedet_gluon.runtime.patching import set_defaults_temporarily

# The optional imports of MXNet's modules: the importing module, its variable, and the imported module.
_OPTIONAL_IMPORTS = (
    ("mxnet.contrib.quantization", "stats", "scipy.stats"),
    ("mxnet.ndarray.sparse", "spsp", "scipy.sparse"),
    ("mxnet.ndarray.utils", "spsp", "scipy.sparse"),
    ("mxnet.test_utils", "ss", "scipy.stats"),
    ("mxnet.onnx.mx2onnx._op_translations._op_translations_opset12", "onnx", "onnx"),
    ("mxnet.onnx.mx2onnx._op_translations._op_translations_opset13", "onnx", "onnx"),
)


class _LazyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def import_mxnet_quickly() -> Iterator[None]:
    """Imports MXNet as if ONNX and SciPy were not installed. After the block, they load on first use."""
    hidden_packages = [
        name
        for name in ("onnx", "scipy")
        if not {"mxnet", name} & sys.modules.keys() and importlib.util.find_spec(name)
    ]
    with set_defaults_temporarily(sys.modules, dict.fromkeys(hidden_packages)), ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()  # the import creates many objects and little garbage
        importlib.import_module("refinedet_gluon.runtime.framework")
        if not gc.get_freeze_count():
            # This pair moves the new objects to the oldest generation without traversing them.
            gc.freeze()
            gc.unfreeze()
    try:
        yield
    finally:
        # Not earlier: every call of `mx.nd.array` would trigger the import of SciPy.
        for importer, variable, name in _OPTIONAL_IMPORTS:
            if name.partition(".")[0] in hidden_packages:
                setattr(sys.modules[importer], variable, _LazyModule(name))
