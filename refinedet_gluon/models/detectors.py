"""The networks alone, the same in training and inference. `DetectionLoss` or `Postprocess` follows them.

Each takes float RGB in 0..255, (B, 3, H, W), and returns raw offsets and logits for each of its stages.
"""

import numpy as np

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid, build_anchor_levels
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.models.backbones.registry import find_backbone
from refinedet_gluon.models.backbones.vgg import SsdVgg16
from refinedet_gluon.models.heads import Heads
from refinedet_gluon.models.layers import NdBlock, Standardize, make_block_list
from refinedet_gluon.models.tcb import TransferConnection
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor


class _Network(NdBlock):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.standardize = Standardize(spec.mean, spec.std)

    @property
    def anchors(self) -> np.ndarray:
        """Corners (A, 4) in input pixels, for images of the size in `spec`."""
        return build_anchor_grid(self.spec)

    def list_base_weights(self) -> set[str]:
        """Returns the backbone's weight names, except those in the `added_layers` that it declares.

        A pretrained file must hold these, and they train at the backbone's learning rate.
        """
        names = set(self.backbone._collect_params_with_prefix("backbone"))
        added_names = set()
        for layer in getattr(self.backbone, "added_layers", ()):
            if not (matches := {name for name in names if f"{name}.".startswith(f"backbone.{layer}.")}):
                raise InputError(
                    f"backbone {self.spec.network}: added_layers lists {layer!r}, which has no weights; "
                    "expected a tuple of attribute names"
                )
            added_names |= matches
        return names - added_names


class RefineDet(_Network):
    """Zhang et al., "Single-Shot Refinement Neural Network for Object Detection", CVPR 2018.

    The anchor refinement module (ARM) separates objects from background and adjusts the anchors. The object
    detection module (ODM) then classifies the adjusted anchors and adjusts them again.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        backbone, levels = find_backbone(spec.network), build_anchor_levels(spec)
        self.backbone = backbone.build(spec.fc6_dilation) if spec.fc6_dilation else backbone.build()
        self.arm = Heads(levels, num_classes=1)
        self.tcb = make_block_list(
            TransferConnection(channels=backbone.tcb_channels, is_deepest=level is levels[-1])
            for level in levels
            if spec.tcb
        )
        self.odm = Heads(levels, num_classes=len(spec.classes))

    def hybrid_forward(self, F: OperatorModule, images: Tensor) -> tuple[Tensor, ...]:
        """Returns the ARM's offsets (B, A, 4) and logits (B, A, 2), then the ODM's, with K + 1 logits."""
        sources = self.backbone(self.standardize(images))
        pyramid = list(sources)
        for level in reversed(range(len(self.tcb))):
            pyramid[level] = self.tcb[level](*pyramid[level : level + 2])
        return (*self.arm(*sources), *self.odm(*pyramid))


class Ssd(_Network):
    """Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016: one stage, directly on the backbone."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        levels = build_anchor_levels(spec)
        self.backbone = SsdVgg16(len(levels))
        self.heads = Heads(levels, num_classes=len(spec.classes))

    def hybrid_forward(self, F: OperatorModule, images: Tensor) -> tuple[Tensor, ...]:
        """Returns `loc` (B, A, 4) and `conf` (B, A, K + 1)."""
        return self.heads(*self.backbone(self.standardize(images)))


NETWORK_CLASSES = {"refinedet": RefineDet, "ssd": Ssd}


def build_network(spec: ModelSpec) -> HybridBlock:
    """Returns the network, uninitialized."""
    return NETWORK_CLASSES[spec.detector](spec)
