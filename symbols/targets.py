"""Target assignment: each anchor's class and box offsets.

Both stages take boxes (B, G, 4) and labels (B, G), from 0 and padded with -1; G is at least 1. Both return
class targets (B, A), where -1 is ignored, 0 a mined negative and k + 1 class k, and box targets (B, A, 4),
zero where the anchor is not positive. Neither has a gradient.
"""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.box_coding import EncodeBoxes
from refinedet_gluon.symbols.hard_negatives import MineHardNegatives
from refinedet_gluon.symbols.indexing import mask_rows, take_rows
from refinedet_gluon.symbols.matching import MatchAnchors


class OdmTargets(HybridBlock):
    """All classes, on each image's refined anchors. The filter removes only negatives, never positives."""

    def __init__(self, *, max_num_boxes: int | None = None, background_negatives: int = 0) -> None:
        super().__init__()
        self.match = MatchAnchors(max_num_boxes=max_num_boxes)
        self.mine = MineHardNegatives(background_negatives=background_negatives)
        self.encode = EncodeBoxes()

    def hybrid_forward(
        self,
        F: OperatorModule,
        anchors: Tensor,
        log_probs: Tensor,
        boxes: Tensor,
        labels: Tensor,
        keep_mask: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Takes refined anchors (B, A, 4), the ODM's log-softmax (B, A, K + 1) and `keep_mask` (B, A)."""
        boxes = mask_rows(F, boxes, labels >= 0)  # padding becomes empty boxes
        matches = self.match(anchors, boxes)
        positive_mask, box_index = matches >= 0, F.relu(matches)

        background_loss = -F.flatten(F.slice_axis(F.stop_gradient(log_probs), axis=2, begin=0, end=1))
        negative_mask = self.mine(background_loss, (1 - positive_mask) * keep_mask, positive_mask)
        class_targets = F.where(positive_mask, take_rows(F, labels, box_index) + 1, negative_mask - 1)

        box_targets = mask_rows(F, self.encode(take_rows(F, boxes, box_index), anchors), positive_mask)
        return F.stop_gradient(class_targets), F.stop_gradient(box_targets)


class ArmTargets(OdmTargets):
    """The same assignment with one class, on the fixed anchors and without the filter."""

    def hybrid_forward(  # type: ignore[override]
        self, F: OperatorModule, anchors: Tensor, log_probs: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Takes anchors (1, A, 4) and the ARM's log-softmax (B, A, 2)."""
        anchors = F.broadcast_like(anchors, boxes, lhs_axes=(0,), rhs_axes=(0,))
        return super().hybrid_forward(F, anchors, log_probs, boxes, F.minimum(labels, 0), keep_mask=1)
