"""NMS for CPUs. `box_nms` synchronizes its threads once per candidate, which dominates its time."""

import numpy as np

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.rewriter import replace_nodes
from refinedet_gluon.runtime.framework import Symbol, mx
from refinedet_gluon.symbols.indexing import split_columns
from refinedet_gluon.symbols.nms import CLASSES_KEY


def replace_box_nms(graph: Graph) -> Graph:
    """Replaces each annotated `box_nms` with the serial loop inside `MultiBoxDetection`."""
    return replace_nodes(graph, lambda node: CLASSES_KEY in node.get("attrs", {}), _build_serial_nms)


def _build_serial_nms(attributes: dict[str, str], rows: Symbol) -> Symbol:
    """Returns rows (B, M, 6) of class id, score and box, sorted by score. Suppressed rows are -1."""
    F = mx.sym
    class_ids, scores, top_left, bottom_right = split_columns(F, rows, 1, 1, 2, 2)
    class_ids, scores = (F.reshape(column, shape=(0, 1, -1)) for column in (class_ids, scores))
    # The operator expects every class's score, background first, and boxes as offsets from shared anchors.
    classes = F.reshape(F.arange(-1, int(attributes[CLASSES_KEY])), shape=(1, -1, 1))
    corners = (F.full((1, int(attributes["topk"]), 2), corner) for corner in (-0.5, 0.5))
    detections = F.contrib.MultiBoxDetection(
        F.broadcast_mul(F.broadcast_equal(class_ids, classes), scores),
        F.flatten(F.concat(F.broadcast_add(top_left, bottom_right), F.log(bottom_right - top_left), dim=2)),
        F.concat(*corners, dim=2),
        variances=(0.5, 0.5, 1, 1),
        clip=False,
        threshold=_increment_threshold(attributes["valid_thresh"]),
        nms_threshold=_increment_threshold(attributes["overlap_thresh"]),
    )
    keep_mask = F.broadcast_like(F.slice_axis(detections, axis=2, begin=0, end=1) >= 0, detections)
    return F.where(keep_mask, detections, F.zeros_like(detections) - 1)


def _increment_threshold(threshold: str) -> float:
    """Returns the next float32: `MultiBoxDetection` compares with >= where `box_nms` uses >."""
    return max(float(np.nextafter(np.float32(threshold), np.float32(2))), 1e-30)
