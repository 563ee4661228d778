"""The transfer connection block, which merges deeper feature maps into finer ones."""

from refinedet_gluon.models.layers import make_conv
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor, nn


class TransferConnection(HybridBlock):
    """Turns one ARM source map into the ODM's, adding the next deeper ODM map unless it is the deepest."""

    def __init__(self, *, channels: int, is_deepest: bool) -> None:
        super().__init__()
        self.lateral1 = make_conv(channels)
        self.lateral2 = make_conv(channels, relu=False)
        if not is_deepest:
            self.up = nn.Conv2DTranspose(channels, kernel_size=2, strides=2)
        self.out = make_conv(channels)

    def hybrid_forward(self, F: OperatorModule, source: Tensor, deeper: Tensor | None = None) -> Tensor:
        """A source (B, C, H, W) and a deeper map of half its size give (B, channels, H, W)."""
        merged = self.lateral2(self.lateral1(source))
        if deeper is not None:
            # Downsampling rounds up, so the upsampled map exceeds an odd side by one.
            merged = merged + F.slice_like(self.up(deeper), merged, axes=(2, 3))
        return self.out(F.Activation(merged, act_type="relu"))
