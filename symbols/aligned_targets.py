"""Task-aligned target assignment (Feng et al., "TOOD", ICCV 2021)."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import mask_rows, take_rows
from refinedet_gluon.symbols.overlap import PairwiseIoU

POSITIVES_PER_BOX = 10
MIN_CANDIDATE_SIDE = 16  # two cells of the finest level, so that every box contains an anchor's centre
_EPSILON = 1e-30


class AlignedTargets(HybridBlock):
    """Assigns each box to the anchors that currently predict it best.

    A box's candidates are the anchors centred inside it. Its positives are the `POSITIVES_PER_BOX` with the
    highest alignment, `sqrt(score) * IoU^6`. An anchor selected by two boxes keeps the higher IoU.
    """

    def __init__(self) -> None:
        super().__init__()
        self.iou = PairwiseIoU()

    def hybrid_forward(
        self,
        F: OperatorModule,
        anchors: Tensor,
        predicted_boxes: Tensor,
        log_probs: Tensor,
        boxes: Tensor,
        labels: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes anchors (1, A, 4), predictions (B, A, 4) and (B, A, K + 1), boxes (B, G, 4), labels (B, G).

        Returns each anchor's quality (B, A), label (B, A) and box (B, A, 4), without gradients. The quality
        is the alignment relative to the box's maximum, times the box's best IoU; it is 0 for background.
        """
        boxes = mask_rows(F, boxes, labels >= 0)
        overlaps = self.iou(boxes, F.stop_gradient(predicted_boxes))  # (B, G, A)
        log_scores = take_rows(F, F.transpose(F.stop_gradient(log_probs), axes=(0, 2, 1)), labels + 1)
        cubed_overlaps = overlaps * overlaps * overlaps
        alignment = (
            F.exp(log_scores * 0.5) * cubed_overlaps * cubed_overlaps * _mask_candidates(F, anchors, boxes)
        )

        top_values = F.topk(alignment, axis=2, k=POSITIVES_PER_BOX, ret_typ="value")
        cutoff = F.maximum(F.slice_axis(top_values, axis=2, begin=-1, end=None), _EPSILON)
        selected = F.broadcast_greater_equal(alignment, cutoff)
        box_index = F.argmax(overlaps * selected, axis=1)
        box_indices = F.reshape(F.contrib.arange_like(labels, axis=1), shape=(1, -1, 1))
        assigned = selected * F.broadcast_equal(F.expand_dims(box_index, axis=1), box_indices)

        alignment = alignment * assigned
        best_overlap, best_alignment = (
            F.max(values, axis=2, keepdims=True) for values in (overlaps * assigned, alignment)
        )
        quality = F.sum(F.broadcast_mul(alignment, best_overlap / (best_alignment + _EPSILON)), axis=1)
        return (
            F.stop_gradient(quality),
            F.stop_gradient(take_rows(F, labels, box_index)),
            F.stop_gradient(take_rows(F, boxes, box_index)),
        )


def _mask_candidates(F: OperatorModule, anchors: Tensor, boxes: Tensor) -> Tensor:
    """Returns (B, G, A): 1 where the anchor's centre is inside the box, enlarged to `MIN_CANDIDATE_SIDE`."""
    x1, y1, x2, y2 = F.split(boxes, axis=2, num_outputs=4)
    left, top, right, bottom = F.split(F.transpose(anchors, axes=(0, 2, 1)), axis=1, num_outputs=4)
    # Both the distance and the half side are doubled.
    inside_x, inside_y = (
        F.broadcast_lesser(
            F.abs(F.broadcast_sub(low + high, anchor_sum)), F.maximum(high - low, MIN_CANDIDATE_SIDE)
        )
        for low, high, anchor_sum in ((x1, x2, left + right), (y1, y2, top + bottom))
    )
    return inside_x * inside_y
