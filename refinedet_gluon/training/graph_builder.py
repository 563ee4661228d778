"""Builds the graph that a run differentiates."""

from functools import partial

import numpy as np

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.config.model_spec import ModelSpec, format_size
from refinedet_gluon.config.settings_access import replace_options
from refinedet_gluon.config.train_settings import ObjectiveSettings, TrainSettings
from refinedet_gluon.graph.folding import fold_batch_norm
from refinedet_gluon.graph.graph import Graph, freeze_batch_norm
from refinedet_gluon.graph.model import Model
from refinedet_gluon.graph.training_graph import TrainingGraph
from refinedet_gluon.models.aligned_loss import AlignedLoss
from refinedet_gluon.models.distillation_loss import DISTILLATION_TERMS, DistillationLoss
from refinedet_gluon.models.losses import DetectionLoss, list_loss_terms
from refinedet_gluon.runtime.framework import HybridBlock
from refinedet_gluon.training.distillation import attach_teacher, read_teacher
from refinedet_gluon.training.parameter_groups import ParamOptions, group_parameters, is_frozen


def build_training_graph(
    model: Model, settings: TrainSettings, backend: Backend
) -> tuple[TrainingGraph, list[ParamOptions], dict[str, np.ndarray]]:
    """Returns the graph, the options of each of its parameter groups, and the weights that change.

    Frozen weights are constants of the graph.
    """
    if window_hw := settings.augmentation.window_hw:
        model = model.apply_overrides(size=format_size(window_hw))
    network, terms = model.build_graph(), list_loss_terms(model.spec)
    weights = {name: x for name, x in model.weights.items() if not is_frozen(name, settings.update.freeze)}
    statistics, update = set(network.symbol.list_auxiliary_states()), settings.update
    groups = group_parameters(
        model.spec, [name for name in model.weights if name not in statistics], settings
    )
    if teacher_path := settings.objective.teacher:
        network, adapter_weights = attach_teacher(network, model, read_teacher(teacher_path, model.spec))
        terms += DISTILLATION_TERMS
        weights.update(adapter_weights)
        for options, names in group_parameters(
            model.spec, list(adapter_weights), replace_options(settings, freeze=None)
        ).items():
            groups[options] += names
    network = freeze_batch_norm(
        network, lambda name: update.freeze_batch_norm or is_frozen(name, update.freeze)
    )
    constants = {name: array for name, array in network.arrays.items() if name not in weights}
    network = fold_batch_norm(Graph(network.symbol, constants)).with_weights(weights)
    network = backend.optimize_network(network, (1, 3, *model.spec.size_hw), training=True)
    graph = TrainingGraph(
        Graph(network.symbol, {name: array for name, array in network.arrays.items() if name not in weights}),
        partial(_build_loss, model.spec, settings.objective),
        terms,
        list(groups.values()),
        is_loss_shape_specific=settings.objective.loss == "multibox",
    )
    return graph, list(groups), weights


def _build_loss(spec: ModelSpec, settings: ObjectiveSettings, max_num_boxes: int) -> HybridBlock:
    if settings.loss == "aligned":
        return (DistillationLoss if settings.teacher else AlignedLoss)(
            spec, box_weight=settings.box_weight, class_weight=settings.class_weight
        )
    return DetectionLoss(
        spec, background_negatives=settings.background_negatives, max_num_boxes=max_num_boxes
    )
