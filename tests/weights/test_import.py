"""Imported weights give the same outputs as their original runtimes."""

import struct
import sys

import cv2
import numpy as np
import pytest
import yaml
from caffe_nets import OUTPUTS_FILE, VGG_STAGES, build_reduced_vgg, build_refinedet, build_ssd, encode_field
from support import PHOTO, TINY, make_scenes, write_file, write_rec

from refinedet_gluon import Detector, get_model, load_model
from refinedet_gluon.config.class_names import VOC_CLASSES
from refinedet_gluon.graph.graph import get_named_parameters
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.converters.caffe_file import read_caffemodel
from refinedet_gluon.weights.model_file import read_model


def read_photo(side):
    return cv2.resize(cv2.imread(str(PHOTO)), (side, side))[..., ::-1]


def compute_outputs(path, rgb):
    return [output.asnumpy() for output in load_model(path)(mx.nd.array(rgb.transpose(2, 0, 1)[None]))]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.reshape(actual.shape), atol=1e-4 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [300, 512])
def test_imported_ssd_matches_gluoncv(refinedet, monkeypatch, side):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", False)  # GluonCV turns it on
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        import gluoncv
    mx.random.seed(0)
    gluoncv_net = gluoncv.model_zoo.get_model(
        f"ssd_{side}_vgg16_atrous_voc", pretrained=False, pretrained_base=False
    )
    gluoncv_net.initialize()
    rgb = read_photo(side)
    data = mx.nd.array(((rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None])
    with mx.autograd.train_mode():
        conf = gluoncv_net(data)[0].asnumpy()
    for weight in gluoncv_net.class_predictors.collect_params(".*weight").values():
        weight.set_data(weight.data() * 4 / np.abs(conf).max())  # otherwise the top scores all tie at 1
    with mx.autograd.train_mode():
        conf, loc, anchors = (output.asnumpy() for output in gluoncv_net(data))
    gluoncv_net.save_parameters("gluoncv.params")

    refinedet("import", "gluoncv.params", "--out", "m.params").assert_success()
    for actual, expected in zip(compute_outputs("m.params", rgb), (loc, conf), strict=True):
        assert_close(actual, expected)
    centres, sides = np.split(anchors[0], 2, axis=1)
    np.testing.assert_allclose(
        load_model("m.params").anchors, np.hstack([centres - sides / 2, centres + sides / 2]), atol=1e-3
    )
    if side == 300:
        detections = Detector.load("m.params", precision="fp32", thresh=0)(rgb)
        class_ids, scores, boxes = (output.asnumpy()[0, :30] for output in gluoncv_net(data))
        assert list(detections.class_names[:30]) == [gluoncv_net.classes[int(k)] for k in class_ids[:, 0]]
        np.testing.assert_allclose(detections.scores[:30], scores[:, 0], atol=1e-4)
        np.testing.assert_allclose(detections.boxes[:30], boxes.clip(0, side), atol=0.1)


def assert_recorded_outputs(outputs, name):
    with np.load(OUTPUTS_FILE) as recorded:
        assert len(outputs) == sum(key.startswith(name) and key.endswith("size") for key in recorded)
        for index, actual in enumerate(outputs):
            size, indices, expected = (
                recorded[f"{name}_{index}_{key}"] for key in ("size", "indices", "values")
            )
            assert actual.size == size
            assert_close(actual.ravel()[indices], expected)


def test_imported_refinedet_matches_caffe(refinedet):
    net = build_refinedet()
    path = net.write_model("VOC0712_refinedet_vgg16_512x512_final.caffemodel")
    assert "refinedet_512_vgg16" in refinedet("import", path, "--out", "m.params").assert_success()
    assert read_model("m.params").spec.classes == VOC_CLASSES
    assert_recorded_outputs(compute_outputs("m.params", net.rgb), "refinedet")


def test_imported_ssd_matches_caffe_and_keeps_its_anchor_sizes(refinedet):
    net = build_ssd()
    net.write_model("ssd.caffemodel")
    sizes = [20.9, 50, 100, 150, 200, 250, 310]
    with open("ssd.caffemodel", "ab") as file:
        for level in range(6):
            file.write(
                encode_field(
                    100,
                    encode_field(1, b"prior%d" % level)
                    + encode_field(203, struct.pack("<BfBf", 13, sizes[level], 21, sizes[level + 1])),
                )
            )

    refinedet("import", "ssd.caffemodel", "--out", "m.params", "--class-names", "a,b,c").assert_error(
        "conv4_3_norm_mbox_conf.weight"
    )
    refinedet("import", "ssd.caffemodel", "--out", "m.params", "--class-names", "a,b").assert_success()
    assert read_model("m.params").spec.anchor_sizes == (20, 50, 100, 150, 200, 250, 310)
    assert_recorded_outputs(compute_outputs("m.params", net.rgb), "ssd")


def test_reduced_vgg_loads_as_a_backbone_but_not_as_a_detector(refinedet):
    net = build_reduced_vgg()
    net.write_model("reduced.caffemodel")
    model = get_model("refinedet_64_vgg16", ["a"], pretrained="reduced.caffemodel")
    fc7 = model.backbone(model.standardize(mx.nd.array(net.rgb.transpose(2, 0, 1)[None])))[2]
    assert_recorded_outputs([fc7.asnumpy().transpose(0, 2, 3, 1)], "reduced_vgg")
    refinedet("import", "reduced.caffemodel", "--out", "m.params").assert_error(
        "reduced.caffemodel", "conv4_3_norm.scale is missing"
    )
    refinedet(
        "import", write_file("truncated.caffemodel", b"".join(net.binary)[:9999]), "--out", "m.params"
    ).assert_error("truncated")
    refinedet("import", PHOTO, "--out", "m.params").assert_error("not a Caffe model")


def test_caffe_v1_layers_and_four_axis_blobs_are_parsed():
    def encode_blob(shape):
        axes = b"".join(bytes([8 * number, side]) for number, side in enumerate(shape, start=1))
        return encode_field(6, axes + encode_field(5, np.arange(np.prod(shape), dtype="<f4").tobytes()))

    layer = encode_field(4, b"conv1_1") + encode_blob((2, 3, 1, 4)) + encode_blob((1, 1, 1, 2))
    weight, bias = read_caffemodel(write_file("v1.caffemodel", encode_field(2, layer)))["conv1_1"].blobs
    assert weight.tolist() == np.arange(24).reshape(2, 3, 1, 4).tolist() and bias.tolist() == [0, 1]


def test_imported_checkpoint_matches_the_mxnet_port(refinedet):
    """The port's graph in its own names, as the second one built in a process."""
    S = mx.sym

    def add_conv(x, name, width, kernel=3, relu=True, **options):
        options.setdefault("pad", (kernel // 2,) * 2)
        x = S.Convolution(x, num_filter=width, kernel=(kernel, kernel), name=name, **options)
        return S.relu(x) if relu else x

    x, stage_outputs = S.var("data"), []
    for stage, (width, depth) in enumerate(VGG_STAGES, start=1):
        for number in range(1, depth + 1):
            x = add_conv(x, f"conv{stage}_{number}", width)
        stage_outputs.append(x)
        x = S.Pooling(x, pool_type="max", kernel=(2, 2), stride=(2, 2))
    fc7 = add_conv(add_conv(x, "fc6", 1024, dilate=(6, 6), pad=(6, 6)), "fc7", 1024, 1)
    sources = [
        S.broadcast_mul(
            S.var(f"relu{n}_3_scale", shape=(1, 512, 1, 1)),
            S.L2Normalization(stage_outputs[n - 1], mode="channel"),
        )
        for n in (4, 5)
    ]
    sources += [fc7, add_conv(add_conv(fc7, "conv6_1_conv1", 256, 1), "conv6_2_conv1", 512, stride=(2, 2))]
    pyramid = []
    for m in (4, 3, 2, 1):
        x = add_conv(add_conv(sources[m - 1], f"tcb{m}_conv1", 256), f"tcb{m}_conv2", 256, relu=False)
        if pyramid:
            x = x + S.Deconvolution(
                pyramid[0], num_filter=256, kernel=(2, 2), stride=(2, 2), name=f"tcb{m}_deconv"
            )
        pyramid.insert(0, add_conv(S.relu(x), f"tcb{m}_conv3", 256))
    arm = dict(zip(("broadcast_mul9", "broadcast_mul10", "relu7", "conv6_2_relu1"), sources, strict=True))
    odm = {f"tcb{m}_relu3": x for m, x in enumerate(pyramid, start=1)}
    graph = S.Group(
        [
            S.concat(
                *(
                    add_conv(x, f"{name}_{kind}_conv", width, relu=False).transpose((0, 2, 3, 1)).flatten()
                    for name, x in maps.items()
                )
            )
            for maps, kind, width in ((arm, "loc", 12), (arm, "cls", 6), (odm, "loc", 12), (odm, "cls", 9))
        ]
    )
    shapes = dict(zip(graph.list_arguments(), graph.infer_shape(data=(1, 3, 512, 64))[0], strict=True))
    weights = {
        name: mx.nd.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        for name, shape in shapes.items()
        if name != "data"
    }
    assert len(weights) == 95
    mx.nd.save(
        "refinedet_vgg16_reduced_512-0010.params", {f"arg:{name}": value for name, value in weights.items()}
    )
    rgb = read_photo(512)[:, :64]  # tall enough for fc6's dilation to matter
    port_outputs = graph.eval(
        data=mx.nd.array((rgb - np.float32([123, 117, 104])).transpose(2, 0, 1)[None]), **weights
    )

    stdout = refinedet(
        "import", "refinedet_vgg16_reduced_512-0010.params", "--out", "m.params", "--class-names", "cat,dog"
    ).assert_success()
    assert "refinedet_512_vgg16" in stdout
    for actual, expected in zip(compute_outputs("m.params", rgb), port_outputs, strict=True):
        assert_close(actual, expected.asnumpy())
    net = get_model("refinedet_64_vgg16", ["a"], pretrained="refinedet_vgg16_reduced_512-0010.params")
    assert (
        net.spec.std == (1, 1, 1)
        and (get_named_parameters(net)["backbone.fc7.bias"].data() == weights["fc7_bias"]).min()
    )


def test_training_accepts_the_flags_of_the_mxnet_port(refinedet, tmp_path):
    write_rec(tmp_path, {"train": make_scenes(4, seed=1), "val": make_scenes(2, seed=2)})
    flags = (
        *("--train-path", "train.rec", "--val-path", "val.rec", "--class-names", "x, y, z"),
        *("--network", "vgg16_reduced", "--lr-steps", "1", "--end-epoch", 2),
        *("--momentum", 0.8, "--wd", 0.001, "--freeze", "^(conv1_|conv2_).*"),
    )
    stdout = refinedet(
        "train", *flags, *TINY, "--pretrained", "none", "--lr", 1e-5, "--out", "run"
    ).assert_success()
    assert "2 for validation, val.rec" in stdout and "1e-06 from 1; ends at iteration 2" in stdout
    assert yaml.safe_load((tmp_path / "run/settings.yaml").read_text())["optimizer"] == "sgd"
    assert read_model("run").spec.classes == ("x", "y", "z")
    refinedet("train", *flags, "--num-class", 3).assert_error("--num-class is not needed")
