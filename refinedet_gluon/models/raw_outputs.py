"""Post-processing without top-k and NMS, for runtimes such as TensorRT that have their own."""

from refinedet_gluon.models.postprocess import Postprocess
from refinedet_gluon.runtime.framework import OperatorModule, Tensor

RAW_NAMES = ("boxes", "scores")


class RawOutputs(Postprocess):
    def hybrid_forward(
        self, F: OperatorModule, *outputs: Tensor, anchors: Tensor, **_: Tensor
    ) -> tuple[Tensor, ...]:
        """Returns every anchor's unclipped box (B, A, 4) in input pixels and filtered scores (B, A, K)."""
        probabilities, keep_mask = self._score_anchors(F, outputs)
        boxes = self._decode_boxes(outputs[::2], F.expand_dims(anchors, axis=0))
        return boxes, F.broadcast_mul(probabilities, F.expand_dims(keep_mask, axis=2))
