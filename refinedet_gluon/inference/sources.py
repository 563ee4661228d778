"""The image types that the Python API accepts."""

import os

import cv2
import numpy as np
from PIL import Image, ImageOps

from refinedet_gluon.data.images import decode_image
from refinedet_gluon.data.pixels import convert_pillow_image, reduce_depth
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import InputError

type ImageLike = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray | Image.Image


def load_rgb_image(image: ImageLike | ImageFile) -> np.ndarray:
    """Returns upright uint8 RGB (H, W, 3)."""
    match image:
        case str() | os.PathLike():
            return ImageFile(os.fspath(image)).decode()
        case ImageFile():
            return image.decode()
        case bytes() | bytearray() | memoryview():
            return decode_image(bytes(image), "the image's bytes")
        case Image.Image():
            return convert_pillow_image(ImageOps.exif_transpose(image))
        case np.ndarray():
            return _convert_array(image)
    if hasattr(image, "asnumpy"):  # an NDArray; this module must not import MXNet
        return _convert_array(image.asnumpy())
    raise InputError(f"cannot read an image from a {type(image).__name__}; pass a path, bytes or an array")


def _convert_array(image: np.ndarray) -> np.ndarray:
    # Floats could mean 0..1 or 0..255, and a wrong guess would silently detect nothing.
    if (
        image.dtype not in (np.uint8, np.uint16)
        or image.size == 0
        or image.ndim < 2
        or image.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise InputError(
            f"an image array must be uint8 or uint16 RGB (H, W, 3), grayscale or RGBA, "
            f"not {image.dtype} {image.shape}"
        )
    if image.shape[2:] in ((3,), (4,)):
        return reduce_depth(image[..., :3])
    return cv2.cvtColor(reduce_depth(image), cv2.COLOR_GRAY2RGB)
