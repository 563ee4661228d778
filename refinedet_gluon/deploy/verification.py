"""Comparing an export's outputs with those of its source model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.overlap import compute_iou
from refinedet_gluon.runtime.errors import RunError

_MAX_COMPARED_PER_IMAGE = 30


class Tolerance(NamedTuple):
    max_score_error: float
    min_iou: float
    min_score: float  # detections below it are not compared
    min_match_fraction: float  # NMS is not continuous, so rounding alone can change a few detections


EXACT = Tolerance(max_score_error=1e-3, min_iou=0.95, min_score=0.0, min_match_fraction=0.95)
ROUNDED = Tolerance(max_score_error=0.15, min_iou=0.5, min_score=0.4, min_match_fraction=0.8)


def compare_detections(
    source: Sequence[Detections],
    export: Sequence[Detections],
    tolerance: Tolerance,
    score_threshold: float = 0,
) -> str:
    """Returns a summary, or raises `RunError`. `export` may omit detections below `score_threshold`."""
    tolerance = tolerance._replace(
        min_score=max(tolerance.min_score, score_threshold + tolerance.max_score_error)
    )
    matches: list[bool] = []
    for expected, actual in zip(source, export, strict=True):
        expected_best, actual_best = (item.scores.max(initial=score_threshold) for item in (expected, actual))
        if not abs(expected_best - actual_best) <= tolerance.max_score_error:
            raise _make_mismatch_error(f"an image's best score is {actual_best:.3f}, not {expected_best:.3f}")
        matches += _find_matches(expected, actual, tolerance) + _find_matches(actual, expected, tolerance)
    if sum(matches) < int(tolerance.min_match_fraction * len(matches)):
        raise _make_mismatch_error(f"only {np.mean(matches):.0%} of the detections match")
    if not matches:
        return f"the best scores agree on {len(source)} images; no detection scores high enough to compare"
    return f"{np.mean(matches):.0%} of {(len(matches) + 1) // 2} detections match on {len(source)} images"


def compare_arrays(source: Sequence[np.ndarray], export: Sequence[np.ndarray]) -> str:
    """Returns a summary, or raises `RunError`."""
    error = np.max(  # unlike the built-in `max`, it propagates NaN
        [
            np.abs(expected - actual).max() / max(1, np.abs(expected).max())
            for expected, actual in zip(source, export, strict=True)
        ]
    )
    if not error <= 1e-3:
        raise _make_mismatch_error(f"raw outputs differ by {error:.1e}")
    return f"raw outputs agree within {error:.0e}"


def _find_matches(queries: Detections, candidates: Detections, tolerance: Tolerance) -> list[bool]:
    """For each of the top-scoring `queries`, returns whether one of `candidates` is within `tolerance`."""
    # Each runtime breaks ties differently, and an untrained model's scores are often tied.
    is_tied = (np.abs(queries.scores[:, None] - queries.scores) < 1e-6).sum(axis=1) > 2
    queries = queries[(queries.scores >= tolerance.min_score) & ~is_tied][:_MAX_COMPARED_PER_IMAGE]
    same_box = (compute_iou(queries.boxes[:, None], candidates.boxes) >= tolerance.min_iou) | np.all(
        np.abs(queries.boxes[:, None] - candidates.boxes) < 0.1, axis=2
    )
    same_score = np.abs(queries.scores[:, None] - candidates.scores) <= tolerance.max_score_error
    return (same_box & same_score & (queries.class_ids[:, None] == candidates.class_ids)).any(axis=1).tolist()


def _make_mismatch_error(detail: str) -> RunError:
    return RunError(f"the export disagrees with its source: {detail}; nothing was written")
