"""GluonCV's ResNets and MobileNetV2, each with an added level at stride 64."""

import importlib
import sys
from types import ModuleType

from refinedet_gluon.models.layers import make_block_list, make_conv
from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor, nn
from refinedet_gluon.runtime.packages import find_package_directory

_PACKAGE_ALIAS = "_refinedet_gluoncv"


class _ExtendedBackbone(HybridBlock):
    added_layers = ("conv6_1", "conv6_2")

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv6_1 = make_conv(channels // 2, kernel=1)
        self.conv6_2 = make_conv(channels, stride=2)

    def _append_level(self, feature_maps: list[Tensor]) -> list[Tensor]:
        return [*feature_maps, self.conv6_2(self.conv6_1(feature_maps[-1]))]


class ResNet(_ExtendedBackbone):
    """Uses torchvision's layer names."""

    def __init__(self, depth: int) -> None:
        super().__init__(256 if depth == 18 else 512)
        classifier = getattr(_import_zoo_module("resnetv1b"), f"resnet{depth}_v1b")(pretrained=False)
        for name in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4"):
            setattr(self, name, getattr(classifier, name))

    def hybrid_forward(self, F: OperatorModule, images: Tensor) -> list[Tensor]:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        layer2 = self.layer2(self.layer1(stem))
        layer3 = self.layer3(layer2)
        return self._append_level([layer2, layer3, self.layer4(layer3)])


class MobileNetV2(_ExtendedBackbone):
    """With `relu6=False` it uses ReLU, which has a 16-bit kernel and commutes with INT8's channel scaling."""

    _SOURCE_INDICES = (8, 15, 19)  # the last block at strides 8, 16 and 32

    def __init__(self, *, relu6: bool = True) -> None:
        super().__init__(256)
        classifier = _import_zoo_module("mobilenet").mobilenet_v2_1_0(pretrained=False)
        self.features = make_block_list(
            classifier.features[index] for index in range(self._SOURCE_INDICES[-1] + 1)
        )
        if not relu6:
            self.features.apply(_replace_relu6)

    def hybrid_forward(self, F: OperatorModule, x: Tensor) -> list[Tensor]:
        outputs = [x := block(x) for block in self.features]
        return self._append_level([outputs[index] for index in self._SOURCE_INDICES])


def _replace_relu6(block: HybridBlock) -> None:
    for name, child in block._children.items():
        if isinstance(child, _import_zoo_module("mobilenet").ReLU6):
            block.register_child(nn.Activation("relu"), name)


def _import_zoo_module(name: str) -> ModuleType:
    """Imports one module of GluonCV's model zoo without executing the package's `__init__.py`.

    `import gluoncv` would take as long as a whole demo, raise beside PyTorch 2, and make Pillow accept
    truncated images throughout the process.
    """
    root = find_package_directory("gluoncv")
    for package, directory in ((_PACKAGE_ALIAS, root), (f"{_PACKAGE_ALIAS}.model_zoo", root / "model_zoo")):
        sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(directory)]
    return importlib.import_module(f"{_PACKAGE_ALIAS}.model_zoo.{name}")
