"""The settings that the `finetune` recipe derives from the data."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from refinedet_gluon.config.model_spec import ModelSpec, format_size
from refinedet_gluon.config.settings_access import fill_options
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.config.train_spec import build_spec
from refinedet_gluon.data.anchor_fit import compute_anchor_fit
from refinedet_gluon.data.input_plan import list_input_sides, measure_boxes
from refinedet_gluon.data.input_settings import plan_input_settings
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.inference.tiling import compute_tile_windows
from refinedet_gluon.models.backbones.registry import find_backbone
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.weights.model_file import read_spec

_MIN_EXAMPLES, _EXAMPLES_PER_IMAGE, _EXAMPLES_PER_BOX = 6000, 30, 3
_VALIDATION_TIME_FRACTION = 0.04
_TRAINING_COST_FACTOR = 3  # the time to train on a pixel, over the time to detect in one
_VALIDATION_OVERHEAD_EXAMPLES = 40  # compiling the model and saving the run take about as long as these
# With many boxes per example, a small batch has little noise, and gives more updates.
_DENSE_BOX_COUNT, _DENSE_BATCH_SIZE = 8, 4
_SMALL_DATA_IMAGES = 2000
_EARLY_STOPPING = 10
# The assumed chance difference between two models' scores is this, over the square root of the image count.
_SCORE_NOISE = 0.2
_LOW_COVERAGE = 0.5


def plan_settings(settings: TrainSettings, data: TrainingData, given_names: Collection[str]) -> TrainSettings:
    """Sets the input, the batch size, the frozen layers, the run's length and how it validates."""
    if teacher_path := settings.objective.teacher:
        with suppress(InputError):  # `read_teacher` reports it
            settings = fill_options(settings, given_names, anchor_scale=read_spec(teacher_path).anchor_scale)
    settings = plan_input_settings(settings, data.train, given_names)
    has_one_shard = "," not in settings.hardware.gpus and settings.update.accumulate == 1
    box_count = sum(len(sample.boxes) for sample in data.train)
    is_dense = settings.augmentation.mosaic == 1 or box_count >= _DENSE_BOX_COUNT * len(data.train)
    if settings.augmentation.window_hw and is_dense and has_one_shard:
        settings = fill_options(settings, given_names, batch_size=_DENSE_BATCH_SIZE)
    options: dict[str, Any] = {"best_tolerance": round(_SCORE_NOISE / math.sqrt(len(data.val)), 4)}
    if settings.model.pretrained != "none":
        backbone = find_backbone(str(settings.model.network))
        patterns = [
            backbone.early_layers,
            backbone.late_layers if len(data.train) < _SMALL_DATA_IMAGES else None,
        ]
        options["freeze"] = "|".join(filter(None, patterns)) or None
    if not {"epochs", "iterations"} & set(given_names):
        options |= {"val_every": _plan_validation_interval(settings, data), "early_stopping": _EARLY_STOPPING}
        if "minutes" not in given_names:
            examples = max(
                _MIN_EXAMPLES, _EXAMPLES_PER_IMAGE * len(data.train), _EXAMPLES_PER_BOX * box_count
            )
            options["iterations"] = math.ceil(examples / settings.schedule.batch_size)
    return fill_options(settings, given_names, **options)


def compute_validation_cost(settings: TrainSettings, spec: ModelSpec, samples: Sequence[Sample]) -> float:
    """Estimates the time to detect in `samples`, as a number of training examples."""
    pass_count = sum(
        max(1, len(compute_tile_windows(sample.size_hw, spec.tile_hw)) - 1) if spec.tile_hw else 1
        for sample in samples
    )
    pixel_count = pass_count * math.prod(spec.size_hw)
    return pixel_count / _TRAINING_COST_FACTOR / math.prod(settings.augmentation.window_hw or spec.size_hw)


def describe_plan(settings: TrainSettings, data: TrainingData) -> list[str]:
    """Returns lines for the log, with a warning if the anchors cannot fit most boxes."""
    spec, augmentation = build_spec(settings, data.classes), settings.augmentation
    boxes, fit = measure_boxes(*list_input_sides(data.train, spec)), compute_anchor_fit(data.train, spec)
    tiles = f" for each tile of {format_size(spec.tile_hw)} image pixels" if spec.tile_hw else ""
    examples = f"windows of {augmentation.window}" if augmentation.window_hw else "SSD's crops"
    lines = [
        f"input size {format_size(spec.size_hw)}{tiles}; most boxes are {boxes.small:.0f} to "
        f"{boxes.large_side:.0f} pixels there",
        f"anchors at scale {spec.anchor_scale:g} cover {fit.coverage:.0%} of the boxes",
        f"training on {examples}{' in mosaics' if augmentation.mosaic else ''}, "
        f"{settings.schedule.batch_size} per batch; validating every {settings.validation.val_every} epochs",
    ]
    if fit.coverage < _LOW_COVERAGE:
        options = " or ".join(map(format_option, ("data_shape", "tile", "anchor_scale")))
        lines.append(f"warning: most boxes fit no anchor and may be missed; change {options}")
    return lines


def _plan_validation_interval(settings: TrainSettings, data: TrainingData) -> int:
    cost = compute_validation_cost(settings, build_spec(settings, data.classes), data.val)
    return math.ceil((cost + _VALIDATION_OVERHEAD_EXAMPLES) / _VALIDATION_TIME_FRACTION / len(data.train))
