"""Forward and backward passes on one PyTorch device. Other devices belong to other processes."""

from collections.abc import Mapping, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from refinedet_gluon.backends.backend import Shard, StepOutputs, TrainingExecutor
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.backends.torch.process_group import all_reduce
from refinedet_gluon.backends.torch.toolchain import check_toolchain
from refinedet_gluon.backends.torch.translate import TranslatedGraph, to_tensor
from refinedet_gluon.graph.graph import trace_block
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.runtime.framework import mx

_COMPILED_BOX_MULTIPLE = 64  # labels are padded to a multiple of this, so that few sizes are compiled


def should_compile(device: torch.device) -> bool:
    return device.type == "cuda" and check_toolchain()


class TorchTrainingExecutor(TrainingExecutor):
    def __init__(
        self, graph: TrainingGraph, weights: Mapping[str, Tensor], process_group: ProcessGroup
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self._graph, self._is_distributed = graph, process_group.world_size > 1
        self._weights = {name: weight.detach() for name, weight in weights.items()}
        self._groups = [
            [self._weights[name].requires_grad_() for name in names] for names in graph.parameter_groups
        ]
        self._device = self._groups[0][0].device
        is_compiled = should_compile(self._device)
        # The network and the loss are translated separately, so a new label size recompiles only the loss.
        self._network = TranslatedGraph(graph.network, self._device, training=True, compiled=is_compiled)
        self._loss_input_names = [
            *(f"output{i}" for i in range(len(graph.network.symbol))),
            "boxes",
            "labels",
        ]
        self._compiles_loss = is_compiled and not graph.is_loss_shape_specific
        self._get_loss = cache(self._translate_loss)

    def _translate_loss(self, max_num_boxes: int) -> TranslatedGraph:
        loss = trace_block(
            self._graph.build_loss(max_num_boxes), list(map(mx.sym.var, self._loss_input_names))
        )
        return TranslatedGraph(loss, self._device, compiled=self._compiles_loss)

    def start_step(self, image_count: int) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def forward(self, shards: Sequence[Shard], stop_requested: bool) -> StepOutputs:
        images, boxes, labels = (to_tensor(array, self._device) for array in shards[0])
        if self._compiles_loss:
            padding = -labels.shape[1] % _COMPILED_BOX_MULTIPLE
            boxes, labels = pad(boxes, (0, 0, 0, padding)), pad(labels, (0, padding), value=-1)
        inputs = (*self._network({**self._weights, "data": images.float()}), boxes, labels)
        outputs = self._get_loss(labels.shape[1])(dict(zip(self._loss_input_names, inputs, strict=True)))
        self._loss_sums, parts = outputs[0], [*outputs, labels.new_full((1,), stop_requested)]
        return StepOutputs(*self._reduce(parts).split([len(part) for part in parts]))

    def backward(self, loss_weights: Tensor) -> None:
        self._loss_sums.backward(loss_weights)

    def reduce_gradients(self) -> list[list[Tensor]]:
        return [
            [
                self._reduce([torch.zeros_like(w) if w.grad is None else w.grad for w in group])
                for group in self._groups
            ]
        ]

    def _reduce(self, tensors: Sequence[Tensor]) -> Tensor:
        """Concatenates `tensors` into a flat one, and sums that over the processes."""
        flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
        if self._is_distributed:
            all_reduce(flat)
        return flat
