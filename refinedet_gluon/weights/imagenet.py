"""Pretrained weights for a backbone, from the Hugging Face Hub or a file."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from refinedet_gluon.config.model_spec import CAFFE_NORMALIZATION
from refinedet_gluon.models.backbones.registry import find_backbone
from refinedet_gluon.models.backbones.vgg import STAGES
from refinedet_gluon.runtime.errors import InputError, format_option, summarize_error
from refinedet_gluon.runtime.files import wrap_read_errors
from refinedet_gluon.weights.converters.caffe import read_caffe
from refinedet_gluon.weights.model_file import validate_state_dict
from refinedet_gluon.weights.params_file import HEADER_KEY, load_numpy_arrays

_BATCH_NORM_ROLES = {"weight": "gamma", "bias": "beta"}
# The commits of the backbones' default repositories, so that a later upload cannot change a run.
_HUB_REVISIONS = {
    "timm/mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
_VGG_CONV_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)  # in torchvision's `features`


def read_pretrained_backbone(
    source: str, network: str, shapes: Mapping[str, tuple[int, ...]], required_names: Collection[str]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the backbone's weights in `source`, and their `mean` and `std` if those are not the defaults.

    `source` is "imagenet", a Hub name, timm's or torchvision's `.safetensors`, Gluon's `.params`, or the
    reduced VGG-16 of Caffe or the MXNet port. `shapes` lists the network's weights in order. A missing one
    of `required_names` raises `InputError`, and the layers that match no weight are logged.
    """
    weights, normalization = _read_source(
        source, network, [name for name in shapes if name in required_names]
    )
    loaded, unused_layers = {}, set()
    for name, value in weights.items():
        # A detector's file has the prefix already. A backbone's file may have a layer called `backbone`.
        full_name = f"backbone.{name}" if f"backbone.{name}" in shapes else name
        if full_name.startswith("backbone.") and full_name in shapes:
            loaded[full_name] = value
        elif name != HEADER_KEY and not name.endswith(".num_batches_tracked"):
            unused_layers.add(name.rpartition(".")[0] or name)
    expected_shapes = {name: shapes[name] for name in shapes if name in required_names or name in loaded}
    loaded = validate_state_dict(source, loaded, expected_shapes)
    if unused_layers and source != "imagenet":  # the default files add only the classifier's layers
        logging.getLogger(__name__).warning(
            f"{source}: {len(unused_layers)} of its layers are not in the {network} backbone and were not "
            f"loaded: {', '.join(sorted(unused_layers)[:8])}{'...' * (len(unused_layers) > 8)}"
        )
    return loaded, normalization


def _read_source(
    source: str, network: str, weight_names: Iterable[str]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns every array in `source`, renamed where it has a counterpart, and its normalization."""
    if source.endswith(".caffemodel"):
        return read_caffe(source).arrays, CAFFE_NORMALIZATION
    if source.endswith(".params"):
        weights = load_numpy_arrays(source)
        if "arg:conv1_1_weight" not in weights:
            return weights, {}
        return {re.sub(r"^arg:(.*)_", r"\1.", name): x for name, x in weights.items()}, CAFFE_NORMALIZATION
    hub_name = find_backbone(network).hub_name if source == "imagenet" else source
    if hub_name is None:
        raise InputError(
            f"{format_option('network', network)} has no ImageNet weights; "
            f"set {format_option('pretrained')} to a file or none"
        )
    weights = read_safetensors(_resolve_weights_path(hub_name))
    if network == "vgg16":
        weights = _convert_vgg_classifier(weights)
    elif network in ("mobilenetv2", "mobilenetv2-relu"):
        weights = _convert_timm_mobilenet(weights, weight_names)
    return weights, {}


def read_safetensors(path: str) -> dict[str, np.ndarray]:
    """Reads a PyTorch state dictionary, with batch norm's weight and bias under Gluon's names."""
    with wrap_read_errors(path), open(path, "rb"):
        try:
            tensors = load_file(path)
        except (SafetensorError, TypeError) as error:
            raise InputError(
                f"{path}: {summarize_error(error)}; pass a float32 or float16 .safetensors file"
            ) from None
    norms = (name.removesuffix(".running_mean") for name in tensors if name.endswith(".running_mean"))
    new_names = {f"{norm}.{old}": f"{norm}.{new}" for norm in norms for old, new in _BATCH_NORM_ROLES.items()}
    return {new_names.get(name, name): value for name, value in tensors.items()}


def is_download(source: str | None) -> bool:
    """Whether `source`, a value of the `pretrained` option, names weights on the Hugging Face Hub."""
    if source is None or source.endswith((".safetensors", ".pth", ".params", ".caffemodel")):
        return False
    return source == "imagenet" or (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not os.path.exists(source)
    )


def _resolve_weights_path(source: str) -> str:
    """Returns a local path. Downloads `source` if it is a Hub name."""
    if not is_download(source):
        return source
    from huggingface_hub import hf_hub_download  # slow to import

    try:
        return hf_hub_download(source, "model.safetensors", revision=_HUB_REVISIONS.get(source))
    except Exception as error:  # the client raises its own errors and its HTTP library's
        raise InputError(
            f"cannot download {source} ({type(error).__name__}); check the name and the connection, "
            f"or set {format_option('pretrained')} to a copy of its model.safetensors"
        ) from None


def _rename_layers(weights: Mapping[str, np.ndarray], new_names: Mapping[str, str]) -> dict[str, np.ndarray]:
    """A layer that is not in `new_names` keeps its name."""
    layers_and_roles = (name.rpartition(".") for name in weights)
    return {
        new_names.get(layer, layer) + dot + role: value
        for (layer, dot, role), value in zip(layers_and_roles, weights.values(), strict=True)
    }


def _convert_vgg_classifier(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Renames timm's or torchvision's layers, and subsamples the two dense ones into fc6 and fc7."""
    layers = {"pre_logits.fc1": "fc6", "pre_logits.fc2": "fc7", "classifier.0": "fc6", "classifier.3": "fc7"}
    conv_names = (name for _, names in STAGES for name in names)
    layers.update(zip((f"features.{index}" for index in _VGG_CONV_INDICES), conv_names, strict=True))
    renamed = _rename_layers(weights, layers)
    if "fc6.weight" in renamed and renamed["fc6.weight"].size == 4096 * 512 * 7 * 7:
        renamed["fc6.weight"] = renamed["fc6.weight"].reshape(4096, 512, 7, 7)[::4, :, ::3, ::3].copy()
        renamed["fc7.weight"] = renamed["fc7.weight"].reshape(4096, 4096, 1, 1)[::4, ::4].copy()
        renamed.update({name: renamed[name][::4] for name in ("fc6.bias", "fc7.bias")})
    return renamed


def _convert_timm_mobilenet(
    weights: Mapping[str, np.ndarray], weight_names: Iterable[str]
) -> dict[str, np.ndarray]:
    """The two libraries build the same layers in the same order, under unrelated names."""
    layers = ["conv_stem", "bn1"]
    for stage, depth in enumerate((1, 2, 3, 4, 3, 3, 1)):
        parts = (
            ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
            if stage
            else ("conv_dw", "bn1", "conv_pw", "bn2")
        )
        layers += [f"blocks.{stage}.{block}.{part}" for block in range(depth) for part in parts]
    gluon_layers = dict.fromkeys(name.rpartition(".")[0] for name in weight_names)
    return _rename_layers(weights, dict(zip(layers, gluon_layers, strict=False)))
