"""The ways in which label files state a box: as text, as fractions, rotated, or as an outline."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from refinedet_gluon.runtime.errors import InputError

type Box = tuple[float, float, float, float]  # x1, y1, x2, y2

# A box may extend slightly past the image, but a coordinate above this must be in pixels.
MAX_FRACTION = 1.5
_DECIMAL_COMMA = re.compile(r"(?![1-9],\d{3}$)-?\d+,\d+")  # "1,234" could also have a thousands separator


def parse_floats(values: Sequence[Any], location: str) -> list[float]:
    """Raises `InputError`, quoting `values`, unless all are finite numbers. Accepts decimal commas."""
    try:
        if math.isfinite(sum(floats := list(map(float, values)))):
            return floats
    except (TypeError, ValueError, OverflowError):
        texts = [x.replace(",", ".") if _DECIMAL_COMMA.fullmatch(str(x)) else x for x in values]
        if texts != list(values):
            return parse_floats(texts, location)
    text = " ".join(map(str, values))[:80]
    raise InputError(f"{location}: expected numbers such as 12.5, found {text!r}; correct them")


def check_normalized(coordinates: Sequence[float], location: str) -> None:
    if max(coordinates) > MAX_FRACTION:
        raise InputError(
            f"{location}: {max(coordinates):g} is not a fraction; divide pixels by the image's size"
        )


def are_fractions(boxes: Iterable[Sequence[float]]) -> bool:
    """Whether there are boxes, and all are within the first pixel, where no real object could be."""
    maxima = map(max, boxes)
    return 0 < next(maxima, 0) <= MAX_FRACTION and all(maximum <= MAX_FRACTION for maximum in maxima)


def enclose_points(coordinates: Sequence[float]) -> Box:
    """`coordinates` are x, y, x, y, and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def convert_centered_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotate_box(box: Box, degrees: float, *, is_ellipse: bool = False) -> Box:
    """Returns the bounds of `box`, or of the ellipse in it, after a rotation about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    terms = ((x2 - x1) * cos, (y2 - y1) * sin), ((x2 - x1) * sin, (y2 - y1) * cos)
    width, height = (math.hypot(*pair) if is_ellipse else sum(pair) for pair in terms)
    return convert_centered_box((x1 + x2) / 2, (y1 + y2) / 2, width, height)


def are_corners(rows: Iterable[tuple[Sequence[float], Sequence[float], bool]]) -> bool:
    """Whether quadruples that should end with a width and a height hold x1, y1, x2, y2 instead.

    Each row has a quadruple, its image's (width, height), and whether the normal reading is inconsistent.
    """
    row_count = inconsistent_count = 0
    for (x1, y1, x2, y2), (width, height), is_inconsistent in rows:
        if not (x1 < x2 <= 1.02 * width and y1 < y2 <= 1.02 * height):
            return False
        row_count, inconsistent_count = row_count + 1, inconsistent_count + is_inconsistent
    return inconsistent_count >= max(2, row_count / 4)
