"""CVAT's own format, "CVAT for images": one XML file with every image's shapes."""

import re
from collections.abc import Iterator

from refinedet_gluon.data.formats.coordinates import (
    Box,
    convert_centered_box,
    enclose_points,
    parse_floats,
    rotate_box,
)
from refinedet_gluon.data.formats.dataset_index import Annotation, DatasetIndex, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree, get_stem
from refinedet_gluon.data.formats.sidecar_index import sample_paths
from refinedet_gluon.data.formats.split_names import infer_split
from refinedet_gluon.data.formats.xml_file import Element, read_root_tag, read_xml
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.problems import WarningCategory
from refinedet_gluon.runtime.errors import InputError


class CvatIndex(DatasetIndex):
    """`splits` holds records, since a project's export names the split in each `<image>`."""

    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        paths = tree.list_files(".xml")
        is_present = "annotations" in map(read_root_tag, sample_paths(paths))
        return [path for path in paths if read_root_tag(path) == "annotations"] if is_present else []

    def __post_init__(self) -> None:
        for path in self.label_files:
            root = read_xml(path)
            if root.tag != "annotations" or root.find("track") is not None:
                raise InputError(
                    f'{path}: not in the format "CVAT for images"; export the labels in that one'
                )
            for node in root.iterfind("meta//label/name"):
                self.classes.setdefault((node.text or "").strip(), len(self.classes) + 1)
            for subset, nodes in group_by(root.findall("image"), lambda node: node.get("subset", "")).items():
                records = [_parse_image(node, path) for node in nodes]
                self._find_images(records, f"{path.rpartition('/')[0]}/{subset}.xml" if subset else path)
                split = infer_split(f"{self.tree.get_relative_path(path)} {subset}")
                self.splits.setdefault(split, []).extend(records)

    def read_records(self, items: list[ImageRecord]) -> list[ImageRecord]:
        return items


def _parse_image(node: Element, path: str) -> ImageRecord:
    name = node.get("name", "")
    record = ImageRecord(get_stem(name), f"{path}: {name}", stated_name=name)
    try:
        height, width = parse_floats([node.get("height", 0), node.get("width", 0)], record.location)
        record.declared_hw, record.annotations = (height, width), list(_parse_shapes(node, record))
    except InputError as error:
        record.error_message = str(error)
    return record


def _parse_shapes(image: Element, record: ImageRecord) -> Iterator[Annotation]:
    for shape in image.iterfind("*[@label]"):
        if box := _parse_shape(shape, record.location):
            yield Annotation(shape.get("label").strip(), box)
        elif shape.tag != "tag":  # a tag labels the whole image
            record.add_warning(
                WarningCategory.BOX_SKIPPED, f"<{shape.tag}> {shape.get('label')!r} is not a box"
            )


def _parse_shape(shape: Element, location: str) -> Box | None:
    def parse_values(*names: str) -> list[float]:
        return parse_floats([shape.get(name) for name in names], location)

    [degrees] = parse_floats([shape.get("rotation", 0)], location)
    match shape.tag:
        case "box":
            return rotate_box(enclose_points(parse_values("xtl", "ytl", "xbr", "ybr")), degrees)
        case "ellipse":
            x, y, x_radius, y_radius = parse_values("cx", "cy", "rx", "ry")
            return rotate_box(
                convert_centered_box(x, y, 2 * x_radius, 2 * y_radius), degrees, is_ellipse=True
            )
        case "mask":
            x, y, width, height = parse_values("left", "top", "width", "height")
            return x, y, x + width, y + height
        case "polygon":
            values = parse_floats(re.split("[,;]", shape.get("points", "")), location)
            return enclose_points(values) if len(values) > 1 else None
    return None
