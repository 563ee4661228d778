"""The positions and shapes of a model's anchors."""

import math
from typing import NamedTuple

import numpy as np

from refinedet_gluon.config.model_spec import ModelSpec


class AnchorLevel(NamedTuple):
    """One feature map's anchors."""

    cells_hw: tuple[int, ...]
    step_hw: tuple[float, ...]
    shapes_wh: np.ndarray  # (S, 2) in input pixels


def build_anchor_levels(spec: ModelSpec) -> list[AnchorLevel]:
    """Returns the levels, finest first. Shapes are the squares, then a wide and a tall one per ratio."""
    sizes = [size * spec.anchor_scale for size in spec.anchor_sizes]
    layout = spec.detector_config.anchor_layouts[len(sizes)]
    strided_level_count = len(layout.aspect_ratios) - len(layout.cell_reductions)
    levels: list[AnchorLevel] = []
    for index, (size, aspect_ratios) in enumerate(zip(sizes, layout.aspect_ratios, strict=False)):
        step_hw: tuple[float, ...] = (8 << index, 8 << index)
        cells_hw = tuple(math.ceil(side / step_hw[0]) for side in spec.size_hw)
        if index >= strided_level_count:
            reduction = layout.cell_reductions[index - strided_level_count]
            cells_hw = tuple(count - reduction for count in levels[-1].cells_hw)
            step_hw = tuple(side / max(count, 1) for side, count in zip(spec.size_hw, cells_hw, strict=True))
        shapes_wh = [(size, size)]
        if len(sizes) > len(layout.aspect_ratios):  # a second square, between this size and the next
            shapes_wh.append((side := math.sqrt(size * sizes[index + 1]), side))
        shapes_wh += [(size * r**0.5, size / r**0.5) for ratio in aspect_ratios for r in (ratio, 1 / ratio)]
        levels.append(AnchorLevel(cells_hw, step_hw, np.array(shapes_wh)))
    return levels


def build_anchor_grid(spec: ModelSpec) -> np.ndarray:
    """Returns unclipped corners (A, 4) in input pixels, ordered by level, row, column and shape."""
    grids = []
    for cells_hw, step_hw, shapes in build_anchor_levels(spec):
        ys, xs = ((np.arange(count) + 0.5) * step for count, step in zip(cells_hw, step_hw, strict=True))
        centres = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 1, 2)
        grids.append(np.concatenate([centres - shapes / 2, centres + shapes / 2], axis=-1).reshape(-1, 4))
    return np.concatenate(grids).astype(np.float32)
