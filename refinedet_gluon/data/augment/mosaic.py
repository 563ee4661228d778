"""Mosaic augmentation: four images in one example."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from refinedet_gluon.data.augment.example import Example
from refinedet_gluon.data.augment.selection import AnyAugmentation
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.sample import Sample

MOSAIC_TILE_COUNT = 4
_SPLIT_RANGE = (0.35, 0.65)  # of each side; a wider range would distort the tiles' aspect ratios more


def make_mosaic(samples: Sequence[Sample], augmentation: AnyAugmentation, seed: Sequence[int]) -> Example:
    """Splits the output at a random point, and augments one of the four `samples` into each quadrant."""
    if isinstance(augmentation, Augmentation):  # a quadrant already shrinks SSD's crop
        augmentation = replace(augmentation, max_expand=1)
    height, width = augmentation.size_hw
    split_y, split_x = (np.random.default_rng(seed).uniform(*_SPLIT_RANGE, 2) * (height, width)).astype(int)
    quadrants = product(pairwise((0, split_y, height)), pairwise((0, split_x, width)))
    pixels, boxes, class_ids = np.empty((height, width, 3), np.uint8), [], []
    for index, (sample, ((top, bottom), (left, right))) in enumerate(zip(samples, quadrants, strict=True)):
        tile = replace(augmentation, size_hw=(bottom - top, right - left))(sample, (*seed, index + 1))
        pixels[top:bottom, left:right] = tile.pixels
        boxes.append(tile.boxes + np.array([left, top, left, top], np.float32))
        class_ids.append(tile.class_ids)
    return Example(pixels, np.concatenate(boxes), np.concatenate(class_ids))
