"""MXNet as a `Backend`. One process drives all the devices of a machine."""

import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from refinedet_gluon.backends.adamw import AdamwCoefficients
from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.mxnet.host_adamw import update_adamw_on_host
from refinedet_gluon.backends.mxnet.parameter_server import ParameterServerGroup
from refinedet_gluon.backends.mxnet.passes import Stage, Target, apply_passes
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.backends.mxnet.training import MxnetTrainingExecutor
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.runtime.cpu import has_bfloat16
from refinedet_gluon.runtime.cuda import MAX_MXNET_CAPABILITY, find_gpus
from refinedet_gluon.runtime.errors import format_option
from refinedet_gluon.runtime.framework import Context, NDArray, mx
from refinedet_gluon.runtime.packages import INSTALL_MXNET_GPU, list_mxnet_wheels


class MxnetBackend(Backend):
    name = "MXNet"
    loader_workers_per_gpu = 2

    @staticmethod
    def diagnose_gpu(index: int) -> str | None:
        gpus, has_cuda = find_gpus(), mx.runtime.Features().is_enabled("CUDA")
        if not gpus:
            return f"no NVIDIA driver or GPU was found; install the driver, or omit {format_option('gpus')}"
        if index >= len(gpus):
            return f"there are {len(gpus)} GPUs, numbered from 0; choose one of them"
        # NVIDIA's own builds, which are not among these wheels, may support newer GPUs.
        if gpus[index].capability > MAX_MXNET_CAPABILITY and (
            list_mxnet_wheels() != ["mxnet"] or not has_cuda
        ):
            return (
                f"MXNet's wheels have no code for the {gpus[index].name}; "
                f"add {format_option('engine', 'torch')}"
            )
        if not has_cuda:
            return (
                f"this is MXNet's CPU wheel; in the checkout, run pip uninstall mxnet && {INSTALL_MXNET_GPU}"
            )
        return None

    @staticmethod
    def list_precisions(device: Context) -> list[str]:
        if is_gpu(device):
            return ["fp32", "fp16"]  # fp16 is not the default, as it has not been measured on a GPU
        return ["bf16", "fp32", "int8"] if has_bfloat16() else ["fp32", "int8"]

    @staticmethod
    def join_process_group(settings: HardwareSettings) -> ProcessGroup:
        store_type = settings.kv_store or ("dist_sync" if "DMLC_ROLE" in os.environ else "local")
        return ParameterServerGroup(store_type) if store_type.startswith("dist") else ProcessGroup()

    def optimize_network(
        self,
        network: Graph,
        data_shape: Shape,
        *,
        training: bool = False,
        calibration: np.ndarray | None = None,
    ) -> Graph:
        stage = Stage.TRAIN if training else Stage.EXPORT
        return apply_passes(
            network,
            Target(stage, self.devices[0], self.precision, {"data": data_shape}, calibration=calibration),
        )

    def create_runner(self, graph: Graph) -> GraphRunner:
        return GraphRunner(graph, self.devices)

    def create_training_executor(
        self,
        graph: TrainingGraph,
        weights: Sequence[Mapping[str, NDArray]],
        state: Mapping[str, np.ndarray],
        micro_batch_count: int,
    ) -> MxnetTrainingExecutor:
        return MxnetTrainingExecutor(self, graph, weights, state, micro_batch_count)

    def copy_to_device(self, array: np.ndarray, device: Context) -> NDArray:
        return mx.nd.array(array, device, np.float32)

    def copy_to_host_async(self, array: NDArray) -> Callable[[], np.ndarray]:
        return array.asnumpy

    def sum_squares(self, array: NDArray) -> NDArray:
        return mx.nd.dot(array, array)

    def axpby(self, a: float, xs: Sequence[NDArray], b: float, ys: Sequence[NDArray]) -> None:
        for x, y in zip(xs, ys, strict=True):
            mx.nd.sgd_update(y, x, lr=1, wd=1 - b, rescale_grad=-a, out=y)  # one pass over the memory

    def update_adamw(
        self,
        weight: NDArray,
        gradient: NDArray,
        mean: NDArray,
        variance: NDArray,
        gradient_scale: NDArray | float,
        coefficients: AdamwCoefficients,
    ) -> None:
        if is_gpu(weight.context):
            super().update_adamw(weight, gradient, mean, variance, gradient_scale, coefficients)
        else:
            scale = gradient_scale.asscalar() if isinstance(gradient_scale, NDArray) else gradient_scale
            update_adamw_on_host((weight, gradient, mean, variance), float(scale), coefficients)
