"""Batched IoU and GIoU. MXNet's own `box_iou` would compare every image with every other."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import split_columns

_MIN_AREA = 1e-6  # in square pixels


class PairwiseIoU(HybridBlock):
    def hybrid_forward(self, F: OperatorModule, boxes: Tensor, anchors: Tensor) -> Tensor:
        """Boxes (B, G, 4) and anchors (B, A, 4) give (B, G, A). An empty box overlaps nothing."""
        x1, y1, x2, y2 = F.split(boxes, axis=2, num_outputs=4)  # each (B, G, 1)
        left, top, right, bottom = F.split(F.transpose(anchors, axes=(0, 2, 1)), axis=1, num_outputs=4)
        width = F.broadcast_minimum(x2, right) - F.broadcast_maximum(x1, left)
        height = F.broadcast_minimum(y2, bottom) - F.broadcast_maximum(y1, top)
        # On a CPU, `Activation` is eight times as fast as `relu`.
        intersection = F.Activation(width, act_type="relu") * F.Activation(height, act_type="relu")
        # The minimum prevents 0 / 0 for an empty box and a zero-area anchor.
        box_area = F.maximum((x2 - x1) * (y2 - y1), 1e-12)
        return intersection / (F.broadcast_add(box_area, (right - left) * (bottom - top)) - intersection)


class GeneralizedIoU(HybridBlock):
    """Rezatofighi et al., CVPR 2019: IoU, minus the fraction of the enclosing box that neither box covers."""

    def hybrid_forward(self, F: OperatorModule, first: Tensor, second: Tensor) -> Tensor:
        """Corresponding boxes, both (B, A, 4), give (B, A) in -1..1."""
        (low1, high1), (low2, high2) = split_columns(F, first, 2, 2), split_columns(F, second, 2, 2)

        def compute_area(sides: Tensor) -> Tensor:
            width, height = split_columns(F, sides, 1, 1)
            return F.flatten(width * height)

        intersection = compute_area(
            F.relu(F.broadcast_minimum(high1, high2) - F.broadcast_maximum(low1, low2))
        )
        enclosure = compute_area(F.broadcast_maximum(high1, high2) - F.broadcast_minimum(low1, low2))
        union = compute_area(high1 - low1) + compute_area(high2 - low2) - intersection
        return intersection / (union + _MIN_AREA) + union / (enclosure + _MIN_AREA) - 1
