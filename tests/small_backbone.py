"""A `--plugin` with few weights, for tests of a run's life cycle. Writing ResNet-18's checkpoints would dominate their time."""

from refinedet_gluon import register_backbone
from refinedet_gluon.runtime.framework import HybridBlock, nn


class SmallBackbone(HybridBlock):
    def __init__(self):
        super().__init__()
        self.stages = nn.HybridSequential()
        for channels in (16, 32, 48, 48, 48, 48):
            stage = nn.HybridSequential()
            for stride in (2, 1):
                stage.add(
                    nn.Conv2D(channels, 3, stride, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu")
                )
            self.stages.add(stage)

    def hybrid_forward(self, F, x):
        return [x := stage(x) for stage in self.stages][2:]


register_backbone("small", SmallBackbone, tcb_channels=48)
