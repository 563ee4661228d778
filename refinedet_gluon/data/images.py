"""The one image decoder, for training, the demo and the server.

Every image becomes upright 8-bit RGB: EXIF orientation is applied, alpha is dropped, deeper values are
scaled, and an animation gives its first frame. Pillow reads the header, and OpenCV the pixels where it can.
"""

from __future__ import annotations

import io
import math
import re
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from refinedet_gluon.data.pixels import convert_pillow_image, reduce_depth
from refinedet_gluon.runtime.errors import InputError, InstallError
from refinedet_gluon.runtime.packages import find_package_directory

MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".hif", ".avif"),
    *(".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, RuntimeError, EOFError)
_JPEG_END_MARKER = b"\xff\xd9"
_MAX_MISSING_ROWS = 32  # of a truncated JPEG; or 2% of its height, if that is more
_DECODE_FLAGS = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
# For each EXIF orientation: whether to transpose, then OpenCV's flip code.
_ORIENTATION_TRANSFORMS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


class ImageHeader(NamedTuple):
    format: str
    size_hw: tuple[int, int]  # upright
    transposed: bool
    flip_code: int | None
    needs_pillow: bool


def read_header(file: BinaryIO, name: str) -> ImageHeader:
    """Reads the size and orientation without decoding any pixels."""
    try:
        image = _open_image(file, name)
        # PNG's own `getexif` would decode the whole image. The decoders orient a TIFF or a HEIF themselves.
        is_oriented = image.format in ("TIFF", "HEIF")
        is_oriented |= image.format == "JPEG" and image.info.keys().isdisjoint(("exif", "xmp"))  # saves time
        orientation = 1 if is_oriented else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "PNG":
            image.verify()  # checksums only
    except Image.DecompressionBombError:
        raise InputError(
            f"{name}: larger than {MAX_PIXELS // 10**6} megapixels; shrink or split it"
        ) from None
    except InstallError:
        raise
    except _PILLOW_ERRORS:
        raise _make_unreadable_error(name) from None
    transposed, flip_code = _ORIENTATION_TRANSFORMS.get(orientation, (False, None))
    # OpenCV multiplies an 8-bit TIFF's colours by its fourth band, but only OpenCV reads 16-bit colour.
    needs_pillow = image.format in ("GIF", "AVIF", "HEIF") or (
        isinstance(image, TiffImageFile)
        and not (
            image.mode.startswith("RGB") and np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 8)) > 8
        )
    )
    size_hw = image.size if transposed else image.size[::-1]
    return ImageHeader(str(image.format), size_hw, transposed, flip_code, needs_pillow)


def decode_image(data: bytes, name: str) -> np.ndarray:
    """Returns RGB pixels (H, W, 3). `name` is for error messages."""
    header = read_header(io.BytesIO(data), name)
    try:
        if header.needs_pillow:
            pixels = convert_pillow_image(_open_image(io.BytesIO(data), name))
        elif (decoded := cv2.imdecode(np.frombuffer(data, np.uint8), _DECODE_FLAGS)) is not None:
            pixels = reduce_depth(decoded)
        elif header.format in ("JPEG", "MPO"):
            pixels = _decode_truncated_jpeg(data)
        else:
            raise OSError
    except (*_PILLOW_ERRORS, cv2.error):
        raise _make_unreadable_error(name) from None
    if header.transposed:
        pixels = cv2.transpose(pixels)
    return pixels if header.flip_code is None else cv2.flip(pixels, header.flip_code)


def resample_image(image: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
    """Resizes `image` (H, W, 3) without aliasing. Down to half of each side, this is bilinear interpolation.

    Below that, bilinear interpolation would skip pixels. So it goes only to an integer multiple of `size_hw`,
    whose blocks are then averaged; OpenCV averages far faster at integer factors.
    """
    height, width = (side * math.ceil(original / side / 2) for original, side in zip(image.shape, size_hw))
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return (
        image
        if (height, width) == size_hw
        else cv2.resize(image, size_hw[::-1], interpolation=cv2.INTER_AREA)
    )


def verify_image(file: BinaryIO, name: str, *, always_decode: bool = False) -> ImageHeader:
    """Reads the header and verifies that the image can be decoded.

    Unless `always_decode`, a JPEG with its end marker and a PNG with valid checksums are not decoded.
    """
    header = read_header(file, name)
    file.seek(-2, io.SEEK_END)
    is_complete = header.format == "PNG" or (header.format == "JPEG" and file.read() == _JPEG_END_MARKER)
    if always_decode or not is_complete:
        file.seek(0)
        decode_image(file.read(), name)
    return header


def _open_image(file: BinaryIO, name: str) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not re.match(rb"(?s).{4}ftyp(he[iv]|m[is]f1)", file.read(12)):
            raise
    find_package_directory("pillow_heif", f"to read {name}, run pip install pillow-heif")
    # Registering the plugin would change Pillow for the whole process.
    from pillow_heif.as_plugin import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)  # type: ignore[no-untyped-call]


def _decode_truncated_jpeg(data: bytes) -> np.ndarray:
    """Raises `OSError` unless only the last rows are affected. The decoder leaves missing blocks gray."""
    pixels = convert_pillow_image(Image.open(io.BytesIO(data + _JPEG_END_MARKER)))
    missing_row_count = max(min(_MAX_MISSING_ROWS, len(pixels) // 3), len(pixels) // 50)
    if (pixels[-1 - missing_row_count :, -1] == 128).all():
        raise OSError
    return pixels


def _make_unreadable_error(name: str) -> InputError:
    return InputError(f"{name}: not a readable image, or truncated; save it again as JPEG or PNG")
