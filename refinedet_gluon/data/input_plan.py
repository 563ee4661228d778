"""Chooses the input size, the tile size and the training window from a data set's images and boxes.

Sizes here are (width, height) arrays, and a box's size is the square root of its area.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refinedet_gluon.boxes.overlap import compute_area
from refinedet_gluon.config.model_spec import MAX_SIDE, MIN_SIDE, ModelSpec
from refinedet_gluon.data.sample import Sample

_SMALL_QUANTILE, _LARGE_QUANTILE = 0.15, 0.9
_TARGET_BOX_SIZE, _MIN_BOX_SIZE = 32, 16  # for small boxes, in input pixels; 32 is the smallest anchor
_MAX_BOX_SIDE = 384  # for large boxes; about the longest anchor side
_BASE_SIDE, _MAX_INPUT_SIDE, _TILE_INPUT_SIDE = 256, 1024, 640  # of a square with the input's area
_MAX_ENLARGEMENT = 2
_SIDE_MULTIPLE = 32
_MIN_WINDOW_SIDE = 256
_MAX_MOSAIC_COVERAGE = 1 / 3  # the boxes' area, as a fraction of their images'
_SCALE_JITTER_RANGE = (0.15, 0.5)
_MAX_SAMPLED_IMAGES = 10_000


class InputPlan(NamedTuple):
    size_hw: tuple[int, int]
    tile_hw: tuple[int, int] | None  # in the images' pixels


class WindowPlan(NamedTuple):
    size_hw: tuple[int, int]
    mosaic: float  # the fraction of examples
    scale_jitter: float


class BoxSizes(NamedTuple):
    """In input pixels. Each class has the same total weight, as it has in the mean AP."""

    small: float  # a low quantile of the sizes
    median_side: float  # of the longer sides
    large_side: float  # a high quantile of the longer sides


def list_input_sides(samples: Sequence[Sample], spec: ModelSpec | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sides (N, 2) and class ids (N,) of the boxes, in input pixels or as image fractions."""
    labelled = [sample for sample in samples if not sample.crowd.all()]
    labelled = labelled[:: 1 + len(labelled) // _MAX_SAMPLED_IMAGES]
    sides = [
        (s.boxes[:, 2:] - s.boxes[:, :2])[~s.crowd]
        * (spec.compute_scale_xy(s.size_hw) if spec else np.reciprocal(s.size_hw[::-1], dtype=float))
        for s in labelled
    ]
    return np.concatenate(sides), np.concatenate([s.class_ids[~s.crowd] for s in labelled])


def measure_boxes(sides: np.ndarray, class_ids: np.ndarray) -> BoxSizes:
    # A class with very few boxes must not decide the size for all the others.
    weights = 1 / np.maximum(np.bincount(class_ids)[class_ids], 20)
    sizes, long_sides = np.sqrt(sides.prod(axis=1)), sides.max(axis=1)
    return BoxSizes(
        *(
            float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))
            for values, quantile in (
                (sizes, _SMALL_QUANTILE),
                (long_sides, 0.5),
                (long_sides, _LARGE_QUANTILE),
            )
        )
    )


def plan_input(samples: Sequence[Sample], *, allow_tiles: bool = True) -> InputPlan:
    """Returns the smallest input at which small boxes fit the anchors, in the images' mean aspect ratio."""
    image_sides = np.array([sample.size_hw[::-1] for sample in samples])
    native_side = np.median(np.sqrt(image_sides.prod(axis=1)))
    shape = np.exp(np.log(image_sides).mean(axis=0))
    shape /= np.sqrt(shape.prod())  # has an area of 1
    sides, class_ids = list_input_sides(samples, None)
    boxes = measure_boxes(sides * shape, class_ids)  # as fractions of the input's side
    max_side = min(_MAX_ENLARGEMENT * native_side, _MAX_BOX_SIDE / boxes.large_side)
    target_side, min_side = (min(size / boxes.small, max_side) for size in (_TARGET_BOX_SIZE, _MIN_BOX_SIZE))
    if min_side <= _MAX_INPUT_SIDE or not allow_tiles:
        side = np.clip(target_side, min(_BASE_SIDE, native_side), _MAX_INPUT_SIDE)
        return InputPlan(_round_sides(side * shape), None)
    scale = np.clip(native_side, min_side, target_side) / native_side
    input_hw = _round_sides(np.minimum(_TILE_INPUT_SIDE, scale * native_side * shape))
    tile_height, tile_width = (int(np.clip(round(side / scale), MIN_SIDE, MAX_SIDE)) for side in input_hw)
    return InputPlan(input_hw, (tile_height, tile_width))


def plan_window(samples: Sequence[Sample], spec: ModelSpec) -> WindowPlan:
    """Returns the smallest window that holds the large boxes, and how its examples should vary.

    In sparse images, a mosaic of windows around objects has more objects per pixel, and so learns more per
    second. Elsewhere it truncates objects, which pays only if the window is the whole input and so cannot
    move. The scale varies as much as the sizes of one class's objects do.
    """
    box_sides, class_ids = list_input_sides(samples, spec)
    boxes = measure_boxes(box_sides, class_ids)
    sides = np.minimum(spec.size_hw[::-1], max(_MIN_WINDOW_SIDE, 1.25 * boxes.large_side))
    coverage = np.mean(
        [compute_area(s.boxes[~s.crowd]).sum() / np.prod(s.size_hw) for s in samples[:_MAX_SAMPLED_IMAGES]]
    )
    is_sparse = boxes.median_side < np.sqrt(sides.prod()) / 2 and coverage < _MAX_MOSAIC_COVERAGE
    is_whole_input = not spec.tile_hw and tuple(sides) == spec.size_hw[::-1]
    log_sizes = np.log(box_sides.prod(axis=1)) / 2
    spreads = [
        np.ptp(np.quantile(log_sizes[class_ids == k], [_SMALL_QUANTILE, 1 - _SMALL_QUANTILE])) / 2
        for k in np.unique(class_ids)
    ]
    scale_jitter = round(float(np.clip(np.mean(spreads), *_SCALE_JITTER_RANGE)), 2)
    return WindowPlan(_round_sides(sides), 1.0 if is_sparse else 0.5 * is_whole_input, scale_jitter)


def _round_sides(sides: np.ndarray) -> tuple[int, int]:
    """Converts (width, height) to (height, width) in multiples of `_SIDE_MULTIPLE`."""
    width, height = np.clip(np.rint(sides / _SIDE_MULTIPLE) * _SIDE_MULTIPLE, MIN_SIDE, MAX_SIDE).tolist()
    return int(height), int(width)
