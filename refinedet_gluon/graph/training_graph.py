"""The differentiable part of a training step, in the form that a backend compiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.runtime.framework import HybridBlock


@dataclass(frozen=True)
class TrainingGraph:
    network: Graph  # from `data` and the weights to the inputs of the loss; its arrays are constants only
    build_loss: Callable[[int], HybridBlock]  # for labels padded to that many boxes
    loss_terms: tuple[str, ...]
    parameter_groups: Sequence[Sequence[str]]  # the trainable weights; a group shares one gradient buffer
    is_loss_shape_specific: bool  # whether `build_loss` gives a different graph for each label size

    def build_step_graph(self, max_num_boxes: int) -> Graph:
        """Returns the graph from `data`, `boxes`, `labels` and the weights to the outputs of the loss."""
        return self.network.append_block(self.build_loss(max_num_boxes), "boxes", "labels")
