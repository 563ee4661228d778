"""Splitting a large image into overlapping tiles, and merging their detections."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import clip_boxes, compute_area, compute_iou
from refinedet_gluon.config.model_spec import ModelSpec

_MIN_OVERLAP = 0.25  # as a fraction of a tile's side
_EDGE_MARGIN = 0.02  # a box within this fraction of its tile's edge may be truncated by it
_DUPLICATE_IOU = 0.5
_TRUNCATION_PENALTY = 0.5


def crop_middle_tile(image: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Returns a typical network input before resizing: one tile, or all of `image` if `spec` has no tiles."""
    if not spec.tile_hw:
        return image
    windows = compute_tile_windows(image.shape[:2], spec.tile_hw)
    x1, y1, x2, y2 = windows[len(windows) // 2]
    return image[y1:y2, x1:x2]


def compute_tile_windows(size_hw: tuple[int, ...], tile_hw: tuple[int, ...]) -> np.ndarray:
    """Returns corners (V, 4): the whole image, for large objects, then its tiles unless one covers it."""
    ys, xs = map(_compute_intervals, size_hw, tile_hw)
    tiles = [(x1, y1, x2, y2) for y1, y2 in ys for x1, x2 in xs]
    return np.array([(0, 0, size_hw[1], size_hw[0]), *(tiles if len(tiles) > 1 else [])])


def _compute_intervals(image_side: int, tile_side: int) -> list[tuple[int, int]]:
    tile_side = min(tile_side, image_side)
    tile_count = math.ceil((image_side - tile_side) / (tile_side * (1 - _MIN_OVERLAP))) + 1
    starts = np.linspace(0, image_side - tile_side, tile_count).round().astype(int)
    return [(start, start + tile_side) for start in starts.tolist()]


def merge_tiles(per_window: Sequence[Detections], windows: np.ndarray) -> Detections:
    """Merges detections in the coordinates of their `windows` (V, 4) into those of the whole image.

    Boxes from two windows are duplicates if they match inside the windows' intersection. The best box of a
    group represents it, and each of its truncated sides is extended to the group's bounding box.
    """
    window_ids = np.repeat(np.arange(len(windows)), list(map(len, per_window)))
    table = np.concatenate([detections.to_numpy() for detections in per_window])
    class_ids, scores = table[:, 0], table[:, 1]
    boxes = table[:, 2:] + windows[window_ids][:, [0, 1, 0, 1]]
    is_truncated = _find_truncated_sides(boxes, windows[window_ids], windows[0])
    duplicates = _find_duplicate_boxes(boxes, class_ids, window_ids, windows)

    rows = []
    is_merged = np.zeros(len(boxes), bool)
    # A complete box outranks a fragment, unless the fragment scores much higher.
    penalized_scores = scores * np.where(is_truncated.any(axis=1), _TRUNCATION_PENALTY, 1)
    for best in np.argsort(-penalized_scores, kind="stable").tolist():
        if is_merged[best]:
            continue
        is_merged[best], group = True, [best]
        for member in group:  # a breadth-first search, in which fragments link further tiles
            for index in duplicates.get(member, ()):
                if not is_merged[index]:
                    is_merged[index] = True
                    if is_truncated[best].any() and scores[index] >= _TRUNCATION_PENALTY * scores[best]:
                        group.append(index)
        bounds = [*boxes[group, :2].min(axis=0), *boxes[group, 2:].max(axis=0)]
        # A fragment that no other window confirms is often only a part of an object, so it keeps its penalty.
        score = scores[best] if len(group) > 1 else penalized_scores[best]
        rows.append((class_ids[best], score, *np.where(is_truncated[best], bounds, boxes[best])))
    return Detections.from_rows(rows, per_window[0].classes)


def _find_truncated_sides(boxes: np.ndarray, windows: np.ndarray, image_window: np.ndarray) -> np.ndarray:
    """Returns a mask (N, 4) of the sides that touch an edge of their window (N, 4), but not the image's."""
    sides: np.ndarray = windows[:, 2:] - windows[:, :2]
    margins = _EDGE_MARGIN * np.tile(sides, 2)
    return (np.abs(boxes - windows) <= margins) & (windows != image_window)


def _find_duplicate_boxes(
    boxes: np.ndarray, class_ids: np.ndarray, window_ids: np.ndarray, windows: np.ndarray
) -> dict[int, list[int]]:
    """Maps each box's index to the indices of the same object's boxes in other windows."""
    members = np.split(np.arange(len(boxes)), np.searchsorted(window_ids, np.arange(1, len(windows))))
    duplicates = defaultdict(list)
    for first, window in enumerate(windows):
        intersections = clip_boxes(windows, window)
        for second in np.flatnonzero(compute_area(intersections[:first]) > 0):
            first_indices, second_indices = (
                indices[compute_area(clip_boxes(boxes[indices], intersections[second])) > 0]
                for indices in (members[first], members[second])
            )
            rows, columns = np.nonzero(class_ids[first_indices, None] == class_ids[second_indices])
            pairs = np.stack([first_indices[rows], second_indices[columns]])  # (2, P)
            ious = compute_iou(*clip_boxes(boxes[pairs], intersections[second]))
            for first_index, second_index in pairs.T[ious > _DUPLICATE_IOU].tolist():
                duplicates[first_index].append(second_index)
                duplicates[second_index].append(first_index)
    return duplicates
