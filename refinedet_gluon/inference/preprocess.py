"""Resizing images and mapping boxes back to them. The library and the model server both use this module."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Callable, NamedTuple

import cv2
import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.images import resample_image

# Maps uint8 RGB (B, 3, H, W) to class ids (B, N, 1), scores (B, N, 1) and boxes (B, N, 4), by descending
# score. Its second argument is a score threshold, below which it may omit detections.
Runner = Callable[[np.ndarray, float], Sequence[np.ndarray]]


class ResizedImage(NamedTuple):
    pixels: np.ndarray  # (3, H, W) uint8
    original_hw: tuple[int, ...]


def resize_image(image: np.ndarray, spec: ModelSpec) -> ResizedImage:
    """Resizes RGB (H, W, 3) to the input size without preserving its aspect ratio, as in training."""
    resized = resample_image(image, spec.size_hw) if spec.antialias else cv2.resize(image, spec.size_hw[::-1])
    planes = np.empty((3, *spec.size_hw), np.uint8)
    cv2.split(resized, list(planes))
    return ResizedImage(planes, image.shape[:2])


def detect_batches(
    runner: Runner, images: Iterable[ResizedImage], spec: ModelSpec, score_threshold: float, batch_size: int
) -> Iterator[Detections]:
    """Yields each image's detections with a score of at least `score_threshold`, in its original pixels."""
    remaining = iter(images)
    while batch := list(islice(remaining, batch_size)):
        pixels = np.stack([image.pixels for image in batch]) if len(batch) > 1 else batch[0].pixels[None]
        for image, class_ids, scores, boxes in zip(batch, *runner(pixels, score_threshold)):
            count = np.count_nonzero(scores >= score_threshold)  # sorted, and padding has a score of -1
            scale_y, scale_x = (original / side for original, side in zip(image.original_hw, spec.size_hw))
            boxes = (boxes[:count] * (scale_x, scale_y, scale_x, scale_y)).astype(np.float32)
            yield Detections(boxes, scores[:count, 0], class_ids[:count, 0].astype(np.int64), spec.classes)
