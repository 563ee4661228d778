"""Box voting (Gidaris and Komodakis, ICCV 2015), which refines the boxes that NMS keeps."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import split_columns
from refinedet_gluon.symbols.overlap import PairwiseIoU

_OWN_WEIGHT = 1e-12  # preserves a box that has no voter: padding, or one without area


class VoteBoxes(HybridBlock):
    """Replaces each kept box by the score-weighted mean of its voters.

    A voter is a candidate of the same class, with a score above `min_score` and an IoU above `min_iou`.
    """

    def __init__(self, *, min_iou: float, min_score: float) -> None:
        super().__init__()
        self._min_iou, self._min_score = min_iou, min_score
        self.iou = PairwiseIoU()

    def hybrid_forward(self, F: OperatorModule, class_ids: Tensor, boxes: Tensor, rows: Tensor) -> Tensor:
        """Kept class ids (B, N, 1) and boxes (B, N, 4), and candidate `rows` (B, M, 6), give (B, N, 4)."""
        voter_ids, scores, voter_boxes = split_columns(F, rows, 1, 1, 4)
        is_voter = (self.iou(boxes, voter_boxes) > self._min_iou) * F.broadcast_equal(
            class_ids, F.reshape(voter_ids, shape=(0, 1, -1))
        )
        weights = scores * (scores > self._min_score)
        box_sums = F.batch_dot(is_voter, F.broadcast_mul(voter_boxes, weights)) + boxes * _OWN_WEIGHT
        return F.broadcast_div(box_sums, F.batch_dot(is_voter, weights) + _OWN_WEIGHT)
