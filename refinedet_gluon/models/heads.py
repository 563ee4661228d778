"""The prediction layers of one stage."""

from collections.abc import Sequence

from refinedet_gluon.boxes.anchor_grid import AnchorLevel
from refinedet_gluon.models.layers import make_block_list, make_conv
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor


class Heads(HybridBlock):
    """Box offsets and class logits for every anchor. Logit 0 is background."""

    def __init__(self, levels: Sequence[AnchorLevel], *, num_classes: int) -> None:
        super().__init__()
        self._logit_count = num_classes + 1
        self.loc = make_block_list(make_conv(len(level.shapes_wh) * 4, relu=False) for level in levels)
        self.conf = make_block_list(
            make_conv(len(level.shapes_wh) * self._logit_count, relu=False) for level in levels
        )

    def hybrid_forward(self, F: OperatorModule, *feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        """Feature maps (B, C, H, W), finest first, give offsets (B, A, 4) and logits (B, A, K + 1)."""
        return (
            _predict_per_anchor(F, self.loc, feature_maps, 4),
            _predict_per_anchor(F, self.conf, feature_maps, self._logit_count),
        )


def _predict_per_anchor(
    F: OperatorModule, layers: HybridBlock, feature_maps: Sequence[Tensor], width: int
) -> Tensor:
    """Returns (B, A, width), ordered like the anchor grid: by level, row, column and shape."""
    levels = [F.transpose(layer(x), axes=(0, 2, 3, 1)) for layer, x in zip(layers, feature_maps, strict=True)]
    return F.concat(*(F.reshape(level, shape=(0, -1, width)) for level in levels), dim=1)
