"""Merging a recipe, a YAML file and the caller's options into one `TrainSettings`."""

from collections.abc import Mapping
from typing import Any

import yaml

from refinedet_gluon.config.detectors import DETECTORS
from refinedet_gluon.config.keywords import parse_data_paths
from refinedet_gluon.config.recipes import RECIPES
from refinedet_gluon.config.settings_access import flatten_settings, replace_options
from refinedet_gluon.config.train_settings import TRAIN_OPTIONS, TrainSettings
from refinedet_gluon.config.yaml_file import read_yaml
from refinedet_gluon.runtime.errors import InputError, format_option, format_value, suggest_choice
from refinedet_gluon.runtime.files import PathLike

# Setting one option of a group resets the others in the lower layers.
_EXCLUSIVE_GROUPS = (
    ("epochs", "iterations", "minutes"),
    ("finetune", "pretrained"),
    ("lr_drops", "lr_steps"),
    ("anchor_sizes", "anchor_range"),
)


def read_settings(path: PathLike) -> dict[str, Any]:
    """Returns the options in a YAML file. Keys are the flags' names, with "_" or "-"."""
    options = {}
    for key, value in read_yaml(path).items():
        name, text = key.replace("-", "_"), format_value(value)
        if name in ("train", "names", "nc"):
            raise InputError(f"{path}: this describes a data set; pass it as {format_option('data')}")
        if name not in TRAIN_OPTIONS:
            raise InputError(f"{path}: there is no setting {key!r}; {suggest_choice(name, TRAIN_OPTIONS)}")
        if name in options:
            raise InputError(f"{path}: {name} is set twice; keep one")
        try:
            is_unset = text in ("", "null", "~") and TRAIN_OPTIONS[name].default is None
            options[name] = None if is_unset else TRAIN_OPTIONS[name].metadata["parse"](text)
            if name == "data" and isinstance(value, list) and value:
                options[name] = parse_data_paths(value)
        except ValueError as error:
            raise InputError(f"{path}: {key} is {text!r}; {error}") from None
    return options


def merge_overrides(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers take precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged.update(layer)
        for group in _EXCLUSIVE_GROUPS:
            names = [name for name in group if layer.get(name)]
            if len(names) > 1:
                raise InputError(f"{' and '.join(map(format_option, names))} exclude each other; set one")
            if names:
                merged.update({name: TRAIN_OPTIONS[name].default for name in group if name not in names})
    return merged


def translate_port_options(overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """The MXNet port calls its network "vgg16_reduced", and its users' learning rates are meant for SGD."""
    is_port_network = overrides.get("network") == "vgg16_reduced"
    return {"recipe": "voc", **overrides, "network": "vgg16"} if is_port_network else overrides


def resolve_settings(overrides: Mapping[str, Any], *, is_resumed: bool = False) -> TrainSettings:
    """Applies `overrides` to the recipe that they name, and validates the combination.

    A resumed run takes nothing from its recipe, which may have changed since the run started.
    """
    recipe = dict(RECIPES[overrides.get("recipe", TrainSettings.recipe)])
    if overrides.get("finetune"):
        recipe.pop("network", None)  # the model file records it
    if overrides.get("detector") and recipe.get("data_shape") == "320":
        recipe["data_shape"] = str(DETECTORS[overrides["detector"]].default_side)
    options = merge_overrides(
        {} if is_resumed else recipe, {name: value for name, value in overrides.items() if value is not None}
    )
    settings = replace_options(TrainSettings(), **options)
    if (accumulate := settings.update.accumulate) > (batch_size := settings.schedule.batch_size):
        raise InputError(
            f"{format_option('accumulate')} ({accumulate}) must not exceed "
            f"{format_option('batch_size')} ({batch_size})"
        )
    for name in ("teacher", "box_weight", "class_weight"):
        default = TRAIN_OPTIONS[name].default
        is_changed = getattr(settings.objective, name) not in (default, recipe.get(name, default))
        if is_changed and settings.objective.loss != "aligned":
            raise InputError(
                f"{format_option(name)} does not work with {format_option('loss', settings.objective.loss)}; "
                f"add {format_option('loss', 'aligned')}"
            )
    return settings


def format_settings(settings: TrainSettings) -> str:
    """Returns YAML that `read_settings` reads back."""
    options = {n: list(v) if isinstance(v, tuple) else v for n, v in flatten_settings(settings).items()}
    return yaml.safe_dump(options, sort_keys=False, default_flow_style=None, allow_unicode=True)
