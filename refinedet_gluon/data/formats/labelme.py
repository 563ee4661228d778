"""labelme: one JSON file per image."""

import math
import re
from typing import Any

from refinedet_gluon.data.formats.coordinates import convert_centered_box, enclose_points, parse_floats
from refinedet_gluon.data.formats.dataset_index import Annotation, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.sidecar_index import SidecarIndex, sample_paths
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.problems import WarningCategory
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_json, read_start

_OPEN_SHAPES = ("point", "points", "line", "linestrip")  # keypoints and edges, which enclose no object


class LabelmeIndex(SidecarIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        paths = tree.list_files(".json")
        return paths if any(map(_is_labelme_file, sample_paths(paths))) else []

    def _is_label_file(self, path: str) -> bool:
        return _is_labelme_file(path)

    def _parse_label_file(self, record: ImageRecord) -> None:
        document = read_json(record.location)
        try:
            record.stated_name = str(document.get("imagePath") or "")
            record.declared_hw = (document.get("imageHeight") or 0, document.get("imageWidth") or 0)
            shapes = [shape for shape in document["shapes"] if _is_object(shape, record)]
            for (name, _), parts in group_by(shapes, _get_object_key).items():
                points = [value for shape in parts for value in _list_coordinates(shape, record.location)]
                record.annotations.append(Annotation(name, enclose_points(points)))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{record.location}: expected labelme's `shapes`, each with a label and points; save it again"
            ) from None


def _is_labelme_file(path: str) -> bool:
    return bool(re.search(rb'"shapes"\s*:\s*\[|"image(Path|Data)"\s*:', read_start(path)))


def _is_object(shape: dict[str, Any], record: ImageRecord) -> bool:
    if shape["label"] in ("__ignore__", "_background_"):  # labelme's reserved names
        record.add_warning(WarningCategory.BOX_SKIPPED, f"{shape['label']!r} marks no object")
        return False
    if (kind := shape.get("shape_type")) in _OPEN_SHAPES:
        record.add_warning(WarningCategory.BOX_SKIPPED, f"{shape['label']!r} is a {kind}, which has no area")
    return kind not in _OPEN_SHAPES


def _get_object_key(shape: dict[str, Any]) -> tuple[str, Any]:
    """Polygons with one label and group are the visible parts of one object."""
    if not (name := shape["label"].strip()):
        raise ValueError
    is_part = shape.get("group_id") is not None and shape.get("shape_type", "polygon") == "polygon"
    return name, (shape["group_id"],) if is_part else id(shape)


def _list_coordinates(shape: dict[str, Any], location: str) -> list[float]:
    values = parse_floats([value for x, y in shape["points"] for value in (x, y)], location)
    if shape.get("shape_type") != "circle":
        return values
    x, y, rim_x, rim_y = values
    diameter = 2 * math.hypot(rim_x - x, rim_y - y)
    return list(convert_centered_box(x, y, diameter, diameter))
