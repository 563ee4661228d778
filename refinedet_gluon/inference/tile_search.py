"""Choosing an image's tiles, and detecting in them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import clip_boxes, compute_area
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.inference.tiling import compute_tile_windows, merge_tiles

# Maps RGB images and a score threshold to their detections.
DetectFunction = Callable[[Iterable[np.ndarray], float], Iterable[Detections]]

_FRAGMENT_SCORE_FACTOR = 0.25  # fragments below the threshold may extend a box that is above it
_PANORAMA_TILE_DISTORTION = 4 / 3
_SMALL_OBJECT_SIZE, _LARGE_OBJECT_SIDE = 0.3, 0.6  # as fractions of a tile


def select_tile_size(spec: ModelSpec, image_hw: tuple[int, ...]) -> tuple[int, int] | None:
    """Returns the tile size that the model needs for this image, if any: its own, or that for a panorama."""
    if spec.tile_hw or not spec.max_distortion or spec.compute_distortion(image_hw) <= spec.max_distortion:
        return spec.tile_hw
    scale = max(_PANORAMA_TILE_DISTORTION / max(spec.compute_scale_xy(image_hw)), 1)
    return _scale_size(spec.size_hw, scale)


def detect_in_tiles(
    detect: DetectFunction,
    image: np.ndarray,
    spec: ModelSpec,
    tile_hw: tuple[int, int],
    score_threshold: float,
) -> Detections:
    """Merges the detections in the tiles of `image`, and in the whole of it if the model suits that."""
    windows = compute_tile_windows(image.shape[:2], tile_hw)
    is_whole_skipped = len(windows) > 1 and select_tile_size(spec, image.shape[:2]) is not None
    skipped = [Detections.from_rows([], spec.classes)] * is_whole_skipped
    per_window = skipped + _detect_in_windows(detect, image, windows[len(skipped) :], score_threshold)
    detections = merge_tiles(per_window, windows)
    return detections[detections.scores >= score_threshold]


def search_tile_sizes(
    detect: DetectFunction, image: np.ndarray, spec: ModelSpec, score_threshold: float
) -> Detections:
    """Halves the tiles while the objects in them are small, or none is found, down to the input size.

    Texture that fills a tile, such as grass, is easily taken for an animal. So a box that is large in its
    tile must also have been detected with the tiles before. If the whole image has it, it is only a part.
    """
    image_hw, min_score = image.shape[:2], min(score_threshold, spec.score_threshold)
    windows = compute_tile_windows(image_hw, image_hw)
    whole = Detections.from_rows([], spec.classes)
    panorama_tile_hw = select_tile_size(spec, image_hw)
    if panorama_tile_hw and len(compute_tile_windows(image_hw, panorama_tile_hw)) > 1:
        scale, previous = panorama_tile_hw[0] / spec.size_hw[0], None
    else:
        [whole] = _detect_in_windows(detect, image, windows, min_score)
        scale, previous = 0.5 / min(spec.compute_scale_xy(image_hw)), whole
    while True:
        windows = compute_tile_windows(image_hw, _scale_size(spec.size_hw, max(scale, 1)))
        per_tile = _detect_in_windows(detect, image, windows[1:], min_score)
        sizes = [
            size
            for x, window in zip(per_tile, windows[1:])
            for size in np.sqrt(
                compute_area(x.boxes[x.scores >= spec.score_threshold]) / compute_area(window)
            )
        ]
        if previous is not None:
            evidence = previous[previous.scores >= _FRAGMENT_SCORE_FACTOR * spec.score_threshold]
            known = whole[whole.scores >= spec.score_threshold]
            per_tile = [
                _filter_large_boxes(x, window, evidence, known) for x, window in zip(per_tile, windows[1:])
            ]
        previous = merge_tiles([whole, *per_tile], windows)
        is_finished = (
            np.median(sizes) > _SMALL_OBJECT_SIZE if sizes else any(previous.scores >= spec.score_threshold)
        )
        if is_finished or scale <= 1:
            return previous[previous.scores >= score_threshold]
        scale /= 2


def _detect_in_windows(
    detect: DetectFunction, image: np.ndarray, windows: np.ndarray, score_threshold: float
) -> list[Detections]:
    return list(
        detect((image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows), _FRAGMENT_SCORE_FACTOR * score_threshold)
    )


def _filter_large_boxes(
    detections: Detections, window: np.ndarray, evidence: Detections, known: Detections
) -> Detections:
    """A box that is large in its tile stays only if `evidence` has its object and `known` does not."""
    boxes = detections.boxes + np.tile(window[:2], 2)
    is_kept = ((boxes[:, 2:] - boxes[:, :2]) < _LARGE_OBJECT_SIDE * (window[2:] - window[:2])).all(axis=1)
    for index in np.flatnonzero(~is_kept):
        is_confirmed, is_known = (
            compute_area(clip_boxes(x.boxes[x.class_ids == detections.class_ids[index]], boxes[index])).max(
                initial=0
            )
            > compute_area(boxes[index]) / 2
            for x in (evidence, known)
        )
        is_kept[index] = is_confirmed and not is_known
    return detections[is_kept]


def _scale_size(size_hw: tuple[int, int], scale: float) -> tuple[int, int]:
    return round(size_hw[0] * scale), round(size_hw[1] * scale)
