"""Writing detections as a data set, for a person to correct. Existing labels are never replaced."""

import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.data import label_writers
from refinedet_gluon.data.formats.class_list import read_class_list
from refinedet_gluon.data.formats.file_names import get_name_key
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.selection import find_formats, open_index
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import wrap_write_errors, write_atomically, write_text

_LABEL_DIRECTORIES = {"yolo": "labels", "voc": "annotations"}


class LabelDirectory:
    """A data set in `label_format`. Photos from elsewhere are linked or copied into `images`."""

    def __init__(self, root: Path, label_format: str, classes: Sequence[str]) -> None:
        self._root, self._format, self._classes = root.absolute(), label_format, list(classes)
        self._labelled_paths: set[str] = set()
        self._next_image_id, self._category_ids = 1, dict[str, object]()
        if name := next((name for name in classes if not name.isprintable()), None):
            raise InputError(
                f"the class name {name!r} has a control character, which label files cannot hold"
            )
        tree = FileTree(str(root))
        self._path_by_key = {_get_key(path): Path(path) for path in tree.list_images()}
        if other_formats := find_formats(tree).keys() - {label_format}:
            name = min(other_formats)
            raise InputError(
                f"{root}: already has {name} labels; use that format, or another {format_option('out')}"
            )
        if (self._root / "classes.txt").exists() and label_format == "yolo":
            self._use_classes(read_class_list(self._root / "classes.txt"))
        if find_formats(tree):
            self._read_existing_labels()
        first_id = max((x for x in self._category_ids.values() if isinstance(x, int)), default=0) + 1
        new_names = [name for name in classes if name not in self._category_ids]
        self._category_ids |= {name: first_id + index for index, name in enumerate(new_names)}
        categories = [{"id": value, "name": name} for name, value in self._category_ids.items()]
        self._document: dict[str, list] = {"images": [], "annotations": [], "categories": categories}

    def plan_image(self, source: Path, name: Path) -> Path | None:
        """Returns the path of `source` in the data set, or None if it has labels. `name` is relative."""
        path = Path(os.path.abspath(source))
        if not path.is_relative_to(os.path.abspath(self._root)):
            for count in itertools.count(1):
                path = self._root / "images" / name.with_stem(name.stem + f"-{count}" * (count > 1))
                if path.stem.lower() == "classes":  # its label file would be read as the class list
                    continue
                # Images that differ only in their suffixes would share a label file.
                existing = self._path_by_key.setdefault(_get_key(str(path)), source)
                if existing is source or (
                    existing == path and source.is_file() and filecmp.cmp(source, path, False)
                ):
                    break
        elif path.stem.lower() == "classes" and self._format == "yolo":
            raise InputError(f"{source}: its label file would be read as the class list; rename the photo")
        is_labelled = os.path.abspath(path) in self._labelled_paths
        return (
            None if is_labelled or (self._format != "coco" and self._get_label_path(path).exists()) else path
        )

    def add_image(self, source: Path, path: Path, detections: Detections, size_wh: tuple[int, int]) -> None:
        """`path` is from `plan_image`."""
        if not path.exists():
            _link_or_copy(source, path)
        # A box of under a pixel cannot be stated in VOC's coordinates, and is no object.
        detections = detections[(detections.boxes[:, 2:] - detections.boxes[:, :2]).min(axis=1) > 1]
        if self._format == "coco":
            file_name = os.path.relpath(
                path, self._root / "images" if path.is_relative_to(self._root / "images") else self._root
            )
            label_writers.add_coco_labels(self._document, detections, size_wh, file_name, self._next_image_id)
            self._next_image_id += 1
        elif self._format == "voc":
            _write_new_file(
                self._get_label_path(path), label_writers.format_voc_labels(detections, size_wh, path.name)
            )
        else:
            if not self._labelled_paths:
                _write_new_file(self._root / "classes.txt", "".join(f"{name}\n" for name in self._classes))
            _write_new_file(
                self._get_label_path(path),
                label_writers.format_yolo_labels(detections, size_wh, self._classes),
            )

    def close(self) -> None:
        """COCO labels go into one new file."""
        if self._document["images"]:
            names = ("instances_default" + f"-{count}" * (count > 1) for count in itertools.count(1))
            paths = (self._root / "annotations" / f"{name}.json" for name in names)
            write_text(next(path for path in paths if not path.exists()), json.dumps(self._document))

    def _read_existing_labels(self) -> None:
        _, index = open_index(str(self._root), self._format, None)
        records = [record for items in index.splits.values() for record in index.read_records(items)]
        # An image without a label file is its own location.
        self._labelled_paths = {x.image.path for x in records if x.image and x.location != x.image.path}
        if self._format == "coco":
            self._category_ids = dict(index.classes)
            self._next_image_id += max(
                (x.image_id for x in records if isinstance(x.image_id, int)), default=0
            )
        elif self._format == "yolo" and index.classes:
            self._use_classes(list(index.classes))

    def _use_classes(self, names: list[str]) -> None:
        if missing := [name for name in self._classes if name not in names]:
            raise InputError(
                f"{self._root}: its class list lacks {missing[0]!r}; add it, "
                f"or select the classes with {format_option('classes')}"
            )
        self._classes = names

    def _get_label_path(self, image_path: Path) -> Path:
        """Outside `images`, a label file is beside its image."""
        path = image_path.with_suffix(".txt" if self._format == "yolo" else ".xml")
        if not path.is_relative_to(self._root / "images"):
            return path
        return self._root / _LABEL_DIRECTORIES[self._format] / path.relative_to(self._root / "images")


def _get_key(path: str) -> tuple[str, str]:
    return os.path.dirname(os.path.abspath(path)), get_name_key(path)


def _link_or_copy(source: Path, path: Path) -> None:
    with write_atomically(path, durable=False) as temporary_path:
        try:
            os.link(source.resolve(), temporary_path)
        except OSError:  # another file system
            shutil.copyfile(source, temporary_path)


def _write_new_file(path: Path, text: str) -> None:
    if not path.exists():
        with wrap_write_errors(path), write_atomically(path, durable=False) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
