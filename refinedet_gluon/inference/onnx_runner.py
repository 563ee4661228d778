"""Running an exported `.onnx` file, so that it can be verified and evaluated like any other model."""

import numpy as np

from refinedet_gluon.runtime.cpu import get_thread_count
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike, read_bytes
from refinedet_gluon.runtime.packages import import_extra

RUNTIME_NOTE = " under Python 3.14, as ONNX Runtime has no build for 3.15"


class OnnxRunner:
    def __init__(self, path: PathLike) -> None:
        runtime = import_extra("onnxruntime", extra="onnx", note=RUNTIME_NOTE)
        options, content = runtime.SessionOptions(), read_bytes(path)
        options.intra_op_num_threads = get_thread_count()
        try:
            self.session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception:  # its errors have no narrower base class
            raise InputError(f"{path}: ONNX Runtime cannot load it; copy or export the file again") from None

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        return self.session.run(None, {"data": images.astype(np.float32)})
