"""The weights that training starts from."""

import math
import re
from dataclasses import replace

import numpy as np

from refinedet_gluon.config.class_names import match_classes
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import get_named_parameters
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.models.detectors import build_network
from refinedet_gluon.weights.imagenet import read_pretrained_backbone
from refinedet_gluon.weights.model_file import validate_state_dict

_SMALL_HEAD_BOUND = 0.005 * math.sqrt(3)  # of a uniform distribution with standard deviation 0.005
_INITIAL_OBJECT_PROBABILITY = 0.002
# Matches a head's weight name, and captures its stage. Users name the backbone's layers, so it is excluded.
_HEAD_PATTERN = r"(?!backbone\.)(\w+)\."


def initialize_model(
    spec: ModelSpec, pretrained: str | None, seed: int = 0, *, small_head_init: bool = True
) -> Model:
    """Returns random weights, except those that `read_pretrained_backbone` reads from `pretrained`.

    With `small_head_init` the heads start near zero, so the first loss is that of uniform predictions on any
    backbone. Otherwise they are initialized like the other new layers, as in Caffe.
    """
    shapes, network = infer_weight_shapes(spec), build_network(spec)
    parameters, base_names = get_named_parameters(network), network.list_base_weights()
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        initializer = parameters[name].init
        if len(shape) == 1:  # "ones", "zeros" or a Constant
            weights[name] = np.full(shape, getattr(initializer, "value", initializer == "ones"), np.float32)
            continue
        # Caffe's Xavier for new layers. A whole random backbone needs He's larger variance.
        bound = math.sqrt((6 if name in base_names else 3) / math.prod(shape[1:]))
        if small_head_init and re.match(rf"{_HEAD_PATTERN}(loc|conf)\.", name):
            bound = _SMALL_HEAD_BOUND
        weights[name] = (rng.random(shape, np.float32) * 2 - 1) * bound
    if pretrained is None:
        return Model(spec, weights)
    backbone_weights, normalization = read_pretrained_backbone(pretrained, spec.network, shapes, base_names)
    return Model(replace(spec, **normalization), weights | backbone_weights)


def add_background_prior(model: Model) -> Model:
    """Biases new classifiers towards background, which would otherwise dominate a loss without mining."""
    weights = dict(model.weights)
    for name, bias in model.weights.items():
        if match := re.fullmatch(rf"{_HEAD_PATTERN}conf\.\d+\.bias", name):
            num_classes = 1 if match[1] == "arm" else len(model.spec.classes)
            weights[name] = bias.copy()
            weights[name][:: num_classes + 1] += math.log(num_classes / _INITIAL_OBJECT_PROBABILITY)
    return Model(model.spec, weights)


def remap_class_weights(model: Model, spec: ModelSpec) -> Model:
    """Returns `model` with the classes of `spec`.

    A class that `model` has keeps its rows of the last classifier. A new class starts as the mean of the
    existing ones, which already separates objects from background.
    """
    # Row 0 is background, and the mean is appended as row -1.
    rows = [0, *(i + 1 if i >= 0 else -1 for i in match_classes(spec.classes, model.spec.classes))]
    weights = dict(model.weights)
    for name, value in model.weights.items():
        if name.startswith(f"{spec.detector_config.classifier}."):
            by_class = value.astype(np.float32).reshape(-1, len(model.spec.classes) + 1, *value.shape[1:])
            by_class = np.concatenate([by_class, by_class[:, 1:].mean(axis=1, keepdims=True)], axis=1)
            weights[name] = by_class[:, rows].reshape(-1, *value.shape[1:])
    return Model(
        spec, validate_state_dict(f"the {model.spec.name} model", weights, infer_weight_shapes(spec))
    )
