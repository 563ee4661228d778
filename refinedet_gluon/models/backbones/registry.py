"""The registry of built-in and plugin backbones."""

import runpy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from refinedet_gluon.models.backbones.gluoncv_zoo import MobileNetV2, ResNet
from refinedet_gluon.models.backbones.vgg import Vgg16
from refinedet_gluon.runtime.errors import InputError, format_option, suggest_choice
from refinedet_gluon.runtime.files import PathLike, read_bytes
from refinedet_gluon.runtime.framework import HybridBlock


class Backbone(NamedTuple):
    build: Callable[..., HybridBlock]
    tcb_channels: int
    hub_name: str | None  # the Hugging Face Hub repository of its ImageNet weights
    # Patterns for the layers that fine-tuning freezes: always, and also on a small data set.
    early_layers: str | None = None
    late_layers: str | None = None


# The last stage has most of the weights, so updating them takes much of a step's time.
_RESNET_FROZEN_LAYERS = (r"(conv1|bn1|layer1)\.", r"layer4.*conv")
_BACKBONES = {
    "resnet18": Backbone(partial(ResNet, 18), 128, "timm/resnet18.tv_in1k", *_RESNET_FROZEN_LAYERS),
    "resnet50": Backbone(partial(ResNet, 50), 256, "timm/resnet50.a1_in1k", *_RESNET_FROZEN_LAYERS),
    "resnet101": Backbone(partial(ResNet, 101), 256, "timm/resnet101.a1_in1k", *_RESNET_FROZEN_LAYERS),
    "mobilenetv2": Backbone(MobileNetV2, 96, "timm/mobilenetv2_100.ra_in1k"),
    "mobilenetv2-relu": Backbone(partial(MobileNetV2, relu6=False), 160, "timm/mobilenetv2_100.ra_in1k"),
    "vgg16": Backbone(Vgg16, 256, "timm/vgg16.tv_in1k", "conv[12]_"),
}


def register_backbone(name: str, build: Callable[[], HybridBlock], *, tcb_channels: int = 256) -> None:
    """Registers a backbone for RefineDet under `name`.

    `build()` returns a block that maps standardized images (B, 3, H, W) to four feature maps at strides
    8, 16, 32 and 64, with sides rounded up. Its optional `added_layers` attribute names the layers that a
    pretrained file may lack. A model file records only `name`, so loading one never runs code.
    """
    _BACKBONES[name] = Backbone(build, tcb_channels, None)


def load_plugin(path: PathLike | None) -> None:
    """Runs the Python file, if any, that registers a user's backbones."""
    if path is not None:
        read_bytes(path)  # reports a wrong path in one line
        runpy.run_path(str(path))


def find_backbone(name: str) -> Backbone:
    if name not in _BACKBONES:
        raise InputError(
            f"{format_option('network', name)} is unknown; {suggest_choice(name, _BACKBONES)} "
            f"(A custom backbone needs {format_option('plugin')}.)"
        )
    return _BACKBONES[name]
