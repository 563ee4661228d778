"""Drawing detections on images."""

import colorsys
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.inference.fonts import MATPLOTLIB_DATA, select_font
from refinedet_gluon.runtime.files import read_start, write_atomically

SAMPLE_IMAGE_PATH = MATPLOTLIB_DATA / "sample_data" / "grace_hopper.jpg"
_SOFTWARE_TAG = b"refinedet-gluon"
SHEET_CELLS = 12
_SHEET_COLUMNS, _CELL_SIDE = 4, 400


def draw_detections(image: np.ndarray, detections: Detections, *, scores: bool = True) -> np.ndarray:
    """Returns a copy of an RGB image (H, W, 3) with a box and a caption for each detection."""
    canvas = image.copy()
    height, width = canvas.shape[:2]
    text_size = max(11, round(min(max(height, width), 2 * min(height, width)) / 36))
    # The best detection is drawn last, on top.
    for box, score, class_id, class_name in detections[::-1]:
        x1, y1, x2, y2 = np.rint(box).astype(int).tolist()
        color = _get_class_color(class_id)
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), color, max(2, text_size // 6))
        font_path, name = select_font(" ".join(class_name.split()))
        caption = _render_caption(name + (f" {score:.2f}" if scores else ""), font_path, text_size, color)
        top, left = max(y1 - caption.shape[0], 0), max(min(x1, width - caption.shape[1]), 0)
        region = canvas[top : top + caption.shape[0], left : left + caption.shape[1]]
        region[:] = caption[: region.shape[0], : region.shape[1]]
    return canvas


def draw_contact_sheet(cells: Iterable[tuple[np.ndarray, Detections]], *, scores: bool = True) -> np.ndarray:
    """Returns a grid of the images, each with its detections."""
    canvases = []
    for image, detections in cells:
        scale = (_CELL_SIDE - 4) / max(image.shape[:2])
        size_wh = [max(1, round(side * scale)) for side in image.shape[1::-1]]
        thumbnail = cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA)
        canvases.append(
            draw_detections(thumbnail, replace(detections, boxes=detections.boxes * scale), scores=scores)
        )
    row_height = max(canvas.shape[0] for canvas in canvases) + 4
    row_count = math.ceil(len(canvases) / _SHEET_COLUMNS)
    sheet = np.full(
        (row_count * row_height, min(len(canvases), _SHEET_COLUMNS) * _CELL_SIDE, 3), 255, np.uint8
    )
    for index, canvas in enumerate(canvases):
        top, left = index // _SHEET_COLUMNS * row_height + 2, index % _SHEET_COLUMNS * _CELL_SIDE + 2
        sheet[top : top + canvas.shape[0], left : left + canvas.shape[1]] = canvas
    return sheet


def write_image(path: Path, image: np.ndarray) -> None:
    """Saves RGB pixels in the format of the path's suffix."""
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    with write_atomically(path, durable=False) as temporary_path:
        temporary_path.write_bytes(encoded.tobytes())


def write_tagged_image(path: Path, image: np.ndarray) -> None:
    """As `write_image`, with an EXIF tag by which `is_tagged_image` tells the file from a user's photo."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE_TAG.decode()
    with write_atomically(path, durable=False) as temporary_path:
        Image.fromarray(image).save(temporary_path, exif=exif, quality=95)


def is_tagged_image(path: Path) -> bool:
    return _SOFTWARE_TAG in read_start(path)


def _get_class_color(class_id: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep adjacent class ids' hues apart."""
    return tuple(
        round(255 * channel) for channel in colorsys.hsv_to_rgb((0.3 + class_id * 0.618034) % 1, 0.62, 1)
    )


@lru_cache(maxsize=256)
def _render_caption(text: str, font_path: str, size: int, color: tuple[int, ...]) -> np.ndarray:
    """Returns black text on `color`."""
    font, margin = _load_font(font_path, size), size // 5
    patch = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * margin, size + 2 * margin), color)
    ImageDraw.Draw(patch).text((margin, patch.height / 2), text, "black", font, anchor="lm")
    return np.asarray(patch)


@lru_cache(maxsize=8)
def _load_font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
