"""The rows of YOLO label files: a class and a box, perhaps with a score or keypoints, or a polygon."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refinedet_gluon.data.formats.coordinates import (
    Box,
    are_corners,
    check_normalized,
    convert_centered_box,
    enclose_points,
    parse_floats,
)
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_text

_MARGIN = 0.02  # by which a keypoint may lie outside its box, or a box outside its image


@dataclass(frozen=True)
class RowLayout:
    keypoint_value_count: int = 0  # after each box
    has_corners: bool = False  # x1, y1, x2, y2 in place of the centre and size
    allows_scores: bool = True
    note: str = ""  # what was inferred from the numbers alone

    def parse_box(self, values: Sequence[float], location: str) -> Box:
        """`values` are those after the class. A last one that completes no point is a score."""
        extra_count = len(values) - 4
        is_box = extra_count in (0, 1, self.keypoint_value_count, self.keypoint_value_count + 1)
        if not is_box and (self.keypoint_value_count or extra_count < 0):
            expected = (
                f"{self.keypoint_value_count} keypoint values" if self.keypoint_value_count else "a polygon"
            )
            raise InputError(
                f"{location}: expected a class and 4 numbers, or {expected}; found {len(values)} numbers"
            )
        if extra_count == 1 and not (self.allows_scores and 0 <= values[4] <= 1):
            raise InputError(
                f"{location}: the sixth column does not hold scores; remove it, "
                "or if it is an angle, write each box as its four corners"
            )
        check_normalized(coordinates := values[: 4 if is_box else len(values) // 2 * 2], location)
        return (
            convert_centered_box(*coordinates)
            if is_box and not self.has_corners
            else enclose_points(coordinates)
        )


def read_rows(path: str) -> Iterator[tuple[str, list[float]]]:
    """Yields the location and the numbers of each row. Commas may be separators or decimal marks."""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if fields := (text := line.partition("#")[0].replace(";", " ")).split():
            if "," in text:
                has_decimal_commas = len(fields) >= 5 and not re.search(r",(?!\d)|(?<!\d),|\.", text)
                fields = text.replace(",", "." if has_decimal_commas else " ").split()
            location = f"{path}: line {line_number}"
            yield location, parse_floats(fields, location)


def infer_row_layout(rows: Sequence[Sequence[float]]) -> RowLayout:
    """Judges by sample `rows`, without their classes, what a configuration file does not state."""
    if long_rows := [row for row in rows if len(row) > 5]:
        value_count = len(long_rows[0]) - 4
        for dimension in (3, 2):
            if all(len(row) - 4 == value_count and _is_pose_row(row, dimension) for row in long_rows):
                # A polygon's second vertex is near its others, whereas a pose row has a size there.
                if dimension == 3 or not all(_contains_point(row[:4], row[2:4]) for row in long_rows):
                    return RowLayout(value_count, note="rows are read as a box followed by keypoints")
                return RowLayout(
                    note="rows are read as polygons; if they hold keypoints, state `kpt_shape` in a data.yaml"
                )
        return RowLayout()
    if not all(0 <= row[4] <= 1 for row in rows if len(row) == 5):
        return RowLayout(allows_scores=False)
    quadruples = [row[:4] for row in rows if len(row) >= 4]
    if are_corners((row, (1, 1), not _is_inside_image(convert_centered_box(*row))) for row in quadruples):
        return RowLayout(
            has_corners=True,
            note="rows are read as x1, y1, x2, y2; YOLO expects the centre, width and height",
        )
    return RowLayout(
        note="the sixth number of a row is read as a score, and ignored" * any(len(row) == 5 for row in rows)
    )


def _is_pose_row(row: Sequence[float], dimension: int) -> bool:
    """With a `dimension` of 3, each keypoint has a visibility. A missing keypoint is at (0, 0)."""
    keypoints = [row[start : start + dimension] for start in range(4, len(row), dimension)]
    return (
        min(row[2:4]) > 0
        and _is_inside_image(convert_centered_box(*row[:4]))
        and all(
            len(point) == dimension and all(flag in (0, 1, 2) for flag in point[2:]) for point in keypoints
        )
        and (dimension == 3 or all(not any(point) or _contains_point(row[:4], point) for point in keypoints))
    )


def _contains_point(centered_box: Sequence[float], point: Sequence[float]) -> bool:
    return all(
        abs(point[axis] - centered_box[axis]) <= centered_box[axis + 2] / 2 + _MARGIN for axis in (0, 1)
    )


def _is_inside_image(box: Box) -> bool:
    return min(box) >= -_MARGIN and max(box) <= 1 + _MARGIN
