"""COCO and LVIS: one JSON file per split."""

import math
import mmap
from collections.abc import Iterable
from typing import Any

from refinedet_gluon.data.formats.coco_boxes import has_corner_boxes, parse_box
from refinedet_gluon.data.formats.coordinates import are_fractions, parse_floats
from refinedet_gluon.data.formats.dataset_index import Annotation, DatasetIndex, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree, get_stem
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_json, read_start, wrap_read_errors

_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_KEY_SETS = (
    (b'"images"', b'"file_name"'),
    (b'"images"', b'"coco_url"'),
    (b'"annotations"', b'"image_id"'),
    (b'"images"', b'"annotations"', b'"categories"'),
)


class CocoIndex(DatasetIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        return [
            path
            for path in tree.list_files(".json")
            if not get_stem(path).startswith(_OTHER_TASK_PREFIXES) and _is_coco_file(path, tree)
        ]

    def read_records(self, items: list[str]) -> list[ImageRecord]:
        return [record for path in items for record in self._read_file(path)]

    def _read_file(self, path: str) -> Iterable[ImageRecord]:
        document = read_json(path)
        try:
            names, annotations = (
                _parse_categories(path, document["categories"]),
                document.get("annotations") or [],
            )
            records = self._parse_images(path, document["images"])
            has_corners = has_corner_boxes(annotations, lambda image_id: records.get(normalize_id(image_id)))
            self._add_annotations(path, annotations, records, names, has_corners)
            self._declare_classes(document["categories"], names, annotations)
        except KeyError as error:
            raise InputError(
                f"{path}: the key {error} is missing; export the labels again in COCO format"
            ) from None
        except (TypeError, AttributeError):
            raise InputError(
                f"{path}: not COCO labels; they need lists of images, annotations and categories"
            ) from None
        if has_corners:
            self._add_note(
                f"{path}: each bbox is read as x1, y1, x2, y2; COCO expects x, y, width and height"
            )
        for record in (unique_records := dict.fromkeys(records.values())):
            record.is_normalized = are_fractions(annotation.box for annotation in record.annotations)
        return unique_records

    def _parse_images(self, path: str, images: list[dict[str, Any]]) -> dict[int | str, ImageRecord]:
        """An image that is listed under several ids has one record."""
        records: dict[int | str, ImageRecord] = {}
        # pycocotools breaks ties between equal scores by image id.
        for image in sorted(images, key=lambda image: _get_sort_key(normalize_id(image["id"]))):
            if (image_id := normalize_id(image["id"])) in records:
                raise InputError(f"{path}: two images have the id {image_id}; give each its own")
            name = image.get("file_name") or image.get("coco_url") or image["file_name"]
            size_hw = image.get("height", 0), image.get("width", 0)
            records[image_id] = ImageRecord(
                image_id, f"{path}: {name}", declared_hw=size_hw, stated_name=name, metric="coco"
            )
        self._find_images(list(records.values()), path)
        first_records: dict[ImageFile | str, ImageRecord] = {}
        for image_id, record in records.items():
            if (first := first_records.setdefault(record.image or record.stated_name, record)) is not record:
                first.add_warning(
                    WarningCategory.NOTE, f"the boxes of ids {first.image_id} and {image_id} are merged"
                )
                records[image_id], self.image_aliases[image_id] = first, first.image_id
        return records

    def _add_annotations(
        self,
        path: str,
        annotations: list[dict[str, Any]],
        records: dict[int | str, ImageRecord],
        names: dict[int | str, str],
        has_corners: bool,
    ) -> None:
        for annotation in annotations:
            if (record := records.get(image_id := normalize_id(annotation["image_id"]))) is None:
                message = f"annotation {annotation.get('id')} is for image {image_id}, which is not listed"
                self.problems.append(DataWarning(WarningCategory.BOX_SKIPPED, f"{path}: {message}"))
                continue
            try:
                record.annotations.append(_parse_annotation(annotation, names, record.location, has_corners))
            except InputError as error:
                record.error_message = str(error)

    def _declare_classes(
        self, categories: list[dict[str, Any]], names: dict[int | str, str], annotations: list[dict[str, Any]]
    ) -> None:
        """Of several ids with one name, the class takes one that the boxes use."""
        used_ids = {normalize_id(x) for x in {a.get("category_id") for a in annotations} if x is not None}
        for category_id, name in names.items():
            if self.classes.get(name) not in used_ids and (
                name not in self.classes or category_id in used_ids
            ):
                self.classes[name] = category_id
        self.class_by_category |= names
        self.parent_classes |= {
            str(parent).strip()
            for x in categories
            if (parent := x.get("supercategory")) not in (None, x["name"])
        }


def normalize_id(value: Any) -> int | str:
    """Maps 7, 7.0 and "7", which exporters mix, to the same id."""
    if type(value) is int:
        return value
    if isinstance(value, (int, float)):
        return int(value) if float(value).is_integer() else str(value)
    return int(value) if value.isdecimal() else value


def _is_coco_file(path: str, tree: FileTree) -> bool:
    """Searches for the keys without parsing, since COCO's own files are up to 500 MB.

    A damaged file is accepted if it may hold a split, so that reading it reports the error.
    """
    if len(start := read_start(path)) < 2 or b"\0" in start:  # empty, or not UTF-8
        has_key = b'"images"' in start.replace(b"\0", b"")
    else:
        with (
            wrap_read_errors(path),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(all(content.find(key) >= 0 for key in keys) for keys in _KEY_SETS):
                return True
            # A small file is truncated if its brackets are unbalanced; a large one, if it ends without one.
            end = content[-len(start) :].rstrip()
            if end.endswith((b"}", b"]")) and (
                len(content) > len(start) or end.count(b"{") == end.count(b"}")
            ):
                return False
            has_key = content.find(b'"categories"') >= 0
    return (has_key or tree.infer_split(path) != UNSPLIT) and not tree.is_named_for_image(path)


def _parse_categories(path: str, categories: list[dict[str, Any]]) -> dict[int | str, str]:
    """Returns the names by ascending id."""
    names = {normalize_id(category["id"]): str(category["name"]).strip() for category in categories}
    if len(names) < len(categories):
        raise InputError(f"{path}: two categories share an id; give each its own")
    if any(category["name"] is None for category in categories) or not all(names.values()):
        raise InputError(f"{path}: a category's name is empty; name each one")
    return {category_id: names[category_id] for category_id in sorted(names, key=_get_sort_key)}


def _parse_annotation(
    annotation: dict[str, Any], names: dict[int | str, str], location: str, has_corners: bool
) -> Annotation:
    box, category_id = parse_box(annotation, location, has_corners=has_corners), annotation.get("category_id")
    if category_id is None or (name := names.get(normalize_id(category_id))) is None:
        raise InputError(f"{location}: category {category_id} is not among the categories; add it")
    if type(area := annotation.get("area") or 0.0) is not float or not math.isfinite(area):
        [area] = parse_floats([area], location)
    is_crowd = bool(flag := annotation.get("iscrowd")) and str(flag).lower() in ("1", "1.0", "true")
    return Annotation(name, box, False, is_crowd, None if has_corners else area or None)


def _get_sort_key(coco_id: int | str) -> tuple[bool, int | str]:
    """Sorts integer ids before string ids."""
    return isinstance(coco_id, str), coco_id
