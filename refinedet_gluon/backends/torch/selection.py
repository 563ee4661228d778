"""Greedy matching and NMS, as vectorized rounds instead of a loop over elements."""

import torch
from torch import Tensor

_MAX_UNSYNCHRONIZED_ROUNDS = 64


@torch.compiler.disable  # type: ignore[untyped-decorator]  # unrolling the rounds would take minutes to compile
def match_bipartite(scores: Tensor, *, threshold: float) -> tuple[Tensor, Tensor]:
    """Maps scores (B, R, C) to each row's column (B, R) and each column's row (B, C), or -1.

    A pair that is the best of both its row and its column is one that the greedy pass would take, so each
    round takes all such pairs. R rounds always suffice, and a GPU runs them all instead of synchronizing.
    """
    batch_size, row_count, column_count = scores.shape
    scores = torch.where(scores > threshold, scores.detach(), -torch.inf)
    row_ids = torch.arange(row_count, device=scores.device).expand(batch_size, row_count)
    # Unmatched rows point at one extra column.
    row_matches = torch.full((batch_size, row_count), column_count, device=scores.device)
    column_matches = torch.full((batch_size, column_count + 1), -1, device=scores.device)
    may_synchronize = not scores.is_cuda or row_count > _MAX_UNSYNCHRONIZED_ROUNDS
    for _ in range(min(row_count, column_count)):
        best_scores, best_columns = scores.max(dim=2)
        is_mutual = (best_scores > threshold) & (scores.argmax(dim=1).gather(1, best_columns) == row_ids)
        if may_synchronize and not is_mutual.any():
            break
        row_matches = torch.where(is_mutual, best_columns, row_matches)
        column_matches.scatter_(1, row_matches, row_ids)
        scores.masked_fill_(is_mutual[:, :, None] | (column_matches[:, None, :-1] >= 0), -torch.inf)
    return torch.where(row_matches < column_count, row_matches, -1).float(), column_matches[:, :-1].float()


def apply_box_nms(rows: Tensor, *, overlap_thresh: float, valid_thresh: float, topk: int) -> Tensor:
    """Per-class NMS on rows (B, M, 6) of class, score and box. Kept rows come first; the rest are -1."""
    rows = rows.take_along_dim(rows[..., 1:2].argsort(dim=1, descending=True, stable=True), dim=1)
    ranks = torch.arange(rows.shape[1], device=rows.device)
    valid = (rows[..., 1] > valid_thresh) & (ranks < (topk if topk > 0 else len(ranks)))
    count = int(valid.sum(dim=1).max())
    class_ids, top_left, bottom_right = rows[:, :count, 0], rows[:, :count, 2:4], rows[:, :count, 4:6]
    sizes = torch.minimum(bottom_right[:, :, None], bottom_right[:, None]) - torch.maximum(
        top_left[:, :, None], top_left[:, None]
    )
    intersections, areas = sizes.clamp_min(0).prod(dim=3), (bottom_right - top_left).prod(dim=2)
    ious = intersections / (areas[:, :, None] + areas[:, None] - intersections)
    suppresses = ((ious > overlap_thresh) & (class_ids[:, :, None] == class_ids[:, None])).triu(1)

    # A row is kept if no kept row suppresses it. Each round decides at least one more row.
    keep_mask, previous = valid.clone(), None
    while previous is None or not torch.equal(keep_mask, previous):
        previous = keep_mask.clone()
        keep_mask[:, :count] = valid[:, :count] & ~(suppresses & previous[:, :count, None]).any(dim=1)
    order = (~keep_mask).to(torch.uint8).argsort(dim=1, stable=True)
    return torch.where(keep_mask[..., None], rows, -1).take_along_dim(order[..., None], dim=1)
