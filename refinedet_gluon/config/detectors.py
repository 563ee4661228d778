"""Everything in which RefineDet and SSD differ, apart from the blocks in `models/detectors.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class AnchorLayout(NamedTuple):
    """The pyramid levels of one published variant, finest first, and their anchors."""

    # In input pixels, by data set. SSD has one more size than levels, for the last level's larger square.
    sizes: dict[str, tuple[float, ...]]
    aspect_ratios: tuple[tuple[int, ...], ...]  # for each level
    # The cells that each side loses at the last levels, whose convolutions have stride 1 in place of 2.
    cell_reductions: tuple[int, ...] = ()
    reference_side: int | None = None  # if set, `sizes` are for this input side and scale with the input
    min_side: int = 0  # the default layout is the last one whose `min_side` the input reaches


class DetectorConfig(NamedTuple):
    stages: tuple[str, ...]  # the prefixes of the loss terms
    classifier: str  # the prefix of the last classifier's weight names
    default_side: int
    min_side: int
    required_network: str | None  # None if any backbone fits
    anchor_layouts: dict[int, AnchorLayout]  # by the number of anchor sizes

    @property
    def has_arm(self) -> bool:
        """Whether there is an anchor refinement module, and so a second step and TCBs."""
        return "arm" in self.stages

    def compute_anchor_sizes(
        self, size_hw: tuple[int, int], dataset: str = "voc", scale_range: Sequence[float] = ()
    ) -> tuple[float, ...]:
        """Returns the authors' sizes for `dataset`, in input pixels.

        A `scale_range` selects the SSD paper's formula instead: equal steps from `s_min` to `s_max`, as
        fractions of the input's shorter side.
        """
        side = min(size_hw)
        layout = [layout for layout in self.anchor_layouts.values() if side >= layout.min_side][-1]
        sizes = layout.sizes[dataset]
        if scale_range:
            (s_min, s_max), step_count = scale_range, len(layout.aspect_ratios) - 1
            return tuple(side * (s_min + (s_max - s_min) * level / step_count) for level in range(len(sizes)))
        return tuple(size * side / (layout.reference_side or side) for size in sizes)


DETECTORS = {
    "refinedet": DetectorConfig(
        stages=("arm", "odm"),
        classifier="odm.conf",
        default_side=320,
        min_side=64,
        required_network=None,
        anchor_layouts={
            4: AnchorLayout(
                sizes={"voc": (32, 64, 128, 256), "coco": (32, 64, 128, 256)},
                aspect_ratios=((2,), (2,), (2,), (2,)),
            )
        },
    ),
    "ssd": DetectorConfig(
        stages=("ssd",),
        classifier="heads.conf",
        default_side=300,
        min_side=257,  # below this, the last feature map has no cells
        required_network="vgg16",
        # The sizes are truncated to integers, as in Caffe.
        anchor_layouts={
            7: AnchorLayout(
                sizes={"voc": (30, 60, 111, 162, 213, 264, 315), "coco": (21, 45, 99, 153, 207, 261, 315)},
                aspect_ratios=((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
                cell_reductions=(2, 2),
                reference_side=300,
            ),
            8: AnchorLayout(
                sizes={
                    "voc": (35, 76, 153, 230, 307, 384, 460, 537),
                    "coco": (20, 51, 133, 215, 296, 378, 460, 542),
                },
                aspect_ratios=((2,), (2, 3), (2, 3), (2, 3), (2, 3), (2,), (2,)),
                cell_reductions=(1,),
                reference_side=512,
                min_side=448,
            ),
        },
    ),
}
