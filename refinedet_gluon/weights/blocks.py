"""Models as plain Gluon blocks, for users' own training loops."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import get_named_parameters
from refinedet_gluon.graph.model import Model
from refinedet_gluon.models.detectors import build_network
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.runtime.framework import Context, HybridBlock, disable_numpy_semantics, mx
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import read_model, write_model


@disable_numpy_semantics()
def get_model(
    name: str,
    classes: Sequence[str] | None = None,
    *,
    pretrained: PathLike | bool | None = "imagenet",
    pretrained_base: bool | None = None,
    ctx: Context | Sequence[Context] | None = None,
    seed: int = 0,
    **options: Any,
) -> HybridBlock:
    """Returns an initialized, hybridized network, such as "refinedet_512_vgg16" or "ssd_300_vgg16".

    `pretrained` selects the backbone's weights: "imagenet" (downloaded once), a Hugging Face name, a file, or
    None or False for random ones. As in GluonCV, True selects a trained detector (the shipped model), and
    `pretrained_base` turns the ImageNet weights on or off.
    `options` are further fields of `ModelSpec`, such as `tcb=False`.
    """
    if isinstance(classes, str) or (classes is None and pretrained is not True):
        raise InputError(f"classes={classes!r}: expected a list of class names, such as ['cat', 'dog']")
    if pretrained is True:
        return _build_block(_read_shipped_model(name, classes, options), ctx)
    if pretrained in (False, None, "imagenet"):
        pretrained = "imagenet" if (pretrained if pretrained_base is None else pretrained_base) else None
    if not isinstance(pretrained, str | os.PathLike | None):
        raise InputError(f"pretrained={pretrained!r}: expected True, False, None, 'imagenet' or a path")
    source = os.fspath(pretrained) if pretrained and pretrained != "none" else None
    spec = ModelSpec.from_name(name, tuple(() if classes is None else classes), **options)
    return _build_block(initialize_model(spec, source, seed), ctx)


@disable_numpy_semantics()
def load_model(
    path: PathLike | None = None, *, ctx: Context | Sequence[Context] | None = None
) -> HybridBlock:
    """Returns the network in a model file; by default, the shipped one."""
    return _build_block(read_model(path), ctx)


def save_model(net: HybridBlock, path: PathLike) -> None:
    """Writes a network from `get_model` or `load_model` as a model file, which every command accepts."""
    write_model(path, copy_model(net))


@disable_numpy_semantics()
def copy_model(net: HybridBlock) -> Model:
    """Returns the network's spec and a copy of its current weights."""
    if not isinstance(getattr(net, "spec", None), ModelSpec):
        raise InputError(f"expected a network from get_model or load_model, not a {type(net).__name__}")
    weights = {
        name: parameter.list_data()[0].asnumpy()
        for name, parameter in get_named_parameters(net).items()
        if not isinstance(parameter, mx.gluon.Constant)
    }
    return Model(net.spec, weights)


def _read_shipped_model(name: str, classes: Sequence[str] | None, options: dict[str, Any]) -> Model:
    """Raises `InputError` unless the arguments describe the shipped model. GluonCV's names end in "_voc"."""
    model = read_model()
    classes = model.spec.classes if classes is None else tuple(classes)
    options = {"antialias": model.spec.antialias, "max_distortion": model.spec.max_distortion, **options}
    spec = ModelSpec.from_name(name.removesuffix("_voc"), classes, **options)
    if spec != replace(model.spec, postprocess=spec.postprocess):
        raise InputError(
            f"pretrained=True: the only trained detector is get_model({model.spec.name!r}, pretrained=True), "
            "with VOC's classes; for an ImageNet backbone pass classes and omit pretrained, "
            "or call load_model(path)"
        )
    return Model(spec, model.weights)


def _build_block(model: Model, ctx: Context | Sequence[Context] | None) -> HybridBlock:
    net = build_network(model.spec)
    parameters = get_named_parameters(net)
    for name, value in model.weights.items():
        parameters[name].shape = value.shape
    net.initialize(mx.init.Zero(), ctx=ctx)
    for name, value in model.weights.items():
        parameters[name].set_data(mx.nd.array(value, dtype="float32"))
    net.hybridize()
    return net
