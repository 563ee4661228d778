"""Areas and overlaps of corner boxes (..., 4). Leading axes broadcast."""

import numpy as np


def compute_area(boxes: np.ndarray) -> np.ndarray:
    return _multiply_sides(boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1])


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union. For every pair (N, M), pass `first[:, None]` and `second`."""
    intersection = _multiply_sides(_intersect_axis(first, second, 0), _intersect_axis(first, second, 1))
    union: np.ndarray = compute_area(first) + compute_area(second) - intersection
    return intersection / np.maximum(union, 1e-12)


def _intersect_axis(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
    low: np.ndarray = np.maximum(first[..., axis], second[..., axis])
    high: np.ndarray = np.minimum(first[..., axis + 2], second[..., axis + 2])
    return high - low


def _multiply_sides(width: np.ndarray, height: np.ndarray) -> np.ndarray:
    # Two statements, because mypy takes minutes over a product of calls to NumPy's overloaded functions.
    width, height = np.maximum(width, 0), np.maximum(height, 0)
    return width * height


def clip_boxes(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Returns the intersection of each box with `window` (4,)."""
    return np.clip(boxes, window[[0, 1, 0, 1]], window[[2, 3, 2, 3]])


def convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Returns COCO's form: the top left corner, width and height."""
    corners, sides = boxes[..., :2], boxes[..., 2:] - boxes[..., :2]
    return np.concatenate([corners, sides], axis=-1)
