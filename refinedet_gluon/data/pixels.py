"""Converting decoded pixels of any depth and channel count to 8-bit RGB."""

from __future__ import annotations

import cv2
import numpy as np
from PIL import Image

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)


def convert_pillow_image(image: Image.Image) -> np.ndarray:
    """Returns uint8 RGB (H, W, 3), without applying the EXIF orientation."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        return cv2.cvtColor(reduce_depth(np.asarray(image)), cv2.COLOR_GRAY2RGB)
    return np.array(image.convert("RGB"))


def reduce_depth(pixels: np.ndarray) -> np.ndarray:
    """Returns uint8 of the same shape.

    Cameras store 10, 12 or 14 bits unscaled in 16, and files rarely say so. So the depth is the least that
    holds every value. Floats up to 1 are fractions of white.
    """
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.maximum(np.nan_to_num(pixels, posinf=0), 0)
    if (maximum := pixels.max()) <= 1 and pixels.dtype.kind == "f":
        return np.rint(pixels * 255).astype(np.uint8)
    depth = next((depth for depth in _SENSOR_DEPTHS if maximum < 2**depth), int(maximum).bit_length())
    if 8 < depth < 16 and not (pixels % 257).any():  # a dark 8-bit image that was scaled to 16 bits
        depth = 16
    return (pixels // 2 ** (depth - 8)).astype(np.uint8)
