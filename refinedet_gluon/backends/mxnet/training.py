"""Forward and backward passes on any number of MXNet devices and machines."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from refinedet_gluon.backends.backend import Backend, Shard, StepOutputs, TrainingExecutor
from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.flat_buffers import split_buffers
from refinedet_gluon.backends.mxnet.loss_scaling import LossScaler
from refinedet_gluon.backends.mxnet.passes import Stage, Target, apply_passes
from refinedet_gluon.backends.mxnet.transfers import copy_arrays, make_uploader
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.runtime.cpu import get_memory_limit
from refinedet_gluon.runtime.framework import NDArray, mx

_INPUT_NAMES = ("data", "boxes", "labels")


class _Replica:
    """The graph and the gradients on one device."""

    def __init__(
        self, graph: TrainingGraph, weights: Mapping[str, NDArray], memory_limit: int, accumulates: bool
    ) -> None:
        self._graph, self._memory_limit, self._weight_views = graph, memory_limit, weights
        # oneDNN operators change the layout of their inputs' storage, so an input must not be a view.
        statistics = set(graph.network.symbol.list_auxiliary_states())
        self._weights = {name: view if name in statistics else view.copy() for name, view in weights.items()}
        self._trainable = {name: self._weights[name] for group in graph.parameter_groups for name in group}
        for weight in self._trainable.values():
            weight.attach_grad()
        self.device, self._accumulates = weight.context, accumulates
        # `grad_req="add"` would lose the gradients that are cast from bfloat16.
        self.gradients = [w.zeros_like() if accumulates else w.grad for w in self._trainable.values()]
        groups = graph.parameter_groups
        self._buffers = [
            mx.nd.empty(sum(weights[name].size for name in group), self.device) for group in groups
        ]
        self._gradient_views = split_buffers(self._buffers, groups, {n: w.shape for n, w in weights.items()})
        self._uploaders = {name: make_uploader(self.device) for name in _INPUT_NAMES}
        self._get_operator = cache(self._compile)

    def refresh_weights(self) -> None:
        copy_arrays([self._weight_views[name] for name in self._trainable], list(self._trainable.values()))

    def forward(self, shard: Shard) -> list[NDArray]:
        operator, input_names, constants = self._get_operator(*(array.shape for array in shard))
        arrays = {name: self._uploaders[name](x) for name, x in zip(_INPUT_NAMES, shard, strict=True)}
        with mx.autograd.record():
            return operator(*(arrays[name] if name in arrays else constants[name] for name in input_names))

    def accumulate_gradients(self) -> None:
        if self._accumulates:
            for gradient, weight in zip(self.gradients, self._trainable.values(), strict=True):
                gradient += weight.grad

    def zero_gradients(self) -> None:
        mx.nd.reset_arrays(*self.gradients, num_arrays=len(self.gradients))

    def flatten_gradients(self) -> list[NDArray]:
        copy_arrays(self.gradients, list(self._gradient_views.values()))
        return self._buffers

    def _compile(self, *shapes: Shape) -> tuple[Any, list[str], Mapping[str, NDArray]]:
        input_shapes = dict(zip(_INPUT_NAMES, shapes, strict=True))
        graph = self._graph.build_step_graph(max_num_boxes=input_shapes["labels"][1])
        target = Target(
            Stage.TRAIN_BIND, self.device, None, input_shapes, self._memory_limit, set(self._trainable)
        )
        graph = apply_passes(Graph(graph.symbol, {**graph.arrays, **self._weights}), target)
        return mx.nd.CachedOp(graph.symbol), graph.symbol.list_inputs(), graph.to_device(self.device).arrays


class MxnetTrainingExecutor(TrainingExecutor):
    def __init__(
        self,
        backend: Backend,
        graph: TrainingGraph,
        weights: Sequence[Mapping[str, NDArray]],
        state: Mapping[str, np.ndarray],
        micro_batch_count: int,
    ) -> None:
        devices, self._accumulates = backend.devices, micro_batch_count > 1
        memory_limit = get_memory_limit() // len(devices)
        self._replicas = [_Replica(graph, arrays, memory_limit, self._accumulates) for arrays in weights]
        self._scalers = [LossScaler(device, state) for device in devices if backend.precision == "fp16"]
        self._keys = [name for group in graph.parameter_groups for name in group]
        # The store only sums. Weights never pass through it, so no push can race with a pull of them.
        self._store = self._distributed_store = getattr(backend.process_group, "store", None)
        if self._store is not None:
            sizes = (len(graph.loss_terms), len(graph.loss_terms), 1, 1)
            self._output_buffers = [mx.nd.zeros(size, devices[0]) for size in sizes]
            self._store.init(list(StepOutputs._fields), self._output_buffers)
        elif len(devices) > 1:
            self._store = mx.kv.create(
                backend.settings.kv_store or ("device" if is_gpu(devices[0]) else "local")
            )
            weakref.finalize(self, _wait_for_gradient_reduction, self._store, self._replicas[0].gradients)
        if self._store is not None:
            self._store.init(self._keys, self._replicas[0].gradients)

    def start_step(self, image_count: int) -> None:
        for index, replica in enumerate(self._replicas):
            replica.refresh_weights()
            if self._accumulates or index >= image_count:  # a device without a shard writes no gradient
                replica.zero_gradients()

    def forward(self, shards: Sequence[Shard], stop_requested: bool) -> StepOutputs:
        first_device = self._replicas[0].device
        outputs = [replica.forward(shard) for replica, shard in zip(self._replicas, shards, strict=False)]
        self._loss_sums = [loss_sums for loss_sums, *_ in outputs]
        totals = [
            mx.nd.add_n(*(x.as_in_context(first_device) for x in xs)) for xs in zip(*outputs, strict=True)
        ]
        totals.append(mx.nd.full(1, int(stop_requested), first_device))
        if self._distributed_store is not None:
            # Reusing the buffers delays each push until the previous one is answered. Otherwise the server
            # could add up two pushes of one worker.
            buffers = list(map(NDArray.copyto, totals, self._output_buffers))
            self._distributed_store.pushpull(list(StepOutputs._fields), buffers, out=buffers)
            totals = [buffer.copy() for buffer in buffers]
        return StepOutputs(*totals)

    def backward(self, loss_weights: NDArray) -> None:
        heads = [loss_weights.as_in_context(sums.context) for sums in self._loss_sums]
        scaled_heads = [head * scaler.scale for head, scaler in zip(heads, self._scalers, strict=False)]
        mx.autograd.backward(self._loss_sums, scaled_heads or heads)
        for replica in self._replicas[: len(heads)]:
            replica.accumulate_gradients()

    def reduce_gradients(self) -> list[list[NDArray]]:
        if self._store is not None:
            # With one key for each weight, communication overlaps the backward pass.
            copies = list(map(list, zip(*(replica.gradients for replica in self._replicas), strict=True)))
            self._store.pushpull(self._keys, copies)
        buffers = [replica.flatten_gradients() for replica in self._replicas]
        return list(map(LossScaler.unscale, self._scalers, buffers)) or buffers

    def get_state(self) -> Mapping[str, NDArray]:
        return self._scalers[0].get_state() if self._scalers else {}


def _wait_for_gradient_reduction(_store: Any, gradients: Sequence[NDArray]) -> None:
    """Keeps a store alive until its queued sums are done, as MXNet would run them on its freed memory."""
    for gradient in gradients:
        with suppress(mx.MXNetError):  # a failed step is reported when its outputs are read
            gradient.wait_to_read()
