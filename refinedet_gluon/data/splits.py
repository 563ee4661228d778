"""Selecting the training, validation and test images."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from refinedet_gluon.data.dataset import Dataset, DataSource
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.problems import DataWarning
from refinedet_gluon.data.sample import ImageFile, Sample, remap_classes
from refinedet_gluon.runtime.errors import InputError, format_option

_HOLDOUT_FRACTION = 0.1


class Fingerprint(NamedTuple):
    """Hashes of the labels and their order. They do not depend on the data's path."""

    train: str
    val: str | None  # a checkpoint may lack it


@dataclass(frozen=True)
class TrainingData:
    classes: tuple[str, ...]
    train: list[Sample]
    val: list[Sample]
    metric: str
    problems: list[DataWarning]
    description: str

    def compute_fingerprint(self) -> Fingerprint:
        return Fingerprint(self._hash_labels(self.train), self._hash_labels(self.val))

    def extend_classes(self, classes: tuple[str, ...]) -> "TrainingData":
        """Returns the data with class ids that index `classes`, if those include all of its own."""
        if classes == self.classes or not set(classes) >= set(self.classes):
            return self
        train, val = (remap_classes(samples, self.classes, classes) for samples in (self.train, self.val))
        return replace(self, classes=classes, train=train, val=val)

    def _hash_labels(self, samples: Sequence[Sample]) -> str:
        digest = hashlib.sha256(repr(self.classes).encode())
        for sample in samples:
            digest.update(
                ascii(sample.image_id).encode() + sample.boxes.tobytes() + sample.class_ids.tobytes()
            )
        return digest.hexdigest()


@dataclass(frozen=True)
class EvaluationData:
    dataset: Dataset
    split: str
    samples: list[Sample]
    metric: str


def load_training_data(
    source: DataSource,
    *,
    train_split: str | None = None,
    val_split: str | None = None,
    val_source: DataSource | None = None,
    use_trainval: bool = False,
) -> TrainingData:
    """Reads the named splits, and selects defaults for the others.

    By default the test split is not used, and without a validation split a tenth of the images is held
    out. `use_trainval` selects VOC's protocol instead: train on trainval and validate on test, if both exist.
    """
    is_voc_protocol = use_trainval and {"trainval", "test"} <= set(source.split_names)
    default_train, default_val = ("trainval", "test") if is_voc_protocol else (None, "val")
    train_name = (
        source.resolve_split(train_split) if train_split else default_train or select_training_split(source)
    )
    val_name = None
    if val_source is None and (val_split or default_val in source.split_names):
        val_name = source.resolve_split(val_split or default_val)
    dataset = source.read(dict.fromkeys(name for name in (train_name, val_name) if name))
    train, problems = dataset.splits[train_name], dataset.problems
    val, metric = dataset.splits.get(val_name or "", []), dataset.metrics[val_name or train_name]
    val_description = f"the {val_name} split"
    if val_source is not None:
        val_data = load_evaluation_data(val_source, val_split, default_splits=("val", "test"))
        val, metric = _remap_classes(val_data, dataset.classes), val_data.metric
        problems, val_description = problems + val_data.dataset.problems, val_source.path
    elif not val_split:
        listed_count, val = len(val), select_validation_samples(val, train)
        if overlap_count := listed_count - len(val):
            val_description += f", less {overlap_count} that are also in {train_name}"
        if not val:
            train, val = split_holdout(train, source.path)
            val_description = "held out by name, as the data has no separate validation split"

    for purpose, samples in (("training", train), ("validation", val)):
        if not any(map(has_boxes, samples)):
            raise InputError(
                f"{source.path}: the {purpose} images have no boxes; `refinedet check` shows what was read"
            )
    description = (
        f"{len(train)} training images from the {train_name} split; "
        f"{len(val)} for validation, {val_description}"
    )
    return TrainingData(dataset.classes, train, val, metric, problems, description)


def load_evaluation_data(
    source: DataSource,
    split: str | None,
    *,
    images: str = "verify",
    default_splits: Sequence[str] = ("test", "val"),
) -> EvaluationData:
    """Reads `split`; if None, the first of `default_splits` that exists, or else every image."""
    if split == "val" and split not in source.split_names:  # the images that training holds out
        dataset = source.read([name := select_training_split(source)], images=images)
        _, samples = split_holdout(dataset.splits[name], source.path)
        return EvaluationData(dataset, split, samples, dataset.metrics[name])
    split = split or next((name for name in default_splits if source.has_own_split(name)), UNSPLIT)
    dataset = source.read(None if split == UNSPLIT else [split := source.resolve_split(split)], images=images)
    return EvaluationData(dataset, split, dataset.list_samples(), min(dataset.metrics.values()))


def select_calibration_images(source: DataSource) -> list[ImageFile]:
    """Returns the training images, or else all, in a deterministic shuffled order."""
    has_training_split = {"train", "trainval"} & set(source.split_names)
    samples = source.read([select_training_split(source)] if has_training_split else None).list_samples()
    return [sample.image for sample in sorted(samples, key=_hash_to_unit_interval)]


def select_validation_samples(val: Sequence[Sample], train: Sequence[Sample]) -> list[Sample]:
    """Returns the samples of `val` that are not in `train`, or an empty list if those have no boxes.

    Validating on training images would select the wrong model as the best.
    """
    train_images = {sample.image for sample in train}
    samples = [sample for sample in val if sample.image not in train_images]
    return samples if any(map(has_boxes, samples)) else []


def split_holdout(samples: Sequence[Sample], path: str) -> tuple[list[Sample], list[Sample]]:
    """Returns training and validation samples by a hash of their names, so that adding images moves none.

    The exception is a set so small that one part would have no boxes; that part is then given one image.
    """
    labelled = sorted(filter(has_boxes, samples), key=_hash_to_unit_interval)
    if len(labelled) < 2:
        raise InputError(f"{path}: training needs at least two images with boxes, one of them to validate on")
    holdout = {sample for sample in samples if _hash_to_unit_interval(sample) < _HOLDOUT_FRACTION}
    holdout = (holdout | {labelled[0]}) - {labelled[-1]}
    return [s for s in samples if s not in holdout], [s for s in samples if s in holdout]


def _hash_to_unit_interval(sample: Sample) -> float:
    """The result depends only on the image's name."""
    name = os.path.basename(sample.image.path) if sample.image.offset is None else str(sample.image_id)
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4], "big") / 2**32


def select_training_split(source: DataSource) -> str:
    names = source.split_names
    preferred = ("train", "trainval", UNSPLIT) if "val" in names else ("trainval", "train", UNSPLIT)
    name = next((name for name in preferred if name in names), names[0] if len(names) == 1 else None)
    if name is None:
        raise InputError(
            f"{source.path}: no training split; "
            f"name one of {', '.join(names)} with {format_option('train_split')}"
        )
    return name


def has_boxes(sample: Sample) -> bool:
    """Returns whether `sample` has a box that evaluation counts."""
    return not np.all(sample.crowd | sample.difficult)


def _remap_classes(data: EvaluationData, classes: tuple[str, ...]) -> list[Sample]:
    """Returns the samples with class ids that index `classes`."""
    if missing := [name for name in data.dataset.classes if name not in classes]:
        raise InputError(
            f"{format_option('val_data')} has the class {missing[0]!r}, which the training data lacks; "
            "make them agree"
        )
    return remap_classes(data.samples, data.dataset.classes, classes)
