"""Choosing the server's workers, threads and batching for this machine."""

import math
from dataclasses import dataclass

from refinedet_gluon.runtime.cpu import count_usable_cores, get_memory_limit

MODEL_NAME = "detector"
MAX_REQUEST_BYTES = 64 * 2**20
_MAX_CPU_WORKERS = 8  # each holds a copy of the model
_WORKER_BYTES = 1.5 * 2**30  # with a large photo
_GPU_BATCH_SIZE = 8


@dataclass(frozen=True)
class ServerPlan:
    worker_count: int
    thread_count: int  # for each worker
    batch_size: int
    gpu_ids: tuple[int, ...] = ()

    @classmethod
    def choose(
        cls, gpu_ids: tuple[int, ...] = (), workers: int | None = None, batch_size: int | None = None
    ) -> "ServerPlan":
        """On a CPU, workers with few threads answer the most requests, and batches gain nothing."""
        core_count = count_usable_cores()
        if gpu_ids:  # one worker decodes while the other's batch runs
            worker_count = workers or len(gpu_ids) * (2 if core_count >= 2 * len(gpu_ids) else 1)
        else:
            max_count = max(min(_MAX_CPU_WORKERS, core_count, int(get_memory_limit() / _WORKER_BYTES)), 1)
            worker_count = workers or core_count // math.ceil(core_count / max_count)
        thread_count = 1 if gpu_ids else max(core_count // worker_count, 1)
        return cls(worker_count, thread_count, batch_size or (_GPU_BATCH_SIZE if gpu_ids else 1), gpu_ids)

    @property
    def max_open_requests(self) -> int:
        """Further requests wait before their bodies are read, which bounds the memory."""
        return max(32, 2 * self.worker_count * self.batch_size)

    def __str__(self) -> str:
        devices = f"GPUs {','.join(map(str, self.gpu_ids))}" if self.gpu_ids else "the CPU"
        sizes = f"threads each: {self.thread_count}; batch size: {self.batch_size}"
        return f"{self.worker_count} workers on {devices}; {sizes}"
