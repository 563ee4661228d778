"""Recognising segmentation masks, which are named after the photos that they belong to."""

import os
import re
from contextlib import suppress

import numpy as np

from refinedet_gluon.data.formats.file_names import get_name_key
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_start

_MASK_WORD = (
    r"masks?|seg(mentation|ment|map)?s?|panoptic|stuff|trimaps?|labels?|annotations?|gt|ground.?truth"
)
_MASK_DIRECTORY = re.compile(rf"(?<![a-z])({_MASK_WORD})(?![a-z])|segmentation|pixelmaps|gtfine")
_MASK_NAME_TAG = re.compile(rf"[_. -]({_MASK_WORD})$")
_PNG_COLOR_TYPE_OFFSET = 25
_MIN_FLAT_FRACTION, _MAX_MASK_VALUES = 0.9, 32


def find_masks(tree: FileTree) -> set[str]:
    """A mask is a lossless image with flat regions, which its path calls a mask or which is among JPEGs.

    The path alone is not enough: `with_mask/1.png` may be a photo of a face. Unless photos have the same
    names, there must also be very few distinct values. The files of a directory are judged together.
    """

    def is_in_mask_directory(path: str) -> bool:
        return bool(_MASK_DIRECTORY.search(tree.get_relative_path(os.path.dirname(path)).lower()))

    def has_photo(path: str) -> bool:
        key = get_name_key(path)
        if (photo_key := _MASK_NAME_TAG.sub("", key)) != key:
            return photo_key in tree.images_by_key
        return not all(map(is_in_mask_directory, tree.images_by_key[key]))

    candidates = [
        path
        for path in tree.list_files(".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm")
        if is_in_mask_directory(path) or _MASK_NAME_TAG.search(get_name_key(path))
    ]
    has_other_images = len(candidates) < sum(map(len, tree.images_by_key.values()))
    # Among JPEG photos, a mask needs no such name if it has one channel and few values.
    photo_directories = set(map(os.path.dirname, tree.list_files(".jpg", ".jpeg")))
    unnamed_masks = {
        path
        for path in tree.list_files(".png")
        if os.path.dirname(path) in photo_directories
        and _has_one_channel(path)
        and _is_mask_content(path, has_photos=False)
    }
    return unnamed_masks | {
        path
        for paths in group_by(candidates if has_other_images else [], os.path.dirname).values()
        if _is_mask_content(paths[0], has_photos=2 * sum(map(has_photo, paths)) >= len(paths))
        for path in paths
    }


def _has_one_channel(png_path: str) -> bool:
    return read_start(png_path)[_PNG_COLOR_TYPE_OFFSET:][:1] in (b"\0", b"\3")  # gray, or a palette


def _is_mask_content(path: str, *, has_photos: bool) -> bool:
    with suppress(InputError):
        pixels = ImageFile(path).decode()
        is_flat = np.mean(pixels == np.roll(pixels, 1, axis=1)) >= _MIN_FLAT_FRACTION
        return bool(is_flat and (has_photos or len(np.unique(pixels)) <= _MAX_MASK_VALUES))
    return has_photos
