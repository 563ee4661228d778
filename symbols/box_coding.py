"""Encoding boxes as offsets from anchors, and decoding them. Boxes and anchors are corners in one unit."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import split_columns

CENTRE_VARIANCE = 0.1
SIZE_VARIANCE = 0.2
MAX_LOG_RATIO = 10.0  # larger than any real ratio; two consecutive decodings stay finite in float32
_MIN_SIZE = 1e-6


class EncodeBoxes(HybridBlock):
    """Computes the regression target from each anchor to its box."""

    def hybrid_forward(self, F: OperatorModule, boxes: Tensor, anchors: Tensor) -> Tensor:
        """Boxes (B, A, 4) and anchors (B or 1, A, 4) give offsets (B, A, 4): dx, dy, dw, dh."""
        centre, size = _to_centre_and_size(F, boxes)
        anchor_centre, anchor_size = _to_centre_and_size(F, anchors)
        anchor_size = F.maximum(anchor_size, _MIN_SIZE)
        shift = F.broadcast_div(F.broadcast_sub(centre, anchor_centre), anchor_size)
        log_scale = F.log(F.broadcast_div(F.maximum(size, _MIN_SIZE), anchor_size))
        return F.concat(shift / CENTRE_VARIANCE, log_scale / SIZE_VARIANCE, dim=2)


class DecodeBoxes(HybridBlock):
    """Applies offsets to anchors. MXNet's `box_decode` does not support per-image anchors."""

    def hybrid_forward(
        self, F: OperatorModule, offsets: Tensor, anchors: Tensor, *later_offsets: Tensor
    ) -> Tensor:
        """Offsets (B, A, 4) and anchors (B or 1, A, 4) give unclipped boxes (B, A, 4).

        Each of `later_offsets` is then applied to the previous result.
        """
        centre, size = _to_centre_and_size(F, anchors)
        for step_offsets in (offsets, *later_offsets):
            shift, log_scale = split_columns(F, step_offsets, 2, 2)
            centre = F.broadcast_add(F.broadcast_mul(shift * CENTRE_VARIANCE, size), centre)
            size = F.broadcast_mul(
                F.exp(F.clip(log_scale * SIZE_VARIANCE, -MAX_LOG_RATIO, MAX_LOG_RATIO)), size
            )
        half_size = size * 0.5
        return F.concat(centre - half_size, F.broadcast_add(centre, half_size), dim=2)


def _to_centre_and_size(F: OperatorModule, boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = split_columns(F, boxes, 2, 2)
    # `+` would dispatch to oneDNN, whose call overhead exceeds the cost of so small an addition.
    return F.broadcast_add(low, high) * 0.5, high - low
