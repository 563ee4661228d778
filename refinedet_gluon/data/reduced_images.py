"""Decoding training images once, at a resolution near the one that the network sees."""

import math
from collections.abc import Sequence

import numpy as np

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.images import resample_image
from refinedet_gluon.data.sample import ImageFile, Sample

_OVERSAMPLING = 1.5  # relative to the input scale, so that enlarged windows stay sharp
_MIN_REDUCED_SCALE = 0.4  # above this, a window's own bilinear sampling skips few pixels
_MAX_CHEAP_PIXELS = 1_000_000  # such an image decodes in a small fraction of the time that it is trained on
_MAX_CACHE_BYTES = 384 * 2**20


class ReducedImageCache:
    """A replacement for `ImageFile.decode`. Its result does not depend on what is cached.

    When the cache is full, nothing is evicted: each epoch reads every image, so no other choice hits more.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._free_bytes = spec, _MAX_CACHE_BYTES
        self._images: dict[ImageFile, np.ndarray] = {}

    def __call__(self, file: ImageFile) -> np.ndarray:
        if file in self._images:
            return self._images[file]
        image = file.decode()
        if (size_hw := _compute_reduced_size(image.shape[:2], self._spec)) != image.shape[:2]:
            image = resample_image(image, size_hw)
        if image.nbytes <= self._free_bytes:
            self._images[file] = image
            self._free_bytes -= image.nbytes
        return image


def is_decoding_cheap(samples: Sequence[Sample], spec: ModelSpec) -> bool:
    """Whether the images are small, or all fit into the cache."""
    return (
        sum(math.prod(sample.size_hw) for sample in samples) <= _MAX_CHEAP_PIXELS * len(samples)
        or sum(3 * math.prod(_compute_reduced_size(sample.size_hw, spec)) for sample in samples)
        <= _MAX_CACHE_BYTES
    )


def _compute_reduced_size(image_hw: tuple[int, int], spec: ModelSpec) -> tuple[int, int]:
    scales_yx = spec.compute_scale_xy(image_hw)[::-1]
    if min(scales_yx) >= _MIN_REDUCED_SCALE:
        return image_hw
    height, width = (
        min(side, round(side * scale * _OVERSAMPLING))
        for side, scale in zip(image_hw, scales_yx, strict=True)
    )
    return height, width
