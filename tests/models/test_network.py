"""The networks as Gluon blocks, their initial weights and their files."""

import numpy as np
import oracles
import pytest
from safetensors.numpy import save_file

from refinedet_gluon import (
    DetectionLoss,
    Detector,
    InputError,
    Postprocess,
    get_model,
    load_model,
    save_model,
)
from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.graph.graph import get_named_parameters
from refinedet_gluon.graph.model import infer_weight_shapes
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.initialization import remap_class_weights
from refinedet_gluon.weights.model_file import SHIPPED_MODEL, read_model
from refinedet_gluon.weights.params_file import HEADER_KEY


def test_anchor_and_parameter_counts_match_the_papers():
    counts = {"refinedet_320": 6375, "refinedet_512": 16320, "ssd_300": 8732, "ssd_512": 24564}
    assert {
        name: len(build_anchor_grid(ModelSpec.from_name(f"{name}_vgg16", ("a",)))) for name in counts
    } == counts
    shapes = infer_weight_shapes(ModelSpec("vgg16", (320, 320), tuple("abcdefghijklmnopqrst")))
    assert sum(np.prod(shape) for shape in shapes.values()) == 34_440_884


@pytest.mark.parametrize("network", ["resnet18", "vgg16"])
@pytest.mark.parametrize("size", ["64", "100x75", "65x193"])
def test_any_size_has_an_output_row_for_each_anchor(network, size):
    net = get_model(f"refinedet_{size}_{network}", classes=["a", "b"], pretrained=None)
    outputs = net(mx.nd.zeros((2, 3, *net.spec.size_hw)))
    assert [output.shape for output in outputs] == [(2, len(net.anchors), values) for values in (4, 2, 4, 3)]


def test_custom_training_loop_reduces_the_loss_and_saves_a_model():
    net = get_model("refinedet_64_resnet18", classes=["thing"], pretrained=None)
    loss = DetectionLoss(net.spec)
    loss.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 3e-4})
    images = mx.nd.array(np.random.default_rng(0).uniform(0, 255, (2, 3, 64, 64)))
    boxes, labels = mx.nd.array([[[8, 8, 40, 44]]] * 2), mx.nd.array([[0], [-1]])
    history = []
    for _ in range(12):
        with mx.autograd.record():
            sums, positives, _ = loss(*net(images), boxes, labels)
            total = (sums / mx.nd.maximum(positives, 1)).sum()
        total.backward()
        trainer.step(1)
        history.append(total.asscalar())
    assert history[-1] < history[0] / 2
    save_model(net, "mine.params")
    np.testing.assert_allclose(
        load_model("mine.params")(images)[3].asnumpy(), net(images)[3].asnumpy(), atol=1e-5
    )
    assert Detector.load("mine.params").classes == ("thing",)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    ("classes", "postprocess"),
    [
        (5, PostprocessConfig(candidates=60, keep=20)),
        (1, PostprocessConfig(keep=500)),
        (3, PostprocessConfig(candidates=30, per_class=True, keep=70, objectness_floor=0.4)),
        (3, PostprocessConfig(objectness_floor=1)),
    ],
)
def test_postprocessing_matches_the_oracle(classes, postprocess, hybridize):
    spec = ModelSpec("resnet18", (64, 96), tuple(map(str, range(classes))), postprocess=postprocess)
    anchors, rng = build_anchor_grid(spec), np.random.default_rng(0)
    outputs = [rng.normal(0, 1.5, (2, len(anchors), values)) for values in (4, 2, 4, classes + 1)]
    block = Postprocess(spec)
    block.initialize()
    block.hybridize(hybridize)
    actual = mx.nd.concat(*block(*map(mx.nd.array, outputs)), dim=2).asnumpy()

    for rows, arm_loc, arm_conf, odm_loc, odm_conf in zip(actual, *outputs, strict=True):
        pairs = [
            (k, score, *oracles.decode_box(odm_loc[a], oracles.decode_box(arm_loc[a], anchor)))
            for a, anchor in enumerate(anchors)
            for k, score in enumerate(oracles.compute_softmax(odm_conf[a])[1:])
            if oracles.compute_softmax(arm_conf[a])[1] >= postprocess.objectness_floor
            and score > postprocess.score_floor
        ]
        pairs.sort(key=lambda pair: -pair[1])
        groups = (
            [[pair for pair in pairs if pair[0] == k] for k in range(classes)]
            if postprocess.per_class
            else [pairs]
        )
        kept = oracles.apply_nms(
            [pair for group in groups for pair in group[: postprocess.candidates]], postprocess.nms
        )
        expected = np.full((postprocess.keep, 6), -1.0)
        expected[: len(kept)] = np.clip(np.reshape(kept, (-1, 6)), 0, [9, 1, 96, 64, 96, 64])[
            : postprocess.keep
        ]
        np.testing.assert_allclose(rows, expected, atol=1e-3)


