"""One update of the weights, on whichever backend."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from refinedet_gluon.backends.backend import Array, Backend, StepOutputs
from refinedet_gluon.backends.flat_buffers import split_buffers
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.data.batches import Batch
from refinedet_gluon.graph.model import Model
from refinedet_gluon.runtime.framework import Context
from refinedet_gluon.training.graph_builder import build_training_graph
from refinedet_gluon.training.optimizer import MOMENT_NAMES, Optimizer


class TrainingStep:
    """Holds the weights and the optimizer's state on every device. Equal gradients keep the copies equal.

    Each parameter group is one flat array, so an update takes a few operators for any number of layers.
    """

    def __init__(
        self,
        model: Model,
        settings: TrainSettings,
        backend: Backend,
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`arrays` are a checkpoint's. What they lack starts from `model`, or from zero."""
        graph, param_options, weights = build_training_graph(model, settings, backend)
        self.loss_terms, self._backend, self._settings = graph.loss_terms, backend, settings.update
        self._model_spec, self._model_names = model.spec, list(model.weights)
        self._frozen_weights = {name: x for name, x in model.weights.items() if name not in weights}
        self._optimizer = Optimizer(backend, settings.update, param_options)
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        # Batch norm's statistics follow the parameter groups, each in an array of its own.
        trainable_names = {name for group in graph.parameter_groups for name in group}
        self._groups = [*graph.parameter_groups, *([name] for name in weights if name not in trainable_names)]
        arrays = arrays or {}

        def load_buffers(kind: str, device: Context) -> list[Array]:
            is_moment = kind not in ("weight", "average")
            values = {
                name: arrays.get(f"{kind}/{name}", np.zeros_like(weight) if is_moment else weight).ravel()
                for name, weight in weights.items()
            }
            return [
                backend.copy_to_device(np.concatenate([values[name] for name in names]), device)
                for names in (graph.parameter_groups if is_moment else self._groups)
            ]

        kinds = ("weight", *MOMENT_NAMES[self._settings.optimizer])
        self._replicas = [{kind: load_buffers(kind, device) for kind in kinds} for device in backend.devices]
        if self._settings.average:
            self._replicas[0]["average"] = load_buffers("average", backend.devices[0])
        views = [split_buffers(replica["weight"], self._groups, self._shapes) for replica in self._replicas]
        self._executor = backend.create_training_executor(graph, views, arrays, self._settings.accumulate)

    def __call__(
        self, batch: Batch, learning_rate: float, iteration: int, stop_requested: bool = False
    ) -> Callable[[], StepOutputs]:
        """Queues the update, and returns a function that waits for its outputs as NumPy arrays."""
        micro_batches, outputs = batch.split(self._settings.accumulate), []
        self._executor.start_step(len(batch.images))
        for micro_batch in micro_batches:
            outputs.append(self._executor.forward(micro_batch.split(len(self._replicas)), stop_requested))
            # Dividing by all devices' positives makes the update independent of the number of devices.
            self._executor.backward(1 / len(micro_batches) / outputs[-1].positive_counts.clip(1, math.inf))
        for replica, gradients in zip(self._replicas, self._executor.reduce_gradients(), strict=True):
            self._optimizer.update_weights(replica, gradients, learning_rate, iteration)
        if self._settings.average:
            self._optimizer.update_ema(self._replicas[0], iteration)
        copies = [self._backend.copy_to_host_async(sum(xs[1:], xs[0])) for xs in zip(*outputs, strict=True)]
        return lambda: StepOutputs(*(wait_for_copy().astype(float) for wait_for_copy in copies))

    def get_model(self) -> Model:
        """Returns the model to validate and save: the EMA, if any, with the first device's statistics."""
        weights = self._frozen_weights | self._copy_to_host("average" if self._settings.average else "weight")
        return Model(self._model_spec, {name: weights[name] for name in self._model_names})

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays of a checkpoint."""
        return {
            **{f"weight/{name}": weight for name, weight in self._frozen_weights.items()},
            **{f"{kind}/{n}": x for kind in self._replicas[0] for n, x in self._copy_to_host(kind).items()},
            **{n: self._backend.copy_to_host_async(x)() for n, x in self._executor.get_state().items()},
        }

    def _copy_to_host(self, kind: str) -> dict[str, np.ndarray]:
        return split_buffers(
            [self._backend.copy_to_host_async(x)() for x in self._replicas[0][kind]],
            self._groups,
            self._shapes,
        )
