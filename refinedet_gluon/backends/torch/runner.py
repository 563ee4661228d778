"""Running an inference graph."""

from collections.abc import Sequence

import numpy as np
import torch

from refinedet_gluon.backends.torch.translate import TranslatedGraph, get_torch_device, to_tensor
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.runtime.framework import Context


class TorchRunner:
    """Runs a graph whose only input is `data`, sharding each batch over the devices."""

    def __init__(self, graph: Graph, devices: Sequence[Context]) -> None:
        self._replicas = {device: TranslatedGraph(graph, device) for device in map(get_torch_device, devices)}
        self._devices = list(map(get_torch_device, devices))

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def __call__(self, images: np.ndarray, score_threshold: float = 0) -> list[np.ndarray]:
        shards = np.array_split(images, min(len(self._devices), len(images)))
        outputs = [
            self._replicas[device]({"data": to_tensor(shard, device).float()})
            for device, shard in zip(self._devices, shards, strict=False)
        ]
        return [
            np.concatenate([part.cpu().numpy() for part in parts]) for parts in zip(*outputs, strict=True)
        ]
