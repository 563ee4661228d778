"""The multibox loss: a box and a class term for each stage, from raw outputs and labels."""

from collections.abc import Sequence

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.models.layers import NdBlock
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor, disable_numpy_semantics
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.refine_anchors import RefineAnchors
from refinedet_gluon.symbols.targets import ArmTargets, OdmTargets

type LossTerm = tuple[Tensor, Tensor]  # sums over the batch, and the counts that divide them


class StageLoss(HybridBlock):
    """Smooth L1 on the positives, and cross-entropy on the positives and mined negatives."""

    def hybrid_forward(
        self, F: OperatorModule, loc: Tensor, log_probs: Tensor, class_targets: Tensor, box_targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the box and class losses summed over the batch (2,), and their positive counts (2,)."""
        positive_mask = class_targets > 0
        box_error = (loc - box_targets) * F.broadcast_like(F.expand_dims(positive_mask, axis=2), box_targets)
        box_loss = sum_batch(F, F.flatten(F.smooth_l1(box_error, scalar=1.0)))
        class_loss = -sum_batch(F, F.pick(log_probs, F.relu(class_targets), axis=2) * (class_targets >= 0))
        positive_count = sum_batch(F, positive_mask)
        return F.concat(box_loss, class_loss, dim=0), F.concat(positive_count, positive_count, dim=0)


class DetectionLoss(NdBlock):
    """Refines and filters the anchors, assigns each stage's targets and computes its losses.

    It returns sums and counts, so that devices can add their counts before anything is divided. On one
    device the loss is `(sums / maximum(positives, 1)).sum()`.

    `max_num_boxes`, if set, must equal G in every call; it makes matching faster.
    """

    @disable_numpy_semantics()
    def __init__(
        self, spec: ModelSpec, *, background_negatives: int = 0, max_num_boxes: int | None = None
    ) -> None:
        super().__init__()
        anchors = build_anchor_grid(spec)
        if max_num_boxes is not None and max_num_boxes**2 >= len(anchors):
            max_num_boxes = None
        self._two_step = spec.two_step
        self.anchors = self.params.get_constant("anchors", anchors[None])
        self.refine = RefineAnchors()
        self.filter = NegativeFilter(objectness_floor=spec.postprocess.objectness_floor)
        self.arm_targets = ArmTargets(max_num_boxes=max_num_boxes, background_negatives=background_negatives)
        self.odm_targets = OdmTargets(max_num_boxes=max_num_boxes, background_negatives=background_negatives)
        self.stage_loss = StageLoss()

    def hybrid_forward(self, F: OperatorModule, *inputs: Tensor, anchors: Tensor) -> tuple[Tensor, ...]:
        """Takes the network's outputs, then boxes (B, G, 4) in input pixels and labels (B, G) padded with -1.

        Returns the loss sums, in the order of `list_loss_terms`; the positive count that divides each; and
        the fraction of anchors that the filter dropped, summed over the images (1,).
        """
        terms, filtered_mask = self._compute_terms(F, inputs[:-2], anchors, *inputs[-2:])
        sums, positive_counts = (F.concat(*parts, dim=0) for parts in zip(*terms, strict=True))
        return sums, F.stop_gradient(positive_counts), F.stop_gradient(F.sum(F.mean(filtered_mask, axis=1)))

    def _compute_terms(
        self, F: OperatorModule, outputs: Sequence[Tensor], anchors: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[list[LossTerm], Tensor]:
        """Returns the terms in the order of `list_loss_terms`, and the mask (B, A) of filtered anchors."""
        *arm, loc, conf = outputs
        stage_losses = []
        # Without an ARM, the anchors are neither refined nor filtered.
        final_anchors = F.broadcast_like(anchors, boxes, lhs_axes=(0,), rhs_axes=(0,))
        keep_mask = F.ones_like(F.flatten(F.slice_axis(final_anchors, axis=2, begin=0, end=1)))
        if arm:
            arm_loc, arm_conf = arm
            log_probs = compute_log_softmax(F, arm_conf)
            stage_losses.append(
                self.stage_loss(arm_loc, log_probs, *self.arm_targets(anchors, log_probs, boxes, labels))
            )
            keep_mask = self.filter(arm_conf)
            if self._two_step:
                final_anchors = self.refine(arm_loc, anchors)
        log_probs = F.log_softmax(conf, axis=2)
        targets = self.odm_targets(final_anchors, log_probs, boxes, labels, keep_mask)
        return [*stage_losses, self.stage_loss(loc, log_probs, *targets)], 1 - keep_mask


def compute_log_softmax(F: OperatorModule, logits: Tensor) -> Tensor:
    """Returns the log-softmax of `logits` (B, A, C). The extra axis avoids oneDNN's kernel.

    That kernel is slow for short rows, and gives +1.4e-6 for a probability of 1. The gradient of a certain
    prediction then never vanishes, and AdamW follows it until the logits of unused levels diverge.
    """
    return F.reshape(F.log_softmax(F.expand_dims(logits, axis=3), axis=2), shape=(0, 0, -1))


def sum_batch(F: OperatorModule, values: Tensor) -> Tensor:
    """Reduces (B, N) to (1,). It sums each image first, because a full reduction uses only one thread."""
    return F.sum(F.sum(values, axis=1))


def list_loss_terms(spec: ModelSpec) -> tuple[str, ...]:
    return tuple(f"{stage}_{term}" for stage in spec.detector_config.stages for term in ("box", "class"))
