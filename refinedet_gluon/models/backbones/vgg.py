"""VGG-16 as RefineDet and SSD use it, under the authors' layer names."""

from refinedet_gluon.models.layers import ScaledL2Norm, make_conv
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor, nn

# Each stage's channel count and convolution names.
STAGES = [
    (channels, [f"conv{stage}_{layer + 1}" for layer in range(depth)])
    for stage, (channels, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], start=1)
]
# SSD's levels after fc7, by its number of levels: the kernel, stride and padding of each.
_SSD_EXTRAS = {6: [(3, 2, 1)] * 2 + [(3, 1, 0)] * 2, 7: [(3, 2, 1)] * 4 + [(4, 1, 1)]}


class _VggBase(HybridBlock):
    def __init__(self, fc6_dilation: int) -> None:
        super().__init__()
        for channels, names in STAGES:
            for name in names:
                setattr(self, name, make_conv(channels))
        self.fc6 = make_conv(1024, dilation=fc6_dilation)
        self.fc7 = make_conv(1024, kernel=1)

    def _run_stages(self, F: OperatorModule, x: Tensor) -> list[Tensor]:
        """Returns conv4_3 and conv5_3 for standardized images (B, 3, H, W)."""
        outputs: list[Tensor] = []
        for _, names in STAGES:
            if outputs:
                x = _apply_max_pool(F, x)
            for name in names:
                x = getattr(self, name)(x)
            outputs.append(x)
        return outputs[3:]


class Vgg16(_VggBase):
    """Returns RefineDet's four feature maps."""

    added_layers = ("conv6_1", "conv6_2", "conv4_3_norm", "conv5_3_norm")

    def __init__(self, fc6_dilation: int = 3) -> None:
        super().__init__(fc6_dilation)
        self.conv6_1 = make_conv(256, kernel=1)
        self.conv6_2 = make_conv(512, stride=2)
        # These two maps have much larger values than the deeper ones.
        self.conv4_3_norm = ScaledL2Norm(512, initial_scale=10)
        self.conv5_3_norm = ScaledL2Norm(512, initial_scale=8)

    def hybrid_forward(self, F: OperatorModule, images: Tensor) -> list[Tensor]:
        conv4_3, conv5_3 = self._run_stages(F, images)
        fc7 = self.fc7(self.fc6(_apply_max_pool(F, conv5_3)))
        return [self.conv4_3_norm(conv4_3), self.conv5_3_norm(conv5_3), fc7, self.conv6_2(self.conv6_1(fc7))]


class SsdVgg16(_VggBase):
    """Returns SSD300's six feature maps, or SSD512's seven."""

    def __init__(self, level_count: int) -> None:
        super().__init__(fc6_dilation=6)
        self.conv4_3_norm = ScaledL2Norm(512, initial_scale=20)
        self._extras = [f"conv{stage}" for stage in range(6, 4 + level_count)]
        self.added_layers = ("conv4_3_norm", *(f"{name}_{i}" for name in self._extras for i in (1, 2)))
        for name, geometry in zip(self._extras, _SSD_EXTRAS[level_count], strict=True):
            channels = 512 if name == "conv6" else 256
            setattr(self, f"{name}_1", make_conv(channels // 2, kernel=1))
            setattr(self, f"{name}_2", nn.Conv2D(channels, *geometry, activation="relu"))

    def hybrid_forward(self, F: OperatorModule, images: Tensor) -> list[Tensor]:
        conv4_3, conv5_3 = self._run_stages(F, images)
        pool5 = F.Pooling(conv5_3, pool_type="max", kernel=(3, 3), stride=(1, 1), pad=(1, 1))
        feature_maps = [self.conv4_3_norm(conv4_3), self.fc7(self.fc6(pool5))]
        for name in self._extras:
            feature_maps.append(getattr(self, f"{name}_2")(getattr(self, f"{name}_1")(feature_maps[-1])))
        return feature_maps


def _apply_max_pool(F: OperatorModule, x: Tensor) -> Tensor:
    """Halves each side, rounding up as Caffe does."""
    return F.Pooling(x, pool_type="max", kernel=(2, 2), stride=(2, 2), pooling_convention="full")
