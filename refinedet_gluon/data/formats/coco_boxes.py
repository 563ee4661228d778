"""The box of a COCO annotation, as converters and labelling tools really state it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from pycocotools import mask

from refinedet_gluon.data.formats.coordinates import (
    Box,
    are_corners,
    enclose_points,
    parse_floats,
    rotate_box,
)
from refinedet_gluon.data.formats.dataset_index import ImageRecord
from refinedet_gluon.runtime.errors import InputError

_AREA_TOLERANCE = 0.01


def parse_box(annotation: dict[str, Any], location: str, *, has_corners: bool) -> Box:
    """Without a `bbox`, it returns the bounds of the `segmentation`."""
    if _has_bbox(annotation) and (any(values := parse_floats(annotation["bbox"], location))):
        x, y, width, height = values
        box = (x, y, width, height) if has_corners else (x, y, x + width, y + height)
        attributes = annotation.get("attributes")  # CVAT writes the box before its rotation
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
        return rotate_box(box, *parse_floats([degrees], location)) if degrees else box
    if outline_box := _enclose_segmentation(annotation.get("segmentation"), location):
        return outline_box
    if _has_bbox(annotation):
        return 0, 0, 0, 0
    raise InputError(f"{location}: annotation {annotation.get('id')} needs a bbox of x, y, width and height")


def has_corner_boxes(
    annotations: list[dict[str, Any]], get_record: Callable[[Any], ImageRecord | None]
) -> bool:
    """Whether every `bbox` is x1, y1, x2, y2, by the evidence of the areas, outlines and image sizes."""

    def list_rows() -> Iterator[tuple[list[float], list[float], bool]]:
        for annotation in filter(_has_bbox, annotations):
            size_hw = (record := get_record(annotation["image_id"])) and record.declared_hw
            values = x1, y1, x2, y2 = parse_floats(annotation["bbox"], "")
            sides = parse_floats([side or 1e9 for side in (size_hw or (0, 0))[::-1]], "")
            [area] = parse_floats([annotation.get("area") or 0], "")
            outline_box = _enclose_segmentation(annotation.get("segmentation"), "")
            is_inconsistent = (
                x1 + x2 > 1.02 * sides[0]
                or y1 + y2 > 1.02 * sides[1]
                or math.isclose(area, (x2 - x1) * (y2 - y1), rel_tol=_AREA_TOLERANCE)
                or (outline_box is not None and math.dist(outline_box, values) < 2)
            )
            # Near the origin, both readings give the same box.
            yield values, sides, is_inconsistent and max(x1, y1) > 0.05 * max(x2, y2)

    try:
        return are_corners(list_rows())
    except InputError:  # `parse_box` reports it
        return False


def _has_bbox(annotation: dict[str, Any]) -> bool:
    return isinstance(annotation.get("bbox"), list) and len(annotation["bbox"]) == 4


def _enclose_segmentation(segmentation: Any, location: str) -> Box | None:
    match segmentation:
        case {"size": [int(height), int(width)], "counts": str() | list() as counts} if height * width > 0:
            encoded = (
                segmentation if isinstance(counts, str) else mask.frPyObjects(segmentation, height, width)
            )
            x, y, box_width, box_height = mask.toBbox(encoded).tolist()
            return x, y, x + box_width, y + box_height
        case [first, *_]:
            polygons = segmentation if isinstance(first, list) else [segmentation]
            values = parse_floats([value for polygon in polygons for value in polygon], location)
            return enclose_points(values) if len(values) > 1 else None
    return None
