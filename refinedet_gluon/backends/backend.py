"""The interface between the package and the library that executes its graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refinedet_gluon.backends.adamw import AdamwCoefficients, apply_adamw
from refinedet_gluon.backends.devices import is_gpu, parse_devices
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.config.choices import PRECISIONS
from refinedet_gluon.config.fields import make_choice_parser, parse_argument
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.framework import Context

type Array = Any  # a backend's float32 array. Arithmetic operators, slicing, `clip` and `sqrt` work on all
type Shard = tuple[np.ndarray, np.ndarray, np.ndarray]  # one device's images, boxes and labels


class StepOutputs(NamedTuple):
    """The results of a forward pass, summed over all devices and processes."""

    loss_sums: Array  # (T,), one for each loss term
    positive_counts: Array  # (T,), the divisor of each
    filtered_fraction_sum: Array  # (1,), each image's fraction of anchors that the ARM filtered out
    stop_request_count: Array  # (1,)


class TrainingExecutor(ABC):
    """A compiled `TrainingGraph` on this process's devices. No method waits for a device."""

    @abstractmethod
    def start_step(self, image_count: int) -> None:
        """Zeroes the gradients and picks up the weights' current values, for a batch of that size."""

    @abstractmethod
    def forward(self, shards: Sequence[Shard], stop_requested: bool) -> StepOutputs:
        """Runs one shard on each of the first `len(shards)` devices."""

    @abstractmethod
    def backward(self, loss_weights: Array) -> None:
        """Accumulates the gradient of the last `loss_sums`, weighted by `loss_weights` (T,)."""

    @abstractmethod
    def reduce_gradients(self) -> list[list[Array]]:
        """Sums the accumulated gradients over all devices and processes.

        Returns, for each device, one flat array for each parameter group. The caller may modify them.
        """

    def get_state(self) -> Mapping[str, Array]:
        """Returns the arrays that a checkpoint must hold for this executor."""
        return {}


class Backend(ABC):
    """What runs a graph, on which devices, in which precision. It is created once and passed down."""

    name: str
    loader_workers_per_gpu: int

    def __init__(self, settings: HardwareSettings, process_group: ProcessGroup | None = None) -> None:
        """Raises `InputError` if a device or the precision is unavailable."""
        self.settings, self.process_group = settings, process_group or ProcessGroup()
        self.listed_devices = parse_devices(settings.gpus)
        for device in filter(is_gpu, self.listed_devices):
            if problem := self.diagnose_gpu(device.device_id):
                raise InputError(f"{format_option('gpus', device.device_id)}: {problem}")
        self.devices = self.process_group.select_devices(self.listed_devices)
        self.precision = self.resolve_precision(settings.precision, self.devices[0])

    @classmethod
    def resolve_precision(cls, precision: str, device: Context) -> str:
        """Raises `InputError` if `device` does not support it. A GPU need not be present."""
        parse_argument("precision", precision, make_choice_parser(PRECISIONS))
        supported = cls.list_precisions(device)
        if precision not in ("auto", *supported):
            raise InputError(
                f"{format_option('precision', precision)}: not with {cls.name} on this "
                f"{device.device_type.upper()}; use {' or '.join(supported)}"
            )
        return supported[0] if precision == "auto" else precision

    @staticmethod
    @abstractmethod
    def diagnose_gpu(index: int) -> str | None:
        """Returns why that GPU is unusable and how to fix it, or None."""

    @staticmethod
    @abstractmethod
    def list_precisions(device: Context) -> list[str]:
        """Returns the supported precisions. "auto" is the first."""

    @staticmethod
    @abstractmethod
    def join_process_group(settings: HardwareSettings) -> ProcessGroup:
        """Connects to the other processes of this job, if a launcher started several."""

    def list_worker_environments(self) -> list[dict[str, str]]:
        """Returns the environment of each process to start, or none if this one can drive all the devices."""
        return []

    @abstractmethod
    def optimize_network(
        self,
        network: Graph,
        data_shape: Shape,
        *,
        training: bool = False,
        calibration: np.ndarray | None = None,
    ) -> Graph:
        """Converts a network, with its weights, to `precision`. `calibration` (N, 3, H, W) is for int8."""

    @abstractmethod
    def create_runner(self, graph: Graph) -> Callable[[np.ndarray, float], list[np.ndarray]]:
        """Returns a function from images (B, 3, H, W) and a score threshold to the graph's outputs."""

    @abstractmethod
    def create_training_executor(
        self,
        graph: TrainingGraph,
        weights: Sequence[Mapping[str, Array]],
        state: Mapping[str, np.ndarray],
        micro_batch_count: int,
    ) -> TrainingExecutor:
        """`weights` has each device's arrays. `state` may hold an earlier executor's `get_state()`."""

    @abstractmethod
    def copy_to_device(self, array: np.ndarray, device: Context) -> Array: ...

    @abstractmethod
    def copy_to_host_async(self, array: Array) -> Callable[[], np.ndarray]:
        """Returns a function that waits for the copy."""

    @abstractmethod
    def sum_squares(self, array: Array) -> Array:
        """Returns the squared L2 norm of a flat array, on its device."""

    @abstractmethod
    def axpby(self, a: float, xs: Sequence[Array], b: float, ys: Sequence[Array]) -> None:
        """Computes `y = a * x + b * y` in place, for each pair."""

    def update_adamw(
        self,
        weight: Array,
        gradient: Array,
        mean: Array,
        variance: Array,
        gradient_scale: Array | float,
        coefficients: AdamwCoefficients,
    ) -> None:
        """Runs `apply_adamw` on flat arrays. A backend may override it to do that faster."""
        apply_adamw(weight, gradient, mean, variance, gradient_scale, coefficients)
