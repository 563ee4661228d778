"""The first of RefineDet's two regression steps."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.box_coding import DecodeBoxes


class RefineAnchors(HybridBlock):
    """Applies the ARM's offsets to the anchors. The result is a constant to the ODM: it has no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.decode = DecodeBoxes()

    def hybrid_forward(self, F: OperatorModule, arm_loc: Tensor, anchors: Tensor) -> Tensor:
        """Offsets (B, A, 4) and anchors (B or 1, A, 4) give each image's own anchors (B, A, 4)."""
        return self.decode(F.stop_gradient(arm_loc), anchors)
