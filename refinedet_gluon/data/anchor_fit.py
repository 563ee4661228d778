"""The fraction of a data set's boxes that the anchors cover, and option values that would raise it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from refinedet_gluon.boxes.anchor_grid import build_anchor_levels
from refinedet_gluon.boxes.overlap import compute_iou
from refinedet_gluon.config.model_spec import MAX_SIDE, ModelSpec, format_size
from refinedet_gluon.data.input_plan import list_input_sides
from refinedet_gluon.data.sample import Sample

_ANCHOR_SCALES = (0.25, 0.35, 0.5, 0.7, 0.85, 1, 1.2, 1.4, 2)
_SIZE_FACTORS = (1.25, 1.6, 2.0, 2.5, 3.2)
_MIN_COVERAGE_GAIN = 0.05
_MAX_SAMPLED_BOXES = 20_000


class AnchorSuggestion(NamedTuple):
    option: str  # "anchor_scale" or "data_shape"
    value: float | str
    coverage: float


@dataclass(frozen=True)
class AnchorFit:
    data_shape: str  # the input size at which `coverage` is measured
    tile: str | None  # the image pixels that one input shows, if not the whole image
    coverage: float
    suggestions: list[AnchorSuggestion]  # alternatives, at most one for each option


def compute_anchor_fit(samples: Sequence[Sample], spec: ModelSpec) -> AnchorFit:
    """A box is covered if some anchor, centred on it, has an IoU of at least 0.5 with it."""
    sides, _ = list_input_sides(samples, spec)
    sides = sides[:: max(1, len(sides) // _MAX_SAMPLED_BOXES)]
    (height, width), coverage = spec.size_hw, _compute_coverage(sides, spec)
    # Both lists start with the smallest change.
    scale_candidates = [
        AnchorSuggestion("anchor_scale", scale, _compute_coverage(sides, replace(spec, anchor_scale=scale)))
        for scale in sorted(_ANCHOR_SCALES, key=lambda scale: abs(np.log(scale / spec.anchor_scale)))
    ]
    size_candidates = [
        AnchorSuggestion(
            "data_shape", format_size(hw), _compute_coverage(sides * np.divide(hw, spec.size_hw)[::-1], spec)
        )
        for factor in _SIZE_FACTORS
        if max(hw := (round(height * factor / 64) * 64, round(width * factor / 64) * 64)) <= MAX_SIDE
    ]
    # Select the smallest change whose coverage is within 0.02 of the best.
    selected = (
        next(item for item in candidates if item.coverage >= max(c.coverage for c in candidates) - 0.02)
        for candidates in filter(None, (scale_candidates, size_candidates))
    )
    suggestions = [item for item in selected if item.coverage >= coverage + _MIN_COVERAGE_GAIN]
    return AnchorFit(
        format_size(spec.size_hw), spec.tile_hw and format_size(spec.tile_hw), coverage, suggestions
    )


def _compute_coverage(box_sides: np.ndarray, spec: ModelSpec) -> float:
    """`box_sides` (N, 2) are widths and heights in input pixels."""
    anchor_sides = np.concatenate([level.shapes_wh for level in build_anchor_levels(spec)])
    boxes, anchors = (np.pad(sides, ((0, 0), (2, 0))) for sides in (box_sides, anchor_sides))
    return float(np.mean(compute_iou(boxes[:, None], anchors).max(axis=1) >= 0.5)) if len(boxes) else 1.0
