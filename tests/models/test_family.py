"""Every detector, backbone and ablation trains, detects and exports."""

import math

import numpy as np
import pytest
import yaml
from support import PHOTO, SHAPES, TINY, write_file
from training_steps import create_step

from refinedet_gluon import Detector, InputError, register_backbone
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.models.backbones.gluoncv_zoo import ResNet
from refinedet_gluon.runtime.cpu import has_bfloat16
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import read_model, write_model

VARIANTS = {
    "ssd": ("ssd_260_vgg16", {}),
    "resnet50": ("refinedet_64_resnet50", {}),
    "resnet101": ("refinedet_64_resnet101", {}),
    "mobilenetv2": ("refinedet_64_mobilenetv2", {}),
    "mobilenetv2-relu": ("refinedet_64_mobilenetv2-relu", {}),
    "no two-step": ("refinedet_64_resnet18", {"two_step": False}),
    "no TCB": ("refinedet_64_resnet18", {"two_step": False, "tcb": False}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_starts_at_the_expected_loss_learns_and_exports(refinedet, make_test_batch, variant):
    name, options = VARIANTS[variant]
    model = initialize_model(ModelSpec.from_name(name, SHAPES, **options), None)
    batch = make_test_batch(1 if variant == "ssd" else 4, side=model.spec.size_hw[0])
    step = create_step(model, recipe="finetune", loss="multibox", pretrained="none", average=0)
    losses = []
    for iteration in range(8):
        outputs = step(batch, 1e-4, iteration)()
        losses.append(outputs.loss_sums / outputs.positive_counts)
    # A uniform prediction costs log(4) on each positive and its three negatives; mined ones cost more.
    assert 4 * math.log(4) <= losses[0][-1] < 2.5 * 4 * math.log(4) and losses[0][-2] < 6
    assert losses[-1].sum() < 0.9 * losses[0].sum()

    write_model("m.params", step.get_model())
    assert read_model("m.params").spec == model.spec
    for export_format in ("symbol", "onnx"):
        refinedet("export", "--model", "m.params", "--format", export_format, "--out", "m").assert_success()
    # Batch norm statistics are far from converged after 8 steps, so the ARM might filter every anchor.
    best_scores = {
        precision: Detector.load(
            "m.params", thresh=0, objectness_floor=0, precision=precision, calibration=[PHOTO]
        )(PHOTO).scores[0]
        for precision in ["fp32", "int8", *(["bf16"] if has_bfloat16() else [])]
    }
    assert best_scores == pytest.approx(dict.fromkeys(best_scores, best_scores["fp32"]), abs=0.15)


def test_ssd512_has_a_row_for_each_anchor_at_any_size():
    for size in ("512", "640x450"):
        assert infer_weight_shapes(ModelSpec.from_name(f"ssd_{size}_vgg16", SHAPES))[
            "backbone.conv10_2.weight"
        ] == (256, 128, 4, 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ssd_200_vgg16", {}, "at least 257"),
        ("ssd_300_resnet18", {}, "needs network='vgg16'"),
        ("ssd_300_vgg16", {"tcb": False}, "no second step or TCB"),
        ("ssd_300_vgg16", {"anchor_sizes": (1, 2, 3, 4)}, "needs 7 or 8 sizes, not 4"),
        ("refinedet_64_vgg16", {"anchor_sizes": (1, 2)}, "needs 4 sizes, not 2"),
        ("refinedt_64_vgg16", {}, "did you mean refinedet"),
    ],
)
def test_spec_that_the_detector_does_not_support_is_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        ModelSpec.from_name(name, SHAPES, **options)


@pytest.mark.parametrize(
    ("flags", "size", "anchors"),
    [
        (("--recipe", "voc"), "300", [30, 60, 111, 162, 213, 264, 315]),
        (("--recipe", "coco", "--data-shape", 300), "300", [21, 45, 99, 153, 207, 261, 315]),
        (("--recipe", "voc", "--data-shape", 512), "512", [35, 76, 153, 230, 307, 384, 460, 537]),
        (("--anchor-range", "0.2,0.9"), "300", [60, 102, 144, 186, 228, 270, 312]),
    ],
)
def test_recipe_selects_the_ssd_input_size_and_anchors(refinedet, flags, size, anchors):
    settings = yaml.safe_load(refinedet("train", "--detector", "ssd", "--dry-run", *flags).assert_success())
    assert (settings["network"], settings["data_shape"], settings["pretrained"]) == (
        "vgg16",
        size,
        "imagenet",
    )
    assert settings["anchor_sizes"] == pytest.approx(anchors)


def test_ablations_are_saved_in_the_model_and_apply_to_inference(refinedet, shapes):
    flags = ("--no-negative-filter", "--no-two-step", "--iterations", 1, "--out", "run")
    refinedet("train", "--data", shapes, *TINY, *flags).assert_success()
    model = read_model("run")
    assert (model.spec.two_step, model.spec.postprocess.objectness_floor) == (False, 0)
    # With no second step, no ARM offset can move a box.
    write_model(
        "moved.params", Model(model.spec, {**model.weights, "arm.loc.0.bias": np.full(12, 9, np.float32)})
    )
    expected, actual = (Detector.load(path, thresh=0)(PHOTO).to_json() for path in ("run", "moved.params"))
    assert actual == expected != []


PLUGIN_SOURCE = """
from refinedet_gluon import register_backbone
from mxnet.gluon import HybridBlock, nn

class Tiny(HybridBlock):
    def __init__(self):
        super().__init__()
        self.stages = nn.HybridSequential()
        self.stages.add(*(nn.Conv2D(32, 3, strides=2, padding=1, activation="relu") for _ in range(6)))

    def hybrid_forward(self, F, x):
        return [x := stage(x) for stage in self.stages][2:]

register_backbone("tiny", Tiny, tcb_channels=32)
"""


def test_plugin_backbone_trains_and_exports(refinedet, script, shapes):
    plugin = ("--plugin", write_file("tiny.py", PLUGIN_SOURCE))
    flags = (*plugin, "--network", "tiny", "--data", shapes, *TINY)
    refinedet("train", *flags).assert_error("--pretrained")
    refinedet("train", *flags, "--pretrained", "none", "--iterations", 2, "--out", "run").assert_success()
    refinedet("export", *plugin, "--model", "run", "--out", "m").assert_success()
    script("demo.py", "--model", "run").assert_error("tiny", "--plugin")
    script("demo.py", "--model", "m").assert_success()  # an export needs no plugin


def test_backbone_with_wrong_strides_is_rejected():
    class DoubledStrideResNet(ResNet):
        def hybrid_forward(self, F, images):
            return super().hybrid_forward(F, self.maxpool(images))

    register_backbone("halved", lambda: DoubledStrideResNet(18))
    with pytest.raises(InputError, match="strides"):
        infer_weight_shapes(ModelSpec("halved", (128, 128), SHAPES))
