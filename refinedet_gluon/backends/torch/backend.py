"""PyTorch as a `Backend`. It trains with one process for each device."""

import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.backends.torch.process_group import TorchProcessGroup
from refinedet_gluon.backends.torch.runner import TorchRunner
from refinedet_gluon.backends.torch.training import TorchTrainingExecutor
from refinedet_gluon.backends.torch.translate import get_torch_device
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.graph.casts import insert_casts
from refinedet_gluon.graph.folding import fold_batch_norm, fold_division, remove_noop_slices
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.runtime.cpu import get_thread_count, has_bfloat16
from refinedet_gluon.runtime.errors import InputError, format_option, summarize_error
from refinedet_gluon.runtime.framework import Context


class TorchBackend(Backend):
    name = "PyTorch"
    loader_workers_per_gpu = 8

    def __init__(self, settings: HardwareSettings, process_group: ProcessGroup | None = None) -> None:
        super().__init__(settings, process_group)
        # PyTorch's default ignores a container's CPU quota.
        torch.set_num_threads(min(torch.get_num_threads(), get_thread_count()))

    @staticmethod
    def diagnose_gpu(index: int) -> str | None:
        if not (count := torch.cuda.device_count()):
            return (
                "PyTorch sees 0 GPUs; install the driver and a CUDA build of PyTorch, "
                f"or omit {format_option('gpus')}"
            )
        try:
            torch.cuda.init()  # `device_count` asks only NVML, which ignores the driver version
        except RuntimeError as error:
            return (
                f"PyTorch cannot start CUDA {torch.version.cuda} "
                f"({summarize_error(error).partition('. ')[0]}); "
                "update NVIDIA's driver, or install a PyTorch built for its CUDA version"
            )
        return f"PyTorch sees {count} GPUs; choose one of them" if index >= count else None

    @staticmethod
    def list_precisions(device: Context) -> list[str]:
        is_native = has_bfloat16()
        if is_gpu(device):  # one that is absent, in a dry run, is assumed to be recent
            is_present = torch.cuda.is_available() and device.device_id < torch.cuda.device_count()
            is_native = not is_present or torch.cuda.get_device_capability(device.device_id) >= (8, 0)
        return ["bf16", "fp32"] if is_native else ["fp32"]

    @staticmethod
    def join_process_group(settings: HardwareSettings) -> ProcessGroup:
        if "DMLC_ROLE" in os.environ or (settings.kv_store or "").startswith("dist"):
            raise InputError(
                f"{format_option('engine', 'torch')} has no parameter server; start it with torchrun"
            )
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return ProcessGroup()
        return TorchProcessGroup(TorchBackend(settings).listed_devices)

    def list_worker_environments(self) -> list[dict[str, str]]:
        world_size = len(self.devices)
        common = {
            "WORLD_SIZE": str(world_size),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": str(max(1, get_thread_count() // world_size)),
        }
        return [{**common, "RANK": str(i), "LOCAL_RANK": str(i)} for i in range(world_size) if world_size > 1]

    def optimize_network(
        self,
        network: Graph,
        data_shape: Shape,
        *,
        training: bool = False,
        calibration: np.ndarray | None = None,
    ) -> Graph:
        network = remove_noop_slices(
            network if training else fold_division(fold_batch_norm(network)), data_shape
        )
        if self.precision == "fp32":
            return network
        return insert_casts(network, self.precision, ("Convolution", "Deconvolution"))

    def create_runner(self, graph: Graph) -> TorchRunner:
        return TorchRunner(graph, self.devices)

    def create_training_executor(
        self,
        graph: TrainingGraph,
        weights: Sequence[Mapping[str, Tensor]],
        state: Mapping[str, np.ndarray],
        micro_batch_count: int,
    ) -> TorchTrainingExecutor:
        (device_weights,) = weights
        return TorchTrainingExecutor(graph, device_weights, self.process_group)

    def copy_to_device(self, array: np.ndarray, device: Context) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=get_torch_device(device))

    def copy_to_host_async(self, array: Tensor) -> Callable[[], np.ndarray]:
        # Queued now, the copy completes with this step, and does not wait for the next one.
        copy = array.detach().to("cpu", non_blocking=True, copy=True)
        event = torch.cuda.current_stream(array.device).record_event() if array.is_cuda else None

        def wait_for_copy() -> np.ndarray:
            if event is not None:
                event.synchronize()
            return copy.numpy()

        return wait_for_copy

    def sum_squares(self, array: Tensor) -> Tensor:
        return array.dot(array)

    def axpby(self, a: float, xs: Sequence[Tensor], b: float, ys: Sequence[Tensor]) -> None:
        torch._foreach_mul_(ys, b)
        torch._foreach_add_(ys, xs, alpha=a)
