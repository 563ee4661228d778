"""The package leaves the global state of its caller's process unchanged. Each test runs a child process."""

from support import PHOTO, run_python

# OpenCV's own import sets LD_LIBRARY_PATH and Qt's variables, so it precedes the first snapshot.
SNAPSHOT = """
import gc, logging, os, signal, subprocess, sys, warnings
import cv2, numpy

for name in ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
    os.environ.pop(name, None)

def get_state():
    loggers = [logging.getLogger(), logging.getLogger("refinedet_gluon")]
    return {
        "environment": dict(os.environ),
        "child's environment": sorted(subprocess.check_output(["env", "-0"]).split(b"\\0")),
        "collector": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "signal handlers": [signal.getsignal(signum) for signum in signal.valid_signals()],
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers] + [logging.raiseExceptions],
        "stdout": (sys.stdout, sys.stdout.errors),
        "NumPy errors": numpy.geterr(),
    }

def assert_state(expected):
    for name, value in get_state().items():
        assert value == expected[name], (name, value, expected[name])
"""


def assert_script_passes(code):
    process = run_python(SNAPSHOT + code)
    assert process.returncode == 0, process.stderr


def test_importing_every_public_name_and_detecting_change_no_state():
    assert_script_passes(f"""
state = get_state()
from refinedet_gluon import *
assert_state(state)
assert Detector.load(data_shape=128)({str(PHOTO)!r})[0].class_name == "person"
assert_state(state)
""")


def test_demo_command_changes_no_state_and_keeps_scipy_and_onnx_usable():
    assert_script_passes("""
from refinedet_gluon.cli.main import run
from refinedet_gluon.runtime.errors import format_option
gc.disable()
state = get_state()
assert run(["demo", "--data-shape", "128"]) == 0
assert_state(state)
assert not {"scipy", "onnx"} & sys.modules.keys() and format_option("out") == "out"

import mxnet as mx
assert mx.nd.ones((2, 3)).tostype("csr").asscipy().nnz == 6
assert mx.contrib.quantization.stats.entropy([1]) == 0
assert mx.onnx.mx2onnx._op_translations_opset13.onnx.helper.make_node
gc.enable()
state = get_state()
assert run(["export", "--format", "onnx", "--data-shape", "64", "--out", "model"]) == 0
assert run(["demo", "missing.jpg", "--data-shape", "64"]) == 2
assert_state(state)
""")


def test_inference_and_export_work_after_mxnet_is_imported_first_and_set_to_numpy_mode():
    assert_script_passes(f"""
from concurrent.futures import ThreadPoolExecutor
from refinedet_gluon.runtime.numpy_aliases import NUMPY_ALIASES
vars(numpy).update({{**NUMPY_ALIASES, **vars(numpy)}})
import mxnet as mx
from refinedet_gluon import Detector, export

def detect(detector):
    mx.npx.set_np()  # each thread has its own mode
    results = []
    for detections in detector.stream([{str(PHOTO)!r}] * 3):
        assert mx.npx.is_np_array() and mx.npx.is_np_shape()
        results.append(detections.to_json())
    assert results[0][0]["class"] == "person"
    return results

options = dict(precision="fp32", data_shape=128)
expected = Detector.load(**options)({str(PHOTO)!r}).to_json()
mx.npx.set_np()
paths = export(out="model", **options)
detectors = [Detector.load(**options), Detector.load(paths[0], batch_size=2), Detector.load(flip=True, **options)]
assert mx.npx.is_np_array() and mx.npx.is_np_shape()
assert detect(detectors[0]) == [expected] * 3
with ThreadPoolExecutor(2) as executor:
    assert executor.submit(detectors[0], {str(PHOTO)!r}).result().to_json() == expected
    list(executor.map(detect, detectors))
""")
