"""Small layers that several parts of the network use."""

from collections.abc import Iterable

import numpy as np

from refinedet_gluon.runtime.framework import (
    HybridBlock,
    OperatorModule,
    Tensor,
    disable_numpy_semantics,
    mx,
    nn,
)


class NdBlock(HybridBlock):
    """A block of `mx.nd` operators that users can also initialize and call after `mx.npx.set_np()`."""

    initialize = disable_numpy_semantics()(HybridBlock.initialize)
    __call__ = disable_numpy_semantics()(HybridBlock.__call__)


def make_conv(
    channels: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1, relu: bool = True
) -> HybridBlock:
    """Returns a convolution with a bias, padded so that only `stride` changes the output size."""
    padding = dilation * (kernel // 2)
    return nn.Conv2D(channels, kernel, stride, padding, dilation, activation="relu" if relu else None)


def make_block_list(blocks: Iterable[HybridBlock]) -> HybridBlock:
    """Returns a container that registers `blocks` under the names 0, 1, 2..."""
    container = nn.HybridSequential()
    container.add(*blocks)
    return container


class Standardize(HybridBlock):
    """Subtracts a mean from each channel and divides by a standard deviation."""

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.mean = self.params.get_constant("mean", np.reshape(mean, (1, 3, 1, 1)).astype(np.float32))
        self.std = self.params.get_constant("std", np.reshape(std, (1, 3, 1, 1)).astype(np.float32))

    def hybrid_forward(self, F: OperatorModule, images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return F.broadcast_div(F.broadcast_sub(images, mean), std)


class ScaledL2Norm(HybridBlock):
    """L2-normalizes each pixel across channels, then applies a learned scale per channel."""

    def __init__(self, channels: int, initial_scale: float) -> None:
        super().__init__()
        self._channels = channels
        self.scale = self.params.get("scale", shape=(channels,), init=mx.init.Constant(initial_scale))

    def hybrid_forward(self, F: OperatorModule, features: Tensor, scale: Tensor) -> Tensor:
        normalized = F.L2Normalization(features, mode="channel", eps=1e-10)
        # As a depthwise convolution, the product has a much faster backward pass.
        weight, channels = F.reshape(scale, shape=(-1, 1, 1, 1)), self._channels
        pointwise = {"kernel": (1, 1), "stride": (1, 1), "pad": (0, 0), "dilate": (1, 1)}
        return F.Convolution(
            normalized, weight, no_bias=True, num_filter=channels, num_group=channels, **pointwise
        )
