"""Matching anchors to ground-truth boxes."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import fill_unless, take_rows
from refinedet_gluon.symbols.overlap import PairwiseIoU

_MIN_OVERLAP = 1e-6


class MatchAnchors(HybridBlock):
    """SSD's matching, in two passes.

    Greedy bipartite matching first gives every box one anchor, however small the overlap. Each remaining
    anchor is then matched to its best box, if their IoU reaches `threshold`.

    The first pass sorts every (box, anchor) pair. Given G as `max_num_boxes`, it sorts only each box's top G
    anchors, which gives the same matches, since the other boxes take at most G - 1 of them. That requires
    G <= A, and is faster while G * G < A.
    """

    def __init__(self, *, threshold: float = 0.5, max_num_boxes: int | None = None) -> None:
        super().__init__()
        self._threshold = threshold
        self._max_num_boxes = max_num_boxes
        self.iou = PairwiseIoU()

    def hybrid_forward(self, F: OperatorModule, anchors: Tensor, boxes: Tensor) -> Tensor:
        """Anchors (B, A, 4) and boxes (B, G, 4), padded with empty ones, give (B, A): a box's index or -1."""
        overlaps = self.iou(boxes, anchors)
        if self._max_num_boxes is None:
            matched_anchors, _ = F.contrib.bipartite_matching(overlaps, threshold=_MIN_OVERLAP)
        else:
            matched_anchors = self._match_top_anchors(F, anchors, boxes, overlaps, self._max_num_boxes)
        anchor_ids = F.reshape(F.contrib.arange_like(anchors, axis=1), shape=(1, 1, -1))
        # Adding 1 ranks a bipartite match above any IoU, and above the threshold.
        match_quality = overlaps + F.broadcast_equal(F.expand_dims(matched_anchors, axis=2), anchor_ids)
        best_box = F.argmax(match_quality, axis=1)
        return fill_unless(F, F.pick(match_quality, best_box, axis=1) >= self._threshold, best_box, -1)

    def _match_top_anchors(
        self, F: OperatorModule, anchors: Tensor, boxes: Tensor, overlaps: Tensor, box_count: int
    ) -> Tensor:
        """Returns each box's anchor index (B, G) from bipartite matching on the top anchors, or -1."""
        # The explicit shape makes a wrong `max_num_boxes` an error instead of a wrong match.
        top_indices = F.broadcast_to(F.topk(overlaps, axis=2, k=box_count), shape=(0, box_count, box_count))
        candidate_ids = F.sort(F.flatten(top_indices), axis=1)
        sentinel = F.slice_axis(candidate_ids, axis=1, begin=0, end=1) - 1
        previous_ids = F.slice_axis(F.concat(sentinel, candidate_ids, dim=1), axis=1, begin=0, end=-1)
        is_first_occurrence = F.expand_dims(candidate_ids != previous_ids, axis=1)
        candidate_overlaps = F.broadcast_mul(
            self.iou(boxes, take_rows(F, anchors, candidate_ids)), is_first_occurrence
        )
        index, _ = F.contrib.bipartite_matching(candidate_overlaps, threshold=_MIN_OVERLAP)
        return fill_unless(F, index >= 0, take_rows(F, candidate_ids, F.relu(index)), -1)
