"""SSD's zoom-out and IoU crop, sampled together as one window."""

import numpy as np

from refinedet_gluon.boxes.overlap import compute_iou

# Each sampler's minimum IoU between the crop and some box. None keeps the whole canvas.
_MIN_IOUS = (None, 0.1, 0.3, 0.5, 0.7, 0.9, 0.0)
_TRIAL_COUNT = 50


def sample_window(
    size_hw: tuple[int, ...],
    boxes: np.ndarray,
    rng: np.random.Generator,
    *,
    max_expand: float,
    min_crop: float,
) -> np.ndarray:
    """Returns corners (4,) in the image's pixels. The window may extend past the image, into the padding."""
    size = np.array(size_hw[::-1], float)
    origin = np.zeros(2)
    if rng.random() < 0.5:
        canvas = size * rng.uniform(1, max_expand)
        origin, size = (size - canvas) * rng.random(2), canvas

    # The first sampler to succeed, in shuffled order, is uniformly distributed among all that would.
    for sampler_index in rng.permutation(len(_MIN_IOUS)):
        if (min_iou := _MIN_IOUS[sampler_index]) is None:
            break
        windows = _sample_crops(rng, min_crop) * np.tile(size, 2) + np.tile(origin, 2)
        is_accepted = compute_iou(windows[:, None], boxes).max(axis=1, initial=0) >= min_iou
        if is_accepted.any():
            return windows[is_accepted.argmax()]
    return np.concatenate([origin, origin + size])


def _sample_crops(rng: np.random.Generator, min_crop: float) -> np.ndarray:
    """Returns windows (_TRIAL_COUNT, 4) as fractions of the canvas."""
    scale = rng.uniform(min_crop, 1, _TRIAL_COUNT)
    sqrt_aspect = np.sqrt(np.clip(rng.uniform(0.5, 2, _TRIAL_COUNT), scale**2, scale**-2))
    sides = np.stack([scale * sqrt_aspect, scale / sqrt_aspect], axis=1)
    corner = (1 - sides) * rng.random((_TRIAL_COUNT, 2))
    return np.concatenate([corner, corner + sides], axis=1)
