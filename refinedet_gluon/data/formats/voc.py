"""PASCAL VOC: one XML file per image, with or without lists of each split's images."""

import math
import re

from refinedet_gluon.data.formats.coordinates import (
    Box,
    are_fractions,
    convert_centered_box,
    enclose_points,
    parse_floats,
    rotate_box,
)
from refinedet_gluon.data.formats.dataset_index import Annotation, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.sidecar_index import SidecarIndex, sample_paths
from refinedet_gluon.data.formats.xml_file import Element, get_text, read_root_tag, read_xml
from refinedet_gluon.runtime.errors import InputError

_DIFFICULT_VALUES = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocIndex(SidecarIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        paths = tree.list_files(".xml")
        return paths if "annotation" in map(read_root_tag, sample_paths(paths)) else []

    def _is_label_file(self, path: str) -> bool:
        return read_root_tag(path) in ("annotation", "")

    def _infer_metric(self, text: str) -> str:
        return "voc12" if re.search(r"VOC201[0-2]", text) else "voc07"

    def _parse_label_file(self, record: ImageRecord) -> None:
        root = read_xml(path := record.location)
        objects = list(root.iterchildren("object"))
        if root.tag != "annotation" or len(list(root.iter("object"))) != len(objects):
            raise InputError(
                f"{path}: not VOC's layout of <object> in <annotation>; export as VOC, COCO or YOLO"
            )
        texts = _get_child_texts(root)
        directory, name = texts.get("folder", ""), texts.get("filename", "")
        stated_path = texts.get("path", "")
        record.stated_name = (
            stated_path if stated_path.endswith(name) and stated_path else name and f"{directory}/{name}"
        )
        record.metric = self._infer_metric(f"{path} {directory}")
        height, width = (get_text(root, f"size/{side}") for side in ("height", "width"))
        record.declared_hw = (int(height), int(width)) if height.isdecimal() and width.isdecimal() else None
        record.annotations = [_parse_object(node, path) for node in objects]
        record.is_normalized = are_fractions(annotation.box for annotation in record.annotations)
        if not record.is_normalized:
            record.annotations = [x._replace(box=_convert_pixel_indices(*x.box)) for x in record.annotations]


def _parse_object(node: Element, path: str) -> Annotation:
    """Reads only the object's own tags; a person's `<part>` elements have names and boxes too."""
    texts = _get_child_texts(node)
    name, difficult = texts.get("name"), _DIFFICULT_VALUES.get(texts.get("difficult", "").lower())
    if not name or difficult is None or (box := _parse_shape(node, texts, path)) is None:
        raise InputError(
            f"{path}: an <object> needs a <name>, a <bndbox> and 0 or 1 in <difficult>; correct it"
        )
    return Annotation(name, box, difficult)


def _parse_shape(node: Element, texts: dict[str, str], path: str) -> Box | None:
    def parse_values(tag: str, *names: str) -> list[float]:
        values = _get_child_texts(next(node.iterchildren(tag)))
        return parse_floats([values.get(name, "") for name in names], path)

    if "bndbox" in texts:
        box = enclose_points(parse_values("bndbox", "xmin", "ymin", "xmax", "ymax"))
        # CVAT writes the box before its rotation.
        angle = get_text(node, "attributes/attribute[name='rotation']/value") if "attributes" in texts else ""
        return rotate_box(box, *parse_floats([angle], path)) if angle else box
    if "robndbox" in texts:  # roLabelImg
        *values, radians = parse_values("robndbox", "cx", "cy", "w", "h", "angle")
        return rotate_box(convert_centered_box(*values), math.degrees(radians))
    points = [x.text for x in node.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", x.tag)]
    return enclose_points(parse_floats(points, path)) if len(points) >= 6 else None


def _convert_pixel_indices(x1: float, y1: float, x2: float, y2: float) -> Box:
    """VOC's coordinates are 1-based and inclusive. Those of 0-based files are clipped. A point stays one."""
    return (x1, y1, x2, y2) if (x1, y1) == (x2, y2) else (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2)


def _get_child_texts(node: Element) -> dict[str, str]:
    return {child.tag: (child.text or "").strip() for child in reversed(node)}