def test_imagenet_weights_load_from_a_file():
    """In torchvision's names, with VGG's dense layers subsampled."""
    rng = np.random.default_rng(0)
    shapes = infer_weight_shapes(ModelSpec("vgg16", (64, 64), ("a",)))
    convolutions = [
        name[:-7] for name in shapes if name.startswith("backbone.") and name.endswith(".weight")
    ][:13]
    tensors = {
        f"features.{index}.{role}": rng.random(shapes[f"{name}.{role}"], np.float32)
        for index, name in zip((0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28), convolutions, strict=True)
        for role in ("weight", "bias")
    }
    for name, inputs in (("classifier.0", 25088), ("classifier.3", 4096)):
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = (
            np.zeros((4096, inputs), np.float16),
            rng.random(4096),
        )
    tensors["classifier.0.weight"][8, 5 * 49 + 3 * 7 + 6] = 3
    save_file(tensors, "vgg.safetensors")
    weights = get_named_parameters(get_model("refinedet_64_vgg16", ["a"], pretrained="vgg.safetensors"))
    np.testing.assert_array_equal(
        weights["backbone.conv5_3.weight"].data().asnumpy(), tensors["features.28.weight"]
    )
    assert np.argwhere(weights["backbone.fc6.weight"].data().asnumpy()).tolist() == [[2, 5, 1, 2]]
    assert [weights[f"backbone.conv{n}_3_norm.scale"].data().mean().asscalar() for n in (4, 5)] == [10, 8]

    with pytest.raises(InputError, match=r"vgg\.safetensors: backbone\.conv1\.weight is missing"):
        get_model("refinedet_64_resnet18", ["a"], pretrained="vgg.safetensors")


def test_unavailable_imagenet_weights_raise_an_error(script, shapes, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", "empty")
    script("train_refinedet.py", "--data", shapes, "--network", "vgg16").assert_error(
        "timm/vgg16", "--pretrained"
    )


def test_known_classes_keep_their_rows():
    model = read_model()
    spec = ModelSpec("resnet18", (320, 320), ("new", "Person", "airplane"))
    original, remapped = (
        m.weights["odm.conf.1.weight"].reshape(3, -1, 128 * 9)
        for m in (model, remap_class_weights(model, spec))
    )
    np.testing.assert_array_equal(remapped[:, [0, 2, 3]], original[:, [0, 15, 1]])


def test_model_files_are_plain_mxnet_and_versioned():
    arrays = mx.nd.load(str(SHIPPED_MODEL))
    assert arrays["backbone.conv1.weight"].dtype == np.float16
    header = arrays[HEADER_KEY].asnumpy().tobytes().replace(b'"version": 1', b'"version": 9')
    mx.nd.save(
        "new.params", {**arrays, HEADER_KEY: mx.nd.array(np.frombuffer(header, np.uint8), dtype="uint8")}
    )
    with pytest.raises(InputError, match="version 9 is newer"):
        load_model("new.params")
