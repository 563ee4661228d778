"""YOLO: one text file per image, with classes in `data.yaml` or `classes.txt`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from refinedet_gluon.data.formats.class_list import ClassLists, get_class_name, is_class_list, list_ancestors
from refinedet_gluon.data.formats.dataset_index import Annotation, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree, get_stem, get_suffix
from refinedet_gluon.data.formats.sidecar_index import SidecarIndex, SplitItem, sample_paths
from refinedet_gluon.data.formats.split_lists import find_split_lists, read_listed_names
from refinedet_gluon.data.formats.yolo_config import CONFIG_SUFFIXES, YoloConfig, find_config_files
from refinedet_gluon.data.formats.yolo_rows import RowLayout, infer_row_layout, read_rows
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.images import IMAGE_SUFFIXES
from refinedet_gluon.runtime.errors import InputError


class YoloIndex(SidecarIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        """Returns the configuration files, or else the text files that are named after an image."""
        return find_config_files(tree) or list(filter(tree.is_named_for_image, tree.list_files(".txt")))

    def __post_init__(self) -> None:
        configs = [YoloConfig.read(path) for path in self.label_files if get_suffix(path) in CONFIG_SUFFIXES]
        self._config_by_directory = {os.path.dirname(config.path): config for config in configs}
        stated_paths = [pair for config in configs for pair in self._locate_splits(config)]
        if not stated_paths or configs[0].is_darknet:
            lists = find_split_lists(self.tree.list_files(".txt"))
            stated_splits = {split for split, _ in stated_paths}
            stated_paths += [
                (split, path)
                for split, paths in lists.items()
                for path in paths
                if split not in stated_splits and not self.tree.is_named_for_image(path)
            ]
        contents = [(split, path, self._list_contents(path)) for split, path in stated_paths]
        self._add_external_directories([name for _, _, names in contents for name in names])
        list_paths = {path for _, path in stated_paths}
        self.label_files = [
            x for x in self.tree.list_files(".txt") if not (x in list_paths or is_class_list(x))
        ]
        self._pair_files()
        self._read_class_lists(configs)
        self._get_layout = cache(self._infer_layout)

        splits: dict[str, list[SplitItem]] = {}
        for split, path, names in contents:
            splits.setdefault(split, []).extend(self._resolve_contents(names, path))
        self._set_splits(splits or {k: sorted(v, key=str) for k, v in self._group_by_directory().items()})

    def _locate_splits(self, config: YoloConfig) -> Iterator[tuple[str, str]]:
        for split, stated_path in config.list_split_paths():
            if path := config.resolve_path(stated_path):
                yield split, path
            elif split == "train" and not config.is_darknet and get_suffix(stated_path) not in IMAGE_SUFFIXES:
                raise InputError(
                    f"{config.path}: cannot find the training images, {stated_path}; correct that path"
                )
            else:
                self._add_note(f"{config.path}: the {split} split, {stated_path}, does not exist")

    def _list_contents(self, path: str) -> list[str]:
        """`path` is a directory, an image or a list. A listed name that exists becomes absolute."""
        if os.path.isdir(path):
            return FileTree(path).list_images()
        if get_suffix(path) in IMAGE_SUFFIXES:
            return [path]
        directory = os.path.dirname(path)
        candidates = (
            (name, os.path.abspath(os.path.join(directory, name))) for name in read_listed_names(path)
        )
        return [image_path if os.path.isfile(image_path) else name for name, image_path in candidates]

    def _add_external_directories(self, names: list[str]) -> None:
        """Adds the image directories that are not under the root, and their `labels` directories."""
        known_paths = set(self.tree.list_images())
        for directory in {os.path.dirname(x) for x in names if x not in known_paths and _is_image_path(x)}:
            parts = directory.split(os.sep)
            indices = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
            label_directories = [
                os.sep.join([*parts[:index], name, *parts[index + 1 :]])
                for index in (*indices, len(parts) - 1)
                for name in ("labels", "Labels")
            ]
            for path in filter(os.path.isdir, [directory, *label_directories]):
                self.tree.add_directory(path)

    def _resolve_contents(self, names: list[str], origin: str) -> list[SplitItem]:
        unresolved = [name for name in names if not _is_image_path(name)]
        items = (
            dict(zip(unresolved, self._resolve_listed_names(unresolved, origin), strict=True))
            if unresolved
            else {}
        )
        return [items.get(name, name) for name in names if name not in self._masks]

    def _read_class_lists(self, configs: list[YoloConfig]) -> None:
        """Sets the class names for each directory of label files."""
        declared = {} if self.class_names else {config.path: config.read_class_names() for config in configs}
        lists = ClassLists(
            self.tree, self.class_names, {path: names for path, names in declared.items() if names}
        )
        self._labels_by_directory = group_by(self._pairing.image_by_label, os.path.dirname)
        self._names_by_directory = {
            directory: lists.find_names(directory, os.path.dirname(self._pairing.image_by_label[labels[0]]))
            for directory, labels in self._labels_by_directory.items()
        }
        if None in self._names_by_directory.values():
            raise InputError(
                f"{self.tree.root}: YOLO labels need class names; add a classes.txt with one on each line"
            )
        name_lists = [self.class_names, *declared.values(), *self._names_by_directory.values()]
        names = dict.fromkeys(name for names in name_lists for name in names or ())
        self.classes = {name: class_id for class_id, name in enumerate(names)}
        for message in lists.notes:
            self._add_note(message)

    def _infer_layout(self, directory: str) -> RowLayout:
        configs = self._config_by_directory
        config = next((configs[x] for x in [*list_ancestors(directory), *configs] if x in configs), None)
        if config and (value_count := config.count_keypoint_values()):
            return RowLayout(value_count)
        rows = []
        for path in sample_paths(self._labels_by_directory[directory]):
            with suppress(InputError):  # reported when the file is parsed
                rows += [values[1:] for _, values in read_rows(path)]
        if (layout := infer_row_layout(rows)).note:
            self._add_note(f"{directory}: {layout.note}")
        return layout

    def _is_label_file(self, path: str) -> bool:
        """An empty file is not one, since it has no boxes to lose."""
        with suppress(InputError):
            return any(len(values) >= 5 for _, values in read_rows(path))
        return (
            os.path.basename(os.path.dirname(path)).lower() == "labels" and get_stem(path).lower() != "readme"
        )

    def _read_stated_name(self, path: str) -> str:
        return ""

    def _parse_label_file(self, record: ImageRecord) -> None:
        record.is_normalized, directory = True, os.path.dirname(record.location)
        if image_path := self._pairing.image_by_label.get(record.location):
            record.image_id, layout = get_stem(image_path), self._get_layout(directory)
            record.annotations = [
                Annotation(
                    get_class_name(class_id, self._names_by_directory[directory], location),
                    layout.parse_box(values, location),
                )
                for location, (class_id, *values) in read_rows(record.location)
            ]


def _is_image_path(name: str) -> bool:
    return os.path.isabs(name) and os.path.lexists(name)
