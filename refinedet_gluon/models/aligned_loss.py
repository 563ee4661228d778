"""The task-aligned objective: scores that predict box quality, GIoU for the boxes, and no mining."""

from collections.abc import Sequence

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.models.losses import DetectionLoss, LossTerm, compute_log_softmax, sum_batch
from refinedet_gluon.runtime.framework import OperatorModule, Tensor
from refinedet_gluon.symbols.aligned_targets import AlignedTargets
from refinedet_gluon.symbols.box_coding import DecodeBoxes
from refinedet_gluon.symbols.overlap import GeneralizedIoU

ARM_WEIGHT = 0.5


class AlignedLoss(DetectionLoss):
    """Replaces the multibox terms of `DetectionLoss`, and keeps its inputs and outputs.

    The targets come from the last stage's predictions, and the ARM learns them without their classes. A
    positive counts as its quality, in the loss sums and in the positive counts.
    """

    def __init__(self, spec: ModelSpec, *, box_weight: float, class_weight: float = 1) -> None:
        super().__init__(spec)
        self._num_classes, self._box_weight = len(spec.classes), box_weight
        self._class_weight = class_weight
        self.decode = DecodeBoxes()
        self.assign = AlignedTargets()
        self.giou = GeneralizedIoU()

    def _compute_terms(
        self, F: OperatorModule, outputs: Sequence[Tensor], anchors: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[list[LossTerm], Tensor]:
        predicted_boxes, log_probs = self._decode_predictions(F, outputs, anchors)
        quality, target_labels, target_boxes = self.assign(anchors, predicted_boxes, log_probs, boxes, labels)
        object_target = F.expand_dims(quality, axis=2)
        class_ids = F.reshape(F.arange(0, self._num_classes), shape=(1, 1, -1))
        one_hot = F.broadcast_equal(F.expand_dims(target_labels, axis=2), class_ids)
        object_targets = F.broadcast_mul(one_hot, object_target)
        class_targets = F.concat(1 - object_target, object_targets, dim=2)
        terms = self._compute_stage_terms(F, predicted_boxes, log_probs, target_boxes, class_targets)
        if self._class_weight != 1:
            # The class term already includes the cross-entropy among the object classes once.
            conditional_log_probs = compute_log_softmax(F, F.slice_axis(log_probs, axis=2, begin=1, end=None))
            extra_loss = sum_batch(F, F.flatten(object_targets * conditional_log_probs)) * (
                1 - self._class_weight
            )
            terms[1] = (terms[1][0] + extra_loss, terms[1][1])
        if len(outputs) == 2:  # no ARM
            return terms, F.zeros_like(quality)
        arm_loc, arm_conf = outputs[:2]
        arm_terms = self._compute_stage_terms(
            F,
            self.decode(arm_loc, anchors),
            compute_log_softmax(F, arm_conf),
            target_boxes,
            F.concat(1 - object_target, object_target, dim=2),
        )
        return [(loss * ARM_WEIGHT, count) for loss, count in arm_terms] + terms, 1 - self.filter(arm_conf)

    def _decode_predictions(
        self, F: OperatorModule, outputs: Sequence[Tensor], anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Raw outputs give the last stage's boxes (B, A, 4) and log-probabilities (B, A, K + 1)."""
        *arm, loc, conf = outputs
        # Unlike in the paper, the gradient also reaches the ARM's offsets. The ODM cannot see their error, so
        # two separately trained steps would both correct it, and overshoot.
        first_loc, *later_locs = (arm[0], loc) if arm and self._two_step else (loc,)
        return self.decode(first_loc, anchors, *later_locs), compute_log_softmax(F, conf)

    def _compute_stage_terms(
        self, F: OperatorModule, boxes: Tensor, log_probs: Tensor, target_boxes: Tensor, class_targets: Tensor
    ) -> list[LossTerm]:
        """Returns the box and class terms. `class_targets` is a distribution per anchor, background first."""
        quality = 1 - F.flatten(F.slice_axis(class_targets, axis=2, begin=0, end=1))
        box_loss = sum_batch(F, quality * (1 - self.giou(boxes, target_boxes))) * self._box_weight
        class_loss = -sum_batch(F, F.flatten(class_targets * log_probs))
        positive_count = sum_batch(F, quality)
        return [(box_loss, positive_count), (class_loss, positive_count)]
