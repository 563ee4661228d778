"""The `check_data` function and its report. Nothing here imports MXNet."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.config.keywords import DataPaths, parse_keywords, parse_path
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.config.train_settings import TRAIN_OPTIONS, TrainSettings
from refinedet_gluon.config.train_spec import build_spec
from refinedet_gluon.data.anchor_fit import AnchorFit, compute_anchor_fit
from refinedet_gluon.data.augment.selection import create_augmentation
from refinedet_gluon.data.batches import make_example, sample_batch_requests
from refinedet_gluon.data.combined_source import open_source
from refinedet_gluon.data.dataset import Dataset
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.input_settings import plan_input_settings
from refinedet_gluon.data.problems import DataWarning, summarize_warnings
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.inference.drawing import (
    SHEET_CELLS,
    draw_contact_sheet,
    is_tagged_image,
    write_tagged_image,
)
from refinedet_gluon.runtime.errors import InputError, format_flag, format_option
from refinedet_gluon.runtime.files import PathLike, prepare_output_path, write_json
from refinedet_gluon.runtime.output_paths import DEFAULT_SHEET_PATH, check_json_path, check_output_file

_SETTING_PARSERS = {
    name: TRAIN_OPTIONS[name].metadata["parse"]
    for name in ("data_shape", "anchor_scale", "max_expand", "min_crop", "color", "seed")
}
# The shipped model's architecture, from which fine-tuning starts.
_MODEL_OPTIONS = {"detector": "refinedet", "network": "resnet18", "data_shape": "320", "anchor_scale": 1.0}


@dataclass(frozen=True)
class LabelCounts:
    images: int
    background_images: int  # those without boxes
    boxes: int
    classes: dict[str, int]  # the box count of each class


@dataclass(frozen=True)
class DataReport(LabelCounts):
    """The counts are over all splits. An image that is in several counts once."""

    format: str
    splits: dict[str, LabelCounts]
    problems: list[DataWarning]
    anchors: AnchorFit
    # {"file": relative path, "split": name or None, "boxes": [[class name, x1, y1, x2, y2]]} for each image
    samples: list[dict[str, Any]] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        suggestions = {
            f"{format_flag(option)} {value}": coverage for option, value, coverage in self.anchors.suggestions
        }
        return {
            "format": self.format,  # the first key identifies the file as a report that may be replaced
            **vars(self),
            "splits": {name: vars(counts) for name, counts in self.splits.items()},
            "problems": [{"effect": category, "message": message} for category, message in self.problems],
            "anchors": {"coverage": self.anchors.coverage, "suggestions": suggestions},
        }


def check_data(
    data: DataPaths,
    *,
    json: PathLike | None = None,
    sheet: PathLike | None = None,
    data_format: str | None = None,
    class_names: PathLike | Sequence[str] | None = None,
    **options: Any,
) -> DataReport:
    """Decodes every image of `data` and validates its labels, as `refinedet check` does.

    It writes the report to `json` and a contact sheet of augmented samples to `sheet`, if they are given.
    `options` are the training options that affect the anchor fit and the sheet: `data_shape`,
    `anchor_scale`, `max_expand`, `min_crop`, `color` and `seed`.

    Raises `InputError` for an invalid option, or for data that cannot be trained on.
    """
    options = parse_keywords(check_data, options, _SETTING_PARSERS)
    sheet_path = parse_path("sheet", sheet)
    if sheet_path and sheet_path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"{format_option('sheet', sheet)}: expected a name that ends in .jpg or .png")
    if (
        sheet_path
        and sheet_path.is_file()
        and sheet_path != DEFAULT_SHEET_PATH
        and not is_tagged_image(sheet_path)
    ):
        raise InputError(
            f"{format_option('sheet', sheet)}: this would replace an image that is not an earlier sheet; "
            "name a new file"
        )
    check_output_file("json", json_path := parse_path("json", json))
    check_json_path(json_path, sheet=sheet_path)
    source = open_source(data, data_format=data_format, class_names=class_names)
    if sheet_path:
        prepare_output_path(sheet_path)

    dataset = source.read(images="decode")
    samples, classes = dataset.list_samples(), dataset.classes
    if all(sample.crowd.all() for sample in samples):
        logging.getLogger("refinedet_gluon.data").info("\n".join(summarize_warnings(dataset.problems, None)))
        has_crowds = any(len(sample.crowd) for sample in samples)
        raise InputError(
            f"{source.path}: none of its {len(samples)} usable images has a box"
            + (
                " other than crowd boxes, which are not trained on; set iscrowd to 0"
                if has_crowds
                else "; correct the labels"
            )
        )
    settings = plan_input_settings(resolve_settings(_MODEL_OPTIONS | options), samples, options)
    spec = build_spec(settings, classes)
    report = DataReport(
        **vars(_count_labels(samples, classes)),
        format=source.format,
        splits={name: _count_labels(split, classes) for name, split in dataset.splits.items()},
        problems=dataset.problems,
        anchors=compute_anchor_fit(samples, spec),
        samples=_describe_samples(dataset, source.root),
    )
    if json_path:
        write_json(json_path, report.to_json())
    if sheet_path:
        _write_sheet(sheet_path, samples, settings, spec)
    return report


def _count_labels(samples: Sequence[Sample], classes: Sequence[str]) -> LabelCounts:
    class_ids = np.concatenate([np.zeros(0, int), *(sample.class_ids for sample in samples)])
    return LabelCounts(
        images=len(samples),
        background_images=sum(len(sample.boxes) == 0 for sample in samples),
        boxes=len(class_ids),
        classes=dict(zip(classes, np.bincount(class_ids, minlength=len(classes)).tolist(), strict=True)),
    )


def _describe_samples(dataset: Dataset, root: str) -> list[dict[str, Any]]:
    """An image that is in several splits is listed under the first of `train`, `val` and `test`."""
    split_by_image = {
        sample.image: None if name == UNSPLIT else name
        for name in (UNSPLIT, "trainval", "test", "val", "train")
        for sample in dataset.splits.get(name, ())
    }
    return [
        {
            "file": os.path.relpath(sample.image.path, root),
            **({} if sample.image.offset is None else {"offset": sample.image.offset}),
            "split": split_by_image[sample.image],
            "boxes": [
                [dataset.classes[class_id], *box]
                for class_id, box in zip(sample.class_ids, sample.boxes.round(4).tolist(), strict=True)
            ],
        }
        for sample in dataset.list_samples()
    ]


def _write_sheet(path: Path, samples: Sequence[Sample], settings: TrainSettings, spec: ModelSpec) -> None:
    augmentation = create_augmentation(settings.augmentation, spec)
    requests = sample_batch_requests(
        samples, 0, SHEET_CELLS, settings.seed, mosaic=settings.augmentation.mosaic
    )
    cells = (
        (pixels, Detections(boxes, np.ones(len(boxes)), class_ids, spec.classes))
        for pixels, boxes, class_ids in (make_example(request, augmentation) for request in requests)
    )
    write_tagged_image(path, draw_contact_sheet(cells, scores=False))
