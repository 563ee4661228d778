"""The task-aligned objective, plus imitation of a teacher's predictions and feature maps."""

from collections.abc import Sequence

from refinedet_gluon.models.aligned_loss import AlignedLoss
from refinedet_gluon.models.losses import LossTerm
from refinedet_gluon.runtime.framework import OperatorModule, Tensor

DISTILLATION_TERMS = ("teacher_box", "teacher_class", "teacher_features")
FEATURE_WEIGHT = 4.0  # per pyramid level
_NUM_RAW_OUTPUTS = 4
_MIN_VARIANCE = 1e-6


class DistillationLoss(AlignedLoss):
    """Takes the student's raw outputs and feature maps, the teacher's likewise, then boxes and labels.

    Corresponding feature maps have the same shape (B, C, H, W). Adds `DISTILLATION_TERMS` to the outputs.
    """

    def _compute_terms(
        self, F: OperatorModule, outputs: Sequence[Tensor], anchors: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[list[LossTerm], Tensor]:
        student = outputs[: len(outputs) // 2]
        teacher = [F.stop_gradient(output) for output in outputs[len(student) :]]
        terms, filtered_mask = super()._compute_terms(F, student[:_NUM_RAW_OUTPUTS], anchors, boxes, labels)

        target_boxes, target_log_probs = self._decode_predictions(F, teacher[:_NUM_RAW_OUTPUTS], anchors)
        predictions = self._decode_predictions(F, student[:_NUM_RAW_OUTPUTS], anchors)
        terms += self._compute_stage_terms(F, *predictions, target_boxes, F.exp(target_log_probs))

        feature_pairs = zip(student[_NUM_RAW_OUTPUTS:], teacher[_NUM_RAW_OUTPUTS:], strict=True)
        errors = F.concat(*(_compute_feature_error(F, *pair) for pair in feature_pairs), dim=1)
        image_count = F.sum(F.mean(F.ones_like(errors), axis=1))
        return [*terms, (F.sum(errors) * FEATURE_WEIGHT, image_count)], filtered_mask


def _compute_feature_error(F: OperatorModule, features: Tensor, targets: Tensor) -> Tensor:
    """Returns each image's mean squared error (B, 1). Target channels are standardized over the batch."""
    centred = F.broadcast_sub(targets, F.mean(targets, axis=(0, 2, 3), keepdims=True))
    std = F.sqrt(F.mean(centred * centred, axis=(0, 2, 3), keepdims=True) + _MIN_VARIANCE)
    error = features - F.broadcast_div(centred, std)
    return F.reshape(F.mean(error * error, axis=(1, 2, 3)), shape=(-1, 1))
