"""Non-maximum suppression within each class."""

from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.runtime.framework import OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import make_row_gatherer

# An attribute of `box_nms`: the number of classes. The output is sorted again later, so a backend may leave
# suppressed rows between the others.
CLASSES_KEY = "__classes__"


def apply_nms(
    F: OperatorModule, rows: Tensor, row_count: int, num_classes: int, config: PostprocessConfig
) -> Tensor:
    """Maps rows (B, row_count, 6) of class id, score and box to the best remaining rows (B, config.keep, 6).

    The result is sorted by score and padded with -1. With `config.per_class`, `rows` must be sorted by class,
    with equally many for each.
    """
    # NMS is quadratic in the group size, so classes go on the batch axis where possible.
    group_size = row_count // num_classes if config.per_class else row_count
    rows = F.contrib.box_nms(
        F.reshape(rows, shape=(-1, group_size, 6)),
        overlap_thresh=config.nms,
        valid_thresh=config.score_floor,
        topk=group_size,
        id_index=0,
        score_index=1,
        coord_start=2,
        **({} if config.per_class else {CLASSES_KEY: num_classes}),
    ).reshape(shape=(-1, row_count, 6))
    if row_count < config.keep:
        padding = F.zeros_like(F.slice_axis(rows, axis=1, begin=0, end=1)) - 1
        rows = F.concat(rows, F.tile(padding, reps=(1, config.keep - row_count, 1)), dim=1)
    indices = F.topk(F.flatten(F.slice_axis(rows, axis=2, begin=1, end=2)), axis=1, k=config.keep)
    return make_row_gatherer(F, indices, max(row_count, config.keep))(rows)
