"""Which weights are trained, and with which learning rate and weight decay."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.models.detectors import build_network
from refinedet_gluon.runtime.errors import InputError, format_option


class ParamOptions(NamedTuple):
    lr_factor: float
    weight_decay: float


def is_frozen(name: str, pattern: str | None) -> bool:
    """Batch norm's statistics are frozen together with its scale."""
    name = re.sub(r"running_(mean|var)$", "gamma", name)
    return bool(pattern and (re.match(pattern, name) or re.match(pattern, name.removeprefix("backbone."))))


def group_parameters(
    spec: ModelSpec, names: Sequence[str], settings: TrainSettings
) -> dict[ParamOptions, list[str]]:
    """Groups those of `names` that are not frozen by their options."""
    update, groups = settings.update, defaultdict(list)
    trainable_names = [name for name in names if not is_frozen(name, update.freeze)]
    if update.freeze not in (None, "", "none") and len(trainable_names) in (0, len(names)):
        raise InputError(
            f"{format_option('freeze', update.freeze)}: matches "
            f"{'no' if trainable_names else 'every'} weight; an example name is {names[0]}"
        )
    pretrained_names = () if settings.model.pretrained == "none" else build_network(spec).list_base_weights()
    for name in trainable_names:
        lr_factor = update.backbone_lr_factor if name in pretrained_names else 1.0
        if name.startswith(f"{spec.detector_config.classifier}."):
            lr_factor = update.classifier_lr_factor
        if update.optimizer == "sgd":  # as in the authors' Caffe code
            options = (
                ParamOptions(2 * lr_factor, 0)
                if name.endswith(".bias")
                else ParamOptions(lr_factor, update.wd)
            )
        else:
            options = ParamOptions(lr_factor, update.wd if name.endswith(".weight") else 0)
        groups[options].append(name)
    return groups
