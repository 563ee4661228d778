"""Caffe networks with random weights, under the authors' layer names, and their recorded outputs.

The oracle is OpenCV 4's Caffe reader, which OpenCV 5 lacks. After changing a network, record its outputs again
by running this file in an environment that has `opencv-python<5`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

OUTPUTS_FILE = Path(__file__).with_name("caffe_outputs.npz")
SAMPLES_PER_HEAD = 512
VGG_STAGES = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + encode_varint(value // 128)


def encode_field(number, content):
    return encode_varint(number * 8 + 2) + encode_varint(len(content)) + content


class CaffeNet:
    """Builds a prototxt and a random caffemodel together, under the authors' layer names."""

    def __init__(self, side):
        self.text = f'input: "data" input_shape {{ dim: 1 dim: 3 dim: {side} dim: {side} }}\n'
        self.binary, self.channels, self.heads = [], {"data": 3}, []
        # Unlike `Generator`, `RandomState` guarantees the same stream in every NumPy release.
        self._rng = np.random.RandomState(0)
        self.rgb = self._rng.randint(0, 256, (side, side, 3)).astype(np.uint8)

    def add_layer(self, name, kind, bottoms, options="", blobs=(), channels=None):
        self.text += f'layer {{ name: "{name}" type: "{kind}" top: "{name}" {options} '
        self.text += " ".join(f'bottom: "{bottom}"' for bottom in bottoms) + " }\n"
        packed = (
            encode_field(7, encode_field(1, b"".join(map(encode_varint, b.shape))))
            + encode_field(5, b.astype("<f4").tobytes())
            for b in blobs
        )
        self.binary.append(
            encode_field(
                100,
                encode_field(1, name.encode())
                + encode_field(2, kind.encode())
                + b"".join(encode_field(7, b) for b in packed),
            )
        )
        self.channels[name] = channels or self.channels[bottoms[0]]
        return name

    def add_conv(
        self, name, bottom, width, kernel=3, pad=1, stride=1, dilation=1, relu=True, kind="Convolution"
    ):
        shape = (width, self.channels[bottom], kernel, kernel)
        weight = self._rng.uniform(-1, 1, shape) * np.sqrt(6 / np.prod(shape[1:]))
        options = f"convolution_param {{ num_output: {width} kernel_size: {kernel} pad: {pad} stride: {stride} dilation: {dilation} }}"
        self.add_layer(name, kind, [bottom], options, [weight, self._rng.normal(0, 0.3, width)], width)
        return self.add_layer(f"{name}_relu", "ReLU", [name]) if relu else name

    def add_vgg_base(self, pool5, dilation):
        x, stage_outputs = "data", []
        for stage, (width, depth) in enumerate(VGG_STAGES, start=1):
            for number in range(1, depth + 1):
                x = self.add_conv(f"conv{stage}_{number}", x, width)
            stage_outputs.append(x)
            window = pool5 if stage == 5 else "kernel_size: 2 stride: 2"
            x = self.add_layer(f"pool{stage}", "Pooling", [x], f"pooling_param {{ pool: MAX {window} }}")
        return *stage_outputs[3:], self.add_conv(
            "fc7", self.add_conv("fc6", x, 1024, pad=dilation, dilation=dilation), 1024, 1, 0
        )

    def add_l2_norm(self, name, bottom):
        options = "norm_param { across_spatial: false channel_shared: false }"
        return self.add_layer(name, "Normalize", [bottom], options, [self._rng.uniform(5, 15, 512)])

    def add_heads(self, sources, anchors, logits):
        for kind, values in (("loc", 4), ("conf", logits)):
            names = [f"{source.removesuffix('_relu')}_mbox_{kind}" for source in sources]
            self.heads.append(
                [
                    self.add_conv(*arguments, count * values, relu=False)
                    for *arguments, count in zip(names, sources, anchors, strict=True)
                ]
            )

    def write_model(self, path):
        Path(path).write_bytes(b"".join(self.binary))
        return path


def build_refinedet():
    net = CaffeNet(128)
    conv4_3, conv5_3, fc7 = net.add_vgg_base("kernel_size: 2 stride: 2", 3)
    conv6_2 = net.add_conv("conv6_2", net.add_conv("conv6_1", fc7, 256, 1, 0), 512, stride=2)
    sources, pyramid = (
        [net.add_l2_norm("conv4_3_norm", conv4_3), net.add_l2_norm("conv5_3_norm", conv5_3), fc7, conv6_2],
        [],
    )
    for level in (6, 5, 4, 3):
        x = net.add_conv(
            f"TL{level}_2", net.add_conv(f"TL{level}_1", sources[level - 3], 256), 256, relu=level == 6
        )
        if pyramid:
            up = net.add_conv(f"P{level + 1}-up", pyramid[0], 256, 2, 0, 2, relu=False, kind="Deconvolution")
            x = net.add_layer(f"Elt{level}_relu", "ReLU", [net.add_layer(f"Elt{level}", "Eltwise", [x, up])])
        pyramid.insert(0, net.add_conv(f"P{level}", x, 256))
    net.add_heads(sources, [3] * 4, 2)
    net.add_heads(pyramid, [3] * 4, 21)
    return net


def build_ssd():
    net = CaffeNet(300)
    conv4_3, _, fc7 = net.add_vgg_base("kernel_size: 3 stride: 1 pad: 1", 6)
    sources = [net.add_l2_norm("conv4_3_norm", conv4_3), fc7]
    for stage, width, pad, stride in ((6, 512, 1, 2), (7, 256, 1, 2), (8, 256, 0, 1), (9, 256, 0, 1)):
        sources.append(
            net.add_conv(
                f"conv{stage}_2",
                net.add_conv(f"conv{stage}_1", sources[-1], width // 2, 1, 0),
                width,
                3,
                pad,
                stride,
            )
        )
    net.add_heads(sources, [4, 6, 6, 6, 4, 4], 3)
    return net


def build_reduced_vgg():
    net = CaffeNet(64)
    net.heads = [[net.add_vgg_base("kernel_size: 2 stride: 2", 3)[2]]]
    return net


def sample_outputs(net):
    """Runs `net` in OpenCV. Yields the size of each output, and the indices and values of samples of every head."""
    with TemporaryDirectory() as directory:
        Path(directory, "deploy.prototxt").write_text(net.text)
        oracle = cv2.dnn.readNetFromCaffe(
            f"{directory}/deploy.prototxt", net.write_model(f"{directory}/model")
        )
    oracle.setInput((net.rgb[..., ::-1] - np.float32([104, 117, 123])).transpose(2, 0, 1)[None])
    maps, rng = (
        iter(oracle.forward([name for names in net.heads for name in names])),
        np.random.default_rng(0),
    )
    for names in net.heads:
        heads = [next(maps).transpose(0, 2, 3, 1).ravel() for _ in names]
        is_sampled = np.concatenate([rng.permutation(head.size) < SAMPLES_PER_HEAD for head in heads])
        yield is_sampled.size, np.flatnonzero(is_sampled).astype(np.int32), np.concatenate(heads)[is_sampled]


def record_outputs():
    nets = {"refinedet": build_refinedet(), "ssd": build_ssd(), "reduced_vgg": build_reduced_vgg()}
    arrays = {
        f"{name}_{index}_{key}": array
        for name, net in nets.items()
        for index, output in enumerate(sample_outputs(net))
        for key, array in zip(("size", "indices", "values"), output, strict=True)
    }
    np.savez_compressed(OUTPUTS_FILE, **arrays)


if __name__ == "__main__":
    record_outputs()
