"""From raw outputs to detections, inside the graph: the paper's "Inference" paragraph."""

from collections.abc import Sequence

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.models.layers import NdBlock
from refinedet_gluon.runtime.framework import OperatorModule, Tensor, disable_numpy_semantics
from refinedet_gluon.symbols.box_coding import DecodeBoxes
from refinedet_gluon.symbols.box_voting import VoteBoxes
from refinedet_gluon.symbols.indexing import make_row_gatherer, split_columns
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.nms import apply_nms
from refinedet_gluon.symbols.top_k import select_top_pairs, select_top_pairs_per_class

DETECTION_NAMES = ("class_ids", "scores", "boxes")


class Postprocess(NdBlock):
    """Filters the anchors, selects the top k candidates, decodes them, applies NMS, votes and clips."""

    @disable_numpy_semantics()
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        anchors = build_anchor_grid(spec)
        self._config, self._two_step = spec.postprocess, spec.two_step
        self._num_anchors, self._num_classes = len(anchors), len(spec.classes)
        self.anchors = self.params.get_constant("anchors", anchors)
        self.limits = self.params.get_constant("limits", [[spec.size_hw[::-1] * 2] * self._config.keep])
        self.filter = NegativeFilter(objectness_floor=self._config.objectness_floor)
        self.decode = DecodeBoxes()
        self.vote = VoteBoxes(min_iou=self._config.vote, min_score=self._config.score_floor)

    def hybrid_forward(
        self, F: OperatorModule, *outputs: Tensor, anchors: Tensor, limits: Tensor
    ) -> tuple[Tensor, ...]:
        """Maps raw outputs to class ids (B, N, 1), scores (B, N, 1) and boxes (B, N, 4) in input pixels.

        Rows are sorted by score and padded with -1. N is `spec.postprocess.keep`.
        """
        config, shape = self._config, (self._num_anchors, self._num_classes)
        # 1. Filter
        probabilities, keep_mask = self._score_anchors(F, outputs)
        # 2. Top k
        select = select_top_pairs_per_class if config.per_class else select_top_pairs
        # Candidates below the caller's threshold still vote, so a backend must not drop them.
        min_score = None if config.vote else config.score_floor
        anchor_ids, class_ids, scores, count = select(
            F, probabilities, keep_mask, shape=shape, k=config.candidates, min_score=min_score
        )
        # 3. Decode
        gather = make_row_gatherer(F, anchor_ids, self._num_anchors)
        boxes = self._decode_boxes([gather(loc) for loc in outputs[::2]], F.take(anchors, anchor_ids))
        # 4. NMS
        rows = F.concat(F.expand_dims(class_ids, axis=2), F.expand_dims(scores, axis=2), boxes, dim=2)
        class_ids, scores, boxes = split_columns(
            F, apply_nms(F, rows, count, self._num_classes, config), 1, 1, 4
        )
        if config.vote:
            boxes = self.vote(class_ids, boxes, rows)
        # 5. Clip. That makes the padding 0, so its class id of -1 is added back.
        boxes = F.broadcast_minimum(F.relu(boxes), limits)
        return class_ids, scores, F.broadcast_add(boxes, F.minimum(class_ids, 0))

    def _score_anchors(self, F: OperatorModule, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the class probabilities (B, A, K) and the mask (B, A) of anchors that the ARM keeps."""
        *arm, loc, conf = outputs
        probabilities = F.slice_axis(F.softmax(conf, axis=2), axis=2, begin=1, end=self._num_classes + 1)
        keep_mask = (
            self.filter(arm[1]) if arm else F.ones_like(F.flatten(F.slice_axis(loc, axis=2, begin=0, end=1)))
        )
        # The reshape fails for an input with another anchor count, which would get the wrong anchors.
        return probabilities, F.reshape(keep_mask, shape=(0, self._num_anchors))

    def _decode_boxes(self, offsets: Sequence[Tensor], anchors: Tensor) -> Tensor:
        """Returns boxes (B, M, 4): `anchors` refined by the ARM's offsets (B, M, 4), then by the ODM's."""
        first, *others = offsets if self._two_step else offsets[-1:]
        return self.decode(first, anchors, *others)
