"""The highest-scoring (anchor, class) pairs of each image, which are the candidates for NMS."""

from __future__ import annotations

from refinedet_gluon.runtime.framework import OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import make_row_gatherer

# An attribute of `topk`: scores below its value are discarded later, so a backend may replace them with 0.
MIN_SCORE_KEY = "__min_score__"


def select_top_pairs(
    F: OperatorModule,
    scores: Tensor,
    mask: Tensor,
    *,
    shape: tuple[int, int],
    k: int,
    min_score: float | None,
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Selects the `k` highest of `scores` (B, A, K). Anchors that are 0 in `mask` (B, A) score 0.

    `shape` is (A, K). Returns anchor ids, class ids and scores (B, M), and M.
    """
    # `topk` returns float32 indices, which are exact only up to 2^24, and A * K can exceed that.
    # The k best pairs all belong to the k best anchors, so ranking in two stages is exact.
    num_anchors, num_classes = shape
    anchor_count, pair_count = min(k, num_anchors), min(k, num_anchors * num_classes)
    anchor_scores, anchor_ids = _top_k(F, F.max(scores, axis=2) * mask, anchor_count, min_score)
    scores = make_row_gatherer(F, anchor_ids, num_anchors)(scores)
    scores = F.broadcast_mul(scores, F.expand_dims(anchor_scores > 0, axis=2))
    scores, pair_ids = _top_k(F, F.flatten(scores), pair_count, min_score)
    ranks = F.floor((pair_ids + 0.5) / num_classes)  # of each pair's anchor
    anchor_ids = make_row_gatherer(F, ranks, anchor_count)(anchor_ids)
    return anchor_ids, pair_ids - ranks * num_classes, scores, pair_count


def select_top_pairs_per_class(
    F: OperatorModule,
    scores: Tensor,
    mask: Tensor,
    *,
    shape: tuple[int, int],
    k: int,
    min_score: float | None,
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Like `select_top_pairs`, but selects `k` for each class, as the authors' code does. Sorted by class."""
    num_classes, k = shape[1], min(k, shape[0])
    scores = F.broadcast_mul(F.transpose(scores, axes=(0, 2, 1)), F.expand_dims(mask, axis=1))
    scores, anchor_ids = _top_k(F, scores, k, min_score, axis=2)
    class_ids = F.broadcast_like(F.reshape(F.arange(0, num_classes), shape=(1, -1, 1)), scores)
    return F.flatten(anchor_ids), F.flatten(class_ids), F.flatten(scores), k * num_classes


def _top_k(
    F: OperatorModule, scores: Tensor, k: int, min_score: float | None, axis: int = 1
) -> tuple[Tensor, Tensor]:
    annotation = {} if min_score is None else {MIN_SCORE_KEY: min_score}
    return F.topk(scores, axis=axis, k=k, ret_typ="both", **annotation)
