"""Opening a data set in any of the formats."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from refinedet_gluon.config.choices import DATA_FORMATS
from refinedet_gluon.config.fields import make_choice_parser, parse_argument
from refinedet_gluon.data.accounting import report_leaked_images, report_unused_images
from refinedet_gluon.data.classes import list_class_notes, list_classes
from refinedet_gluon.data.formats.class_list import read_class_list
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.selection import find_formats, open_index
from refinedet_gluon.data.formats.split_names import UNSPLIT, infer_split, is_split_name
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.data.validation import build_sample
from refinedet_gluon.runtime.errors import InputError, format_option, suggest_choice
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.runtime.garbage_collection import pause_garbage_collection


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]  # an image in two splits is one `Sample`
    category_ids: tuple[Any, ...]  # each class's id in COCO result files
    metrics: dict[str, str]  # each split's default metric
    problems: list[DataWarning]
    skipped_ids: tuple[int | str, ...]  # of images that were listed but cannot be used
    class_by_category: dict[Any, str]  # the name of every category id, if the labels declare their own
    image_aliases: dict[int | str, int | str]  # the second ids of images that are listed twice

    def list_samples(self) -> list[Sample]:
        """Returns the samples of all splits, without duplicates."""
        return list({sample.image: sample for split in self.splits.values() for sample in split}.values())


class DataSource:
    """A data set whose format and splits are known, but whose labels are not read yet."""

    def __init__(
        self,
        path: PathLike,
        *,
        data_format: str | None = None,
        class_names: PathLike | Iterable[str] | None = None,
        is_format_optional: bool = False,
    ) -> None:
        """With `is_format_optional`, `data_format` applies only if the data has labels in that format."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{format_option('data', path)}: expected a path")
        if data_format is not None:
            parse_argument("data_format", data_format, make_choice_parser(DATA_FORMATS))
        self.path = os.fspath(path)
        if is_format_optional and data_format and data_format not in find_formats(FileTree(self.path)):
            data_format = None
        self.format, self._index = open_index(
            self.path, data_format, None if class_names is None else read_class_list(class_names)
        )
        self.root, self.split_names = self._index.tree.root, list(self._index.splits)

    def has_own_split(self, name: str) -> bool:
        """Whether the data itself defines that split."""
        return name in self.split_names

    def resolve_split(self, split: str) -> str:
        """Returns the data set's own name for `split`, so that "valid" and "val2017" both give "val"."""
        name = infer_split(split) if is_split_name(split.rstrip("0123456789")) else split
        if name not in self.split_names:
            raise InputError(
                f"{self.path}: no split is named {split}; {suggest_choice(split, self.split_names)}"
            )
        return name

    @pause_garbage_collection()
    def read(self, splits: Iterable[str] | None = None, *, images: str = "verify") -> Dataset:
        """Reads and validates the named splits, or all. `images` is "ignore", "verify" or "decode"."""
        records = {
            name: list(self._index.read_records(self._index.splits[name]))
            for name in (self.split_names if splits is None else splits)
        }
        unique_records = list(dict.fromkeys(record for split in records.values() for record in split))
        index, classes = self._index, list_classes(self._index, unique_records)
        notes = [f"{self.path}: the {name} split is empty" for name, split in records.items() if not split]
        notes += list_class_notes(index, unique_records, classes)
        if (
            UNSPLIT in self.split_names
            and len(self.split_names) > 1
            and (splits is None or UNSPLIT not in records)
        ):
            notes.append(
                f"{self.path}: some labelled images are in no split (shown as {UNSPLIT!r}) "
                "and are not trained on; move them into one"
            )
        problems = index.problems + [DataWarning(WarningCategory.NOTE, note) for note in notes]
        problems += [DataWarning(WarningCategory.UNUSED, x) for x in index.tree.unread_directories]

        samples, class_ids = {}, {name: class_id for class_id, name in enumerate(classes)}
        for record in unique_records:
            try:
                samples[record] = build_sample(record, class_ids, images, problems)
            except InputError as error:
                problems.append(DataWarning(WarningCategory.IMAGE_SKIPPED, str(error)))
        if not samples:
            reasons = (message for category, message in problems if category is WarningCategory.IMAGE_SKIPPED)
            raise InputError(f"{self.path}: no usable image; {next(reasons, 'check the path')}")
        samples_by_split = {
            name: _drop_duplicates([samples[record] for record in split if record in samples], problems)
            for name, split in records.items()
        }
        if images != "ignore":
            problems += report_leaked_images(samples_by_split)
            if splits is None:
                problems += report_unused_images(index, {x.image.path for x in unique_records if x.image})
        return Dataset(
            classes=classes,
            splits=samples_by_split,
            category_ids=tuple(index.classes.get(name, class_id + 1) for name, class_id in class_ids.items()),
            metrics={
                name: min((record.metric for record in split), default="voc07")
                for name, split in records.items()
            },
            problems=list(dict.fromkeys(problems)),
            skipped_ids=tuple(record.image_id for record in unique_records if record not in samples),
            class_by_category=index.class_by_category,
            image_aliases=index.image_aliases,
        )


def _drop_duplicates(samples: list[Sample], problems: list[DataWarning]) -> list[Sample]:
    sample_by_image: dict[object, Sample] = {}
    for sample in samples:
        if sample_by_image.setdefault(sample.image, sample) is not sample:
            message = f"{sample.image}: labelled twice; the first labels are used"
            problems.append(DataWarning(WarningCategory.IMAGE_SKIPPED, message))
    return list(sample_by_image.values())
