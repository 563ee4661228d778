"""Locating and importing other installed packages."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from types import ModuleType

from refinedet_gluon.runtime.errors import InstallError

# MXNet's metadata pins numpy<2, which has no build for this Python.
INSTALL_MXNET = "pip install --no-deps mxnet==1.9.1"
INSTALL_MXNET_GPU = 'pip install ".[gpu]" && pip install --no-deps mxnet-cu112==1.9.1'
INSTALL_EITHER_MXNET = f"{INSTALL_MXNET} (or for a GPU, in the checkout: {INSTALL_MXNET_GPU})"


def find_package_directory(name: str, fix: str | None = None) -> Path:
    """Locates a package without importing it. If it is missing, the error message ends with `fix`."""
    module_spec = importlib.util.find_spec(name)
    if module_spec is None or module_spec.origin is None:
        raise InstallError(f"{name} is not installed: {fix or f'pip install {name}'}")
    return Path(module_spec.origin).parent


def import_extra(name: str, *, extra: str, note: str = "") -> ModuleType:
    """Imports a package that only one of the extras installs. `note` is appended to the install command."""
    find_package_directory(name, f'in the checkout, run pip install ".[{extra}]"{note}')
    return importlib.import_module(name)


def list_mxnet_wheels() -> list[str]:
    """Returns the distributions that own the `mxnet` directory. More than one means a broken install."""
    records = find_package_directory("mxnet", INSTALL_EITHER_MXNET).parent.glob("mxnet*.dist-info")
    return sorted({record.name.split("-")[0].replace("_", "-") for record in records})
