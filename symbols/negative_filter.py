"""The filter that drops anchors which the ARM confidently classifies as background."""

import math

from refinedet_gluon.config.postprocess import DEFAULT_OBJECTNESS_THRESHOLD
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import split_columns

_MAX_THRESHOLD = 1 - 2**-24  # the largest float32 below 1
_MIN_MARGIN = -1e30


class NegativeFilter(HybridBlock):
    """Keeps anchors whose object probability reaches `objectness_floor`."""

    def __init__(self, *, objectness_floor: float = DEFAULT_OBJECTNESS_THRESHOLD) -> None:
        super().__init__()
        # A two-class softmax reaches the threshold when the logits differ by its log odds.
        threshold = min(objectness_floor, _MAX_THRESHOLD)
        self._margin = math.log(threshold / (1 - threshold)) if threshold else _MIN_MARGIN

    def hybrid_forward(self, F: OperatorModule, arm_conf: Tensor) -> Tensor:
        """Logits (B, A, 2), background first, give (B, A): 1 for anchors that are kept, else 0."""
        background, foreground = split_columns(F, F.stop_gradient(arm_conf), 1, 1)
        return F.flatten(foreground - background) >= self._margin
