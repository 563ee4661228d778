"""`refinedet doctor`"""

import importlib
import platform
import shutil
from argparse import Namespace
from importlib import metadata

from refinedet_gluon import __version__
from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.runtime.cpu import count_usable_cores, get_thread_count
from refinedet_gluon.runtime.cuda import Gpu, find_gpus
from refinedet_gluon.runtime.errors import InstallError, summarize_error

_PACKAGES = (
    "mxnet",
    "mxnet-cu112",
    "numpy",
    "opencv-python",
    "gluoncv",
    "torch",
    "onnx",
    "onnxruntime",
    "multi-model-server",
)


def run(args: Namespace) -> int:
    """Returns 1 if there is a problem. It must not fail on a broken install."""
    versions = {name: [item.version for item in metadata.distributions(name=name)] for name in _PACKAGES}
    gpus = find_gpus()
    print_lines(f"refinedet-gluon {__version__} on Python {platform.python_version()}, {platform.machine()}")
    print_lines(
        "packages:", ", ".join(f"{name} {installed[0]}" for name, installed in versions.items() if installed)
    )
    print_lines(f"threads: {get_thread_count()}, of {count_usable_cores()} usable cores")
    print_lines(
        "GPUs:", "none, as there is no NVIDIA driver (install it to use one)" if gpus is None else len(gpus)
    )
    print_lines("Java, for the model server: " + (shutil.which("java") or "not found"))
    problems = []
    try:
        importlib.import_module("cv2")
    except ImportError as error:
        problems.append(
            f"OpenCV cannot load ({summarize_error(error)}): "
            "it needs the system packages libgl1 and libglib2.0-0"
        )
    try:
        problems += _report_devices(gpus or [], has_torch=bool(versions["torch"]))
    except InstallError as error:
        problems.append(str(error))
    print_lines(*[f"problem: {problem}" for problem in problems] or ["no problems"])
    return 1 if problems else 0


def _report_devices(gpus: list[Gpu], *, has_torch: bool) -> list[str]:
    """Prints each device's precisions, and returns the problems."""
    from refinedet_gluon.backends.mxnet.backend import MxnetBackend
    from refinedet_gluon.backends.selection import load_backend_class
    from refinedet_gluon.runtime.framework import mx

    print_lines(f"cpu: precisions {', '.join(MxnetBackend.list_precisions(mx.cpu()))} (auto is the first)")
    problems = []
    for index, gpu in enumerate(gpus):
        problem = MxnetBackend.diagnose_gpu(index)
        status = problem or "precisions " + ", ".join(MxnetBackend.list_precisions(mx.gpu(index)))
        print_lines(
            f"gpu {index}: {gpu.name}, compute capability {gpu.capability[0]}.{gpu.capability[1]}: {status}"
        )
        if problem and "--engine torch" not in problem:
            problems.append(f"gpu {index}: {problem}")
        elif problem and not has_torch:
            problems.append(f'gpu {index}: {problem}, after pip install ".[torch]"')
        elif problem and (problem := load_backend_class("torch").diagnose_gpu(index)):
            problems.append(f"--gpus {index}: {problem}")
    return problems
