"""Detecting a weight file's format, and converting it to a `Model`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from refinedet_gluon.boxes.anchor_grid import build_anchor_levels
from refinedet_gluon.config.class_names import COCO_CLASSES, VOC_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.weights.converters.caffe import read_caffe
from refinedet_gluon.weights.converters.gluoncv_ssd import read_gluoncv
from refinedet_gluon.weights.converters.mxnet_port import read_mxnet_port
from refinedet_gluon.weights.converters.source import SourceModel
from refinedet_gluon.weights.model_file import validate_state_dict
from refinedet_gluon.weights.params_file import HEADER_KEY, load_numpy_arrays


def import_model(
    path: Path, classes: Sequence[str] | None = None, size_hw: tuple[int, int] | None = None
) -> tuple[Model, list[str]]:
    """Returns the model, and messages that name its origin and each assumption."""
    source = _read_source_model(path)
    messages = [f"read {source.detector} weights from {source.origin}"]
    if size_hw is None:
        # RefineDet's weights do not determine the input size, but the released file names contain it.
        match = re.search(r"(?<![0-9])(320|512)(?![0-9])", path.name)
        side = source.side or (int(match[1]) if match else 320)
        size_hw = (side, side)
        if not source.side:
            messages.append(f"assuming the input size {side}; {format_option('data_shape')} sets another")

    reference_hw = (source.side, source.side) if source.side else size_hw
    spec = ModelSpec("vgg16", reference_hw, ("any",), source.detector, **source.options)
    classifier = source.get_source_name(f"{spec.detector_config.classifier}.0.bias")
    logit_count = len(source.arrays.get(classifier, ())) // len(build_anchor_levels(spec)[0].shapes_wh)
    if classes is None:
        class_count = max(logit_count - 1, 1)
        classes = {20: VOC_CLASSES, 80: COCO_CLASSES}.get(class_count, tuple(map(str, range(class_count))))
        messages.append(
            f"assuming the {class_count} classes {', '.join(classes[:3])}...; "
            f"{format_option('class_names')} sets others"
        )
    anchor_sizes = source.options.get("anchor_sizes") or spec.detector_config.compute_anchor_sizes(
        reference_hw, "coco" if logit_count == 81 else "voc"
    )
    spec = replace(spec, size_hw=size_hw, classes=tuple(classes), anchor_sizes=anchor_sizes)

    shapes = infer_weight_shapes(spec)
    arrays = validate_state_dict(
        path, source.arrays, {source.get_source_name(name): shape for name, shape in shapes.items()}
    )
    return Model(spec, dict(zip(shapes, arrays.values(), strict=True))), messages


def _read_source_model(path: Path) -> SourceModel:
    if path.suffix.lower() != ".params":
        return read_caffe(path)
    arrays = load_numpy_arrays(path)
    if HEADER_KEY in arrays:
        raise InputError(f"{path}: already in this package's format; pass it as {format_option('model')}")
    return (
        read_mxnet_port(arrays) if any(name.startswith("arg:") for name in arrays) else read_gluoncv(arrays)
    )
