"""An archive's options, and the device that its worker can really use."""

from __future__ import annotations

import glob
import os
from typing import NamedTuple

from refinedet_gluon.runtime.cpu import count_usable_cores
from refinedet_gluon.runtime.cuda import MAX_MXNET_CAPABILITY, find_gpus
from refinedet_gluon.runtime.files import read_json
from refinedet_gluon.runtime.packages import list_mxnet_wheels

MODEL_PREFIX = "model"
OPTIONS_FILE = "options.json"


class WorkerOptions(NamedTuple):
    score_threshold: float
    gpu_id: int | None = None


def read_worker_options(directory: str, gpu_id: int | None) -> WorkerOptions:
    """`gpu_id` is the server's choice. It counts every GPU of the machine, whether hidden or unsupported."""
    options = read_json(os.path.join(directory, OPTIONS_FILE))
    if gpu_id is None:
        return WorkerOptions(options["thresh"])
    wheels = list_mxnet_wheels()  # NVIDIA's own builds are not among these, and may support newer GPUs
    usable_ids = [
        index
        for index, gpu in enumerate(find_gpus() or [])
        if gpu.capability <= MAX_MXNET_CAPABILITY or not any(name.startswith("mxnet-cu") for name in wheels)
    ]
    if usable_ids and wheels != ["mxnet"] and options["precision"] == "fp32":
        return WorkerOptions(options["thresh"], usable_ids[gpu_id % len(usable_ids)])
    # The server has started one worker for each GPU, each with one thread.
    if os.environ.get("OMP_NUM_THREADS") == "1":
        worker_count = len(glob.glob("/dev/nvidia[0-9]*")) or 1
        os.environ["OMP_NUM_THREADS"] = str(max(count_usable_cores() // worker_count, 1))
    return WorkerOptions(options["thresh"])
