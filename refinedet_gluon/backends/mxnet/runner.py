"""Running an inference graph."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np

from refinedet_gluon.backends.mxnet.cpu.score_threshold import THRESHOLD_INPUT, THRESHOLD_SHAPE
from refinedet_gluon.backends.mxnet.passes import Stage, Target, apply_passes
from refinedet_gluon.backends.mxnet.transfers import make_input_copier, make_output_reader
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.runtime.cpu import get_available_memory
from refinedet_gluon.runtime.framework import Context, disable_numpy_semantics, mx


class GraphRunner:
    """Runs a graph whose only input is `data`, sharding each batch over the devices. Thread-safe."""

    def __init__(self, graph: Graph, devices: Sequence[Context]) -> None:
        graph = apply_passes(graph, Target(Stage.LOAD, devices[0]))
        replicas = self._replicas = {device: graph.to_device(device) for device in devices}
        self._get_executor = cache(lambda device, shape: _Executor(replicas[device], device, shape))
        self._lock = threading.Lock()

    @disable_numpy_semantics()
    def __call__(self, images: np.ndarray, score_threshold: float = 0) -> list[np.ndarray]:
        """Maps RGB images (B, 3, H, W) in 0..255 to the outputs. May omit scores below `score_threshold`."""
        shard_count = min(len(self._replicas), len(images))
        shards = np.array_split(images, shard_count) if shard_count > 1 else [images]
        with self._lock:
            executors = [self._get_executor(device, x.shape) for device, x in zip(self._replicas, shards)]
            for executor, shard in zip(executors, shards):  # start all devices before waiting for any
                executor.start({"data": shard, THRESHOLD_INPUT: score_threshold})
            outputs = [executor.read_outputs() for executor in executors]
        return list(map(np.concatenate, zip(*outputs))) if shard_count > 1 else outputs[0]


class _Executor:
    """A graph bound to one device and input shape. Unlike a `CachedOp`, it is one task for MXNet's engine."""

    def __init__(self, graph: Graph, device: Context, data_shape: Shape) -> None:
        graph = apply_passes(
            graph, Target(Stage.BIND, device, None, {"data": data_shape}, get_available_memory())
        )
        shapes = {"data": data_shape, THRESHOLD_INPUT: THRESHOLD_SHAPE}
        inputs = {
            name: mx.nd.empty(shapes[name], device) for name in shapes.keys() & graph.symbol.list_inputs()
        }
        arrays = {**graph.to_device(device).arrays, **inputs}
        self._executor = graph.symbol.bind(device, arrays, aux_states=arrays, grad_req="null")
        self._copiers = {name: make_input_copier(x) for name, x in inputs.items()}  # `bind` keeps them alive
        self._readers = [make_output_reader(output) for output in self._executor.outputs]

    def start(self, inputs: dict[str, np.ndarray | float]) -> None:
        for name, copy in self._copiers.items():
            copy(inputs[name])
        # `forward` would also wrap the outputs in new NDArrays, which takes a core from the operators.
        mx.base.check_call(mx.base._LIB.MXExecutorForward(self._executor.handle, 0))

    def read_outputs(self) -> list[np.ndarray]:
        return [read() for read in self._readers]
