"""One process for each device, connected by `torch.distributed`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor, distributed

from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.backends.torch.translate import get_torch_device
from refinedet_gluon.runtime.errors import InputError, RunError, format_option
from refinedet_gluon.runtime.framework import Context


class TorchProcessGroup(ProcessGroup):
    """Reads torchrun's environment variables, which the package's own launcher also sets."""

    def __init__(self, devices: Sequence[Context]) -> None:
        self.rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._device = get_torch_device(self.select_devices(devices)[0])
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        distributed.init_process_group(
            "nccl" if self._device.type == "cuda" else "gloo",
            os.environ.get("REFINEDET_RENDEZVOUS", "env://"),
            timedelta(hours=1),  # the other ranks wait while rank 0 validates
            self.world_size,
            self.rank,
        )

    def select_devices(self, devices: Sequence[Context]) -> Sequence[Context]:
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        if is_gpu(devices[0]) and local_rank >= len(devices):
            raise InputError(f"{format_option('gpus')}: list one GPU for each process on this machine")
        return [devices[local_rank % len(devices)]]

    def destroy(self) -> None:
        all_reduce(barrier := torch.ones(1, device=self._device))
        barrier.item()
        distributed.destroy_process_group()

    def _broadcast(self, array: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(array, device=self._device)
        with _wrap_collective_errors():
            distributed.broadcast(tensor, 0)
        return tensor.cpu().numpy()


def all_reduce(tensor: Tensor) -> None:
    with _wrap_collective_errors():
        distributed.all_reduce(tensor)


@contextmanager
def _wrap_collective_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # NCCL puts the cause, such as a full /dev/shm, on the last of several lines.
        raise RunError(
            f"communication with another process of this job failed ({' '.join(str(error).split())}); "
            "see that process's error or, in a container, enlarge /dev/shm; "
            f"then continue with {format_option('resume', True)}"
        ) from error
