"""What the formats with one label file for each image have in common."""

import os
from abc import abstractmethod
from collections.abc import Iterable
from functools import cache, cached_property

from refinedet_gluon.data.formats.dataset_index import DatasetIndex, ImageRecord
from refinedet_gluon.data.formats.file_names import get_name_key
from refinedet_gluon.data.formats.file_tree import get_stem, get_suffix
from refinedet_gluon.data.formats.pairing import Pairing
from refinedet_gluon.data.formats.resolver import FileResolver
from refinedet_gluon.data.formats.split_lists import (
    find_split_lists,
    read_listed_names,
    remove_numeric_column,
)
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.images import IMAGE_SUFFIXES
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import InputError

type SplitItem = str | ImageRecord  # a label file, an image, or a listed name that matches neither


class SidecarIndex(DatasetIndex):
    """`label_files` may include other files with the same suffix, which `_is_label_file` excludes."""

    @abstractmethod
    def _parse_label_file(self, record: ImageRecord) -> None:
        """Fills `record` from the file `record.location`, or raises `InputError`."""

    @abstractmethod
    def _is_label_file(self, path: str) -> bool:
        """Judges a file that matches no image by its content."""

    def __post_init__(self) -> None:
        self._pair_files()
        lists = find_split_lists(self.tree.list_files(".txt"))
        splits = {split: self._read_lists(split, paths) for split, paths in lists.items()}
        self._set_splits(splits or self._group_by_directory())

    def read_records(self, items: list[SplitItem]) -> Iterable[ImageRecord]:
        label_by_image = self._pairing.label_by_image
        return dict.fromkeys(
            self._get_record(label_by_image.get(item, item)) if isinstance(item, str) else item
            for item in items
        )

    def explain_unused_image(self, path: str) -> str:
        if path in self._pairing.label_by_image:
            return "it has a label file, but no split lists it"
        return super().explain_unused_image(path)

    def _pair_files(self) -> None:
        self._read_labels, self._get_record = cache(self._read_label_file), cache(self._build_record)
        self._photos = [path for path in self.tree.list_images() if path not in self._masks]
        self._pairing = Pairing(self._image_resolver, self.label_files, self._photos, self._read_stated_name)
        self._orphans = {
            path: message
            for path, message in self._pairing.orphan_labels.items()
            if message or self._is_label_file(path)
        }

    def _set_splits(self, splits: dict[str, list[SplitItem]]) -> None:
        """Also reports the label files that are not used. Those in a split are reported when it is read."""
        self.splits, listed = splits, {item for items in splits.values() for item in items}
        for path, message in self._orphans.items():
            if path not in listed and (message or self._photos):
                message = message or f"{path}: no image has this name"
                self.problems.append(DataWarning(WarningCategory.IMAGE_SKIPPED, message))
        superseded = self._pairing.superseded_labels.values()
        self.problems += [DataWarning(WarningCategory.UNUSED, message) for message in superseded]
        self.problems += [DataWarning(WarningCategory.NOTE, message) for message in self._pairing.notes]

    def _group_by_directory(self) -> dict[str, list[SplitItem]]:
        """Returns the labelled images, and then the other images in their directories."""
        infer_split, image_by_label = cache(self.tree.infer_split), self._pairing.image_by_label
        splits: dict[str, list[SplitItem]] = {}
        split_by_directory: dict[str, str] = {}
        for label in sorted([*image_by_label, *self._orphans]):
            directories = [os.path.dirname(path) for path in (label, image_by_label.get(label, label))]
            split = next((name for name in map(infer_split, directories) if name != UNSPLIT), UNSPLIT)
            splits.setdefault(split, []).append(image_by_label.get(label, label))
            if label in image_by_label and split_by_directory.get(directories[1]) != "train":
                split_by_directory[directories[1]] = split
        for path in self._photos:
            if path not in self._pairing.label_by_image and os.path.dirname(path) in split_by_directory:
                splits[split_by_directory[os.path.dirname(path)]].append(path)
        # Held-out images never outnumber the training ones, so this is a name such as "train station".
        if splits.keys() == {"train", UNSPLIT} and len(splits[UNSPLIT]) > len(splits["train"]):
            return {UNSPLIT: splits[UNSPLIT] + splits["train"]}
        return splits

    def _read_lists(self, split: str, list_paths: list[str]) -> list[SplitItem]:
        lists = [self._resolve_listed_names(read_listed_names(path), path) for path in list_paths]
        if split == "test":  # VOC2012's test labels are unpublished, so 07+12 is tested on VOC2007
            lists = [items for items in lists if all(map(self._has_labels, items))] or lists
        return [item for items in lists for item in sorted(items, key=self._has_labels, reverse=True)]

    def _resolve_listed_names(self, names: list[str], list_path: str) -> list[SplitItem]:
        """A name with an image suffix is an image's. Others are first compared with the label files."""
        known_keys = self.tree.images_by_key, self._labels_by_key
        names = [
            name if any(get_name_key(name) in keys for keys in known_keys) else remove_numeric_column(name)
            for name in names
        ]
        image_matches = self._image_resolver.resolve_names(names, list_path)
        label_matches = self._label_resolver.resolve_names(names, list_path)
        items: list[SplitItem] = []
        for name, images, labels in zip(names, image_matches, label_matches, strict=True):
            matches = (images or labels) if get_suffix(name) in IMAGE_SUFFIXES else (labels or images)
            if len(matches) == 1 or len(images) == 1:
                items.append(matches[0] if len(matches) == 1 else images[0])
            else:
                items.append(record := ImageRecord(name, f"{list_path}: {name}"))
                record.set_image(matches)
        return items

    def _has_labels(self, item: SplitItem) -> bool:
        pairing = self._pairing
        return item in pairing.label_by_image or item in pairing.image_by_label or item in self._orphans

    def _read_stated_name(self, path: str) -> str:
        return self._read_labels(path).stated_name

    def _read_label_file(self, path: str) -> ImageRecord:
        record = ImageRecord(get_stem(path), path, metric=self._infer_metric(path))
        try:
            self._parse_label_file(record)
        except InputError as error:
            record.annotations, record.error_message = [], str(error)
        return record

    def _build_record(self, path: str) -> ImageRecord:
        """`path` is a label file, or an image that has none."""
        if self._has_labels(path):
            record, image_path = self._read_labels(path), self._pairing.image_by_label.get(path)
            record.image = ImageFile(image_path) if image_path else None
            record.error_message = self._orphans.get(path) or record.error_message
            return record
        record = ImageRecord(get_stem(path), path, ImageFile(path), metric=self._infer_metric(path))
        if label := self._possible_labels.get(path):
            record.error_message = (
                f"{path}: has no labels, but {label} may be meant for it; rename that file, or remove it"
            )
        else:
            record.warnings = (DataWarning(WarningCategory.BACKGROUND, path),)
        return record

    def _infer_metric(self, text: str) -> str:
        return "voc07"

    @cached_property
    def _possible_labels(self) -> dict[str, str]:
        return self._pairing.find_possible_labels(self._photos, list(self._orphans))

    @cached_property
    def _labels_by_key(self) -> dict[str, list[str]]:
        paths = sorted([*self._pairing.image_by_label, *self._orphans])
        return group_by(paths, lambda path: get_name_key(get_stem(path)))

    @cached_property
    def _label_resolver(self) -> FileResolver:
        return FileResolver(self.tree, self._labels_by_key)


def sample_paths(paths: list[str]) -> list[str]:
    """Returns about 20 evenly spaced paths, from which to judge all."""
    return paths[:: max(1, len(paths) // 20)]
