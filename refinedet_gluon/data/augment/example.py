"""One augmented training image, with its boxes."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np


class Example(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    boxes: np.ndarray  # (N, 4) float32 in those pixels
    class_ids: np.ndarray  # (N,)

    def mirror(self) -> Example:
        boxes = self.boxes.copy()
        boxes[:, [0, 2]] = self.pixels.shape[1] - boxes[:, [2, 0]]
        return Example(cv2.flip(self.pixels, 1), boxes, self.class_ids)


def transform_boxes(boxes: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Applies to `boxes` the affine map from the rectangle `source` to the rectangle `target`."""
    scale: np.ndarray = np.tile((target[2:] - target[:2]) / (source[2:] - source[:2]), 2)
    source_origin, target_origin = source[[0, 1, 0, 1]], target[[0, 1, 0, 1]]
    return (boxes - source_origin) * scale + target_origin
