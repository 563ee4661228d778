"""Machines on which the PyTorch backend cannot compile, or cannot start CUDA."""

import os
import shutil
import subprocess
import sysconfig

import pytest
from support import ROOT, write_file

from refinedet_gluon.backends.torch.toolchain import check_toolchain

# NVML reports one H100, and the driver supports CUDA 11.4.
OLD_DRIVER = """
#include <string.h>
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "H100"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? 9 : 0; return 0; }
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
"""


@pytest.mark.parametrize(
    ("files", "missing"), [(["gcc", "Python.h"], ""), (["Python.h"], "C compiler"), (["clang"], "Python.h")]
)
def test_missing_toolchain_is_named(monkeypatch, tmp_path, caplog, files, missing):
    for name in files:
        write_file(name, "").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert check_toolchain() == (not missing)
    assert missing in caplog.text and bool(caplog.text) == bool(missing)


def test_old_driver_is_reported_by_demo_and_doctor(script, tmp_path):
    if not pytest.importorskip("torch").version.cuda or not shutil.which("gcc"):
        pytest.skip("needs gcc and a CUDA build of PyTorch")
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-o", library, write_file("driver.c", OLD_DRIVER)], check=True
        )
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    script("demo.py", "--engine", "torch", "--gpus", 0, env=environment).assert_error("--gpus 0", "too old")
    doctor = script("refinedet_gluon/__main__.py", "doctor", env={**environment, "PYTHONPATH": str(ROOT)})
    assert doctor.status == 1 and "problem: --gpus 0: PyTorch cannot start CUDA" in doctor.out, doctor
