"""Which network a run trains, and which weights it starts from."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refinedet_gluon.config.class_names import match_classes
from refinedet_gluon.config.detectors import DETECTORS
from refinedet_gluon.config.model_spec import DEFAULT_MAX_DISTORTION, format_size, parse_size
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.config.settings_access import replace_options
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.config.train_spec import build_spec
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.graph.model import Model
from refinedet_gluon.models.backbones.registry import find_backbone
from refinedet_gluon.runtime.errors import InputError, escape_text, format_option
from refinedet_gluon.weights.imagenet import is_download
from refinedet_gluon.weights.initialization import add_background_prior, initialize_model, remap_class_weights
from refinedet_gluon.weights.model_file import read_model, read_spec

SHIPPED = "shipped"  # the value of `finetune` that names the package's own model
_MAX_CANDIDATES = 5000  # NMS is quadratic in them


def complete_model_settings(settings: TrainSettings) -> TrainSettings:
    """Fills in the model's settings from the model that the run starts from. Downloads nothing."""
    base = read_spec(_get_model_path(settings))
    mismatches = [
        name
        for name in ("detector", "network", "tcb")
        if getattr(settings.model, name) not in (None, getattr(base, name))
    ]
    if settings.model.finetune and mismatches:
        raise InputError(
            f"{format_option(mismatches[0])} does not match the {base.name} model in "
            f"{settings.model.finetune}; omit one"
        )
    if (source := settings.model.pretrained or "none") != "none" and not (
        is_download(source) or os.path.isfile(source)
    ):
        raise InputError(f"{format_option('pretrained', source)}: no such file; check the path")
    from_backbone = bool(settings.model.pretrained or mismatches)
    detector = settings.model.detector or base.detector
    config = DETECTORS[detector]
    network = settings.model.network or config.required_network or base.network
    find_backbone(network)
    size = settings.model.data_shape or (
        str(config.default_side) if from_backbone else format_size(base.size_hw)
    )
    anchor_sizes = base.anchor_sizes
    if from_backbone or settings.model.anchor_range:
        dataset = "coco" if settings.recipe == "coco" else "voc"
        anchor_sizes = config.compute_anchor_sizes(parse_size(size), dataset, settings.model.anchor_range)
    default_lr = 4e-4 if network == "vgg16" else 1.4e-3  # VGG has no batch norm to stabilise it
    settings = replace_options(
        settings,
        lr=default_lr if settings.schedule.lr is None else settings.schedule.lr,
        detector=detector,
        network=network,
        data_shape=size,
        anchor_sizes=settings.model.anchor_sizes or anchor_sizes,
        anchor_range=(),
        anchor_scale=settings.model.anchor_scale or base.anchor_scale,
        two_step=base.two_step if settings.model.two_step is None else settings.model.two_step,
        tcb=base.tcb if settings.model.tcb is None else settings.model.tcb,
        finetune=None if from_backbone else settings.model.finetune or SHIPPED,
        pretrained=(settings.model.pretrained or "imagenet") if from_backbone else None,
    )
    build_spec(settings, base.classes)  # rejects an invalid combination before any data is read
    return settings


def resolve_detection_limits(settings: TrainSettings, samples: Sequence[Sample]) -> TrainSettings:
    """Sets `candidates` and `keep` from the number of boxes per image, unless they are set.

    Dozens of anchors score highly on each object. In a crowded image the paper's 400 candidates all go to the
    easiest objects, and whole classes are never reported.
    """
    max_box_count = math.ceil(np.percentile([len(sample.boxes) for sample in samples], 95))
    candidates_per_box = 30 if settings.objective.loss == "aligned" else 100  # by their numbers of positives
    return replace_options(
        settings,
        candidates=settings.postprocess.candidates
        or min(max(PostprocessConfig.candidates, candidates_per_box * max_box_count), _MAX_CANDIDATES),
        keep=settings.postprocess.keep or max(PostprocessConfig.keep, 3 * max_box_count),
    )


def build_initial_model(settings: TrainSettings, data: TrainingData) -> Model:
    """Requires `settings` from `complete_model_settings` and `resolve_detection_limits`."""
    objectness_floor = settings.objective.objectness_floor if settings.objective.negative_filter else 0
    spec = build_spec(settings, data.classes).apply_overrides(
        objectness_floor=objectness_floor, **vars(settings.postprocess)
    )
    if settings.recipe == "finetune":  # the paper's recipes resize as Caffe does
        # Images as elongated as the data's are resized as in training, and are never split into tiles.
        distortion = max(spec.compute_distortion(sample.size_hw) for sample in (*data.train, *data.val))
        spec = replace(
            spec, antialias=True, max_distortion=round(max(DEFAULT_MAX_DISTORTION, 1.5 * distortion), 2)
        )
    if settings.model.finetune:
        base = read_model(_get_model_path(settings))
        return remap_class_weights(
            base, replace(spec, mean=base.spec.mean, std=base.spec.std, fc6_dilation=base.spec.fc6_dilation)
        )
    pretrained = None if settings.model.pretrained == "none" else settings.model.pretrained
    model = initialize_model(
        spec, pretrained, settings.seed, small_head_init=settings.update.optimizer != "sgd"
    )
    return add_background_prior(model) if settings.objective.loss == "aligned" else model


def describe_classes(settings: TrainSettings, classes: Sequence[str]) -> list[str]:
    """Returns lines that say which classes of the initial model the run keeps, adds and drops."""
    groups: dict[str, Sequence[str]] = {"classes": classes}
    if settings.model.finetune:
        base_classes = read_spec(_get_model_path(settings)).classes
        indices = match_classes(classes, base_classes)
        groups = {
            "classes kept": [name for name, index in zip(classes, indices, strict=True) if index >= 0],
            "classes added": [name for name, index in zip(classes, indices, strict=True) if index < 0],
            "classes dropped": [name for index, name in enumerate(base_classes) if index not in indices],
        }
    return [
        f"{title} ({len(names)}): {escape_text(', '.join(names))}" for title, names in groups.items() if names
    ]


def _get_model_path(settings: TrainSettings) -> str | None:
    return None if settings.model.finetune == SHIPPED else settings.model.finetune
