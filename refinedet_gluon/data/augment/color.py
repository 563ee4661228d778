"""SSD's colour distortion as one matrix, so that it costs one pass over the pixels."""

import math

import numpy as np

_LUMA_MATRIX = np.tile([0.299, 0.587, 0.114], (3, 1))
_GRAY_PROJECTION = np.full((3, 3), 1 / 3)
_GRAY_CROSS_PRODUCT = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def sample_color_matrix(rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
    """Returns an affine map (3, 4) of RGB.

    Each with probability 0.5, at full strength: brightness +-32, contrast and saturation x0.5..1.5, and
    hue +-36 degrees. Hue is a rotation about the grey axis, whereas Caffe converts to HSV.
    """
    brightness, contrast, saturation, hue = rng.uniform(-strength, strength, 4) * (rng.random(4) < 0.5)
    angle = math.radians(36 * hue)
    hue_matrix = (
        _GRAY_PROJECTION
        + math.cos(angle) * (np.eye(3) - _GRAY_PROJECTION)
        + math.sin(angle) * _GRAY_CROSS_PRODUCT
    )
    saturation_matrix = _LUMA_MATRIX + (1 + saturation / 2) * (np.eye(3) - _LUMA_MATRIX)
    gain = 1 + contrast / 2
    return np.column_stack([gain * hue_matrix @ saturation_matrix, np.full(3, gain * 32 * brightness)])
