"""Which weights a new model starts from: `get_model`'s arguments, and a backbone's `added_layers`."""

import subprocess
import sys

import numpy as np
import pytest
from environment import ROOT
from safetensors.numpy import save_file

from refinedet_gluon import InputError, get_model, register_backbone
from refinedet_gluon.config.class_names import VOC_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.graph.graph import get_named_parameters
from refinedet_gluon.graph.model import infer_weight_shapes
from refinedet_gluon.models.detectors import build_network
from refinedet_gluon.runtime.framework import HybridBlock, mx, nn
from refinedet_gluon.training.parameter_groups import group_parameters
from refinedet_gluon.weights.initialization import add_background_prior, initialize_model
from refinedet_gluon.weights.model_file import read_model

# Names that the package also uses for layers of its own.
LAYER_NAMES = ("backbone", "loc", "conf", "conv4_3_norm", "conv6_1", "extra")
SPEC = ModelSpec("named", (64, 64), ("a", "b"))


class NamedBackbone(HybridBlock):
    def __init__(self, added_layers):
        super().__init__()
        if added_layers:
            self.added_layers = added_layers
        for name in LAYER_NAMES:
            setattr(self, name, nn.HybridSequential())
            getattr(self, name).add(nn.Conv2D(3, 3, 2, 1, in_channels=3))

    def hybrid_forward(self, F, x):
        return [x := getattr(self, name)(x) for name in LAYER_NAMES][2:]


def write_backbone(added_layers=(), omitted_layer=None):
    """Registers the backbone and writes its weights to backbone.params. Returns them by a model's names."""
    register_backbone("named", lambda: NamedBackbone(added_layers), tcb_channels=4)
    block = NamedBackbone(added_layers)
    block.initialize()
    block.save_parameters("backbone.params")
    arrays = {
        name: x for name, x in mx.nd.load("backbone.params").items() if name.split(".")[0] != omitted_layer
    }
    mx.nd.save("backbone.params", arrays)
    return {f"backbone.{name}": array.asnumpy() for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("added_layers", "omitted_layer"), [((), None), (("extra",), None), (("extra",), "extra")]
)
def test_every_weight_in_the_file_is_loaded(caplog, added_layers, omitted_layer):
    expected = write_backbone(added_layers, omitted_layer)
    actual = add_background_prior(initialize_model(SPEC, "backbone.params")).weights
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, err_msg=name)
    assert not caplog.records


def test_undeclared_layer_must_be_in_the_file():
    write_backbone(omitted_layer="conv6_1")
    with pytest.raises(InputError, match=r"backbone\.conv6_1\.0\.weight is missing"):
        initialize_model(SPEC, "backbone.params")


def test_added_layer_with_another_shape_is_rejected():
    write_backbone(("extra",))
    mx.nd.save("backbone.params", {**mx.nd.load("backbone.params"), "extra.0.bias": mx.nd.ones(9)})
    with pytest.raises(InputError, match=r"backbone\.extra\.0\.bias has shape \(9,\)"):
        initialize_model(SPEC, "backbone.params")


def test_unknown_added_layer_is_rejected():
    write_backbone(("conv6",))
    with pytest.raises(InputError, match="added_layers lists 'conv6'"):
        initialize_model(SPEC, None)


def test_layers_without_a_counterpart_are_logged(caplog):
    weights = write_backbone()
    unused = {"layer9.weight": np.ones(1), "layer9.bias": np.ones(1), "bn.num_batches_tracked": np.ones(1)}
    save_file(weights | unused, "deeper.safetensors")
    initialize_model(SPEC, "deeper.safetensors")
    (message,) = caplog.messages
    assert message.startswith("deeper.safetensors") and message.endswith("not loaded: layer9")


def test_timm_mobilenet_layers_are_mapped_in_order(caplog):
    spec = ModelSpec("mobilenetv2", (64, 64), ("a",))
    base_names = build_network(spec).list_base_weights()
    shapes = {name: shape for name, shape in infer_weight_shapes(spec).items() if name in base_names}
    layers = ["conv_stem", "bn1", *(f"blocks.0.0.{part}" for part in ("conv_dw", "bn1", "conv_pw", "bn2"))]
    for stage, depth in enumerate((2, 3, 4, 3, 3, 1), start=1):
        parts = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
        layers += [f"blocks.{stage}.{block}.{part}" for block in range(depth) for part in parts]
    timm_layers = dict(zip(dict.fromkeys(name.rpartition(".")[0] for name in shapes), layers, strict=True))
    tensors = {"classifier.weight": np.ones(1)}
    for index, (name, shape) in enumerate(shapes.items()):
        layer, _, role = name.replace("gamma", "weight").replace("beta", "bias").rpartition(".")
        tensors[f"{timm_layers[layer]}.{role}"] = np.full(shape, index, np.float32)
    save_file(tensors, "mobilenet.safetensors")
    weights = initialize_model(spec, "mobilenet.safetensors").weights
    assert [weights[name].max() for name in shapes] == list(range(len(shapes)))
    assert caplog.messages[0].endswith("not loaded: classifier")


def test_random_backbone_layers_have_one_variance_whatever_their_names():
    write_backbone()
    weights = initialize_model(SPEC, None).weights
    for name in LAYER_NAMES:
        assert np.abs(weights[f"backbone.{name}.0.weight"]).max() == pytest.approx(
            (6 / 27) ** 0.5, rel=0.1
        ), name


def test_backbone_lr_factor_applies_to_all_but_the_added_layers():
    expected = [name for name in write_backbone(("extra",)) if ".extra." not in name]
    settings = resolve_settings({"pretrained": "backbone.params", "backbone_lr_factor": 0.25})
    groups = group_parameters(SPEC, list(initialize_model(SPEC, None).weights), settings)
    actual = [name for options, names in groups.items() for name in names if options.lr_factor == 0.25]
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize(
    ("model_name", "expected"),
    [
        ("refinedet_64_resnet18", {"conv6_1", "conv6_2"}),
        ("refinedet_64_mobilenetv2", {"conv6_1", "conv6_2"}),
        ("refinedet_64_vgg16", {"conv4_3_norm", "conv5_3_norm", "conv6_1", "conv6_2"}),
        ("ssd_512_vgg16", {"conv4_3_norm", *(f"conv{i}_{j}" for i in range(6, 11) for j in (1, 2))}),
    ],
)
def test_built_in_backbones_declare_their_added_layers(model_name, expected):
    network = build_network(ModelSpec.from_name(model_name, ("a",)))
    added_names = get_named_parameters(network).keys() - network.list_base_weights()
    assert {name.split(".")[1] for name in added_names if name.startswith("backbone.")} == expected


@pytest.mark.parametrize(
    "arguments", [("refinedet_320_resnet18", VOC_CLASSES), ("refinedet_320_resnet18_voc",)]
)
def test_pretrained_true_returns_the_shipped_model(arguments):
    net, expected = get_model(*arguments, pretrained=True), read_model()
    actual = get_named_parameters(net)
    assert net.spec == expected.spec
    assert all(np.array_equal(actual[name].data().asnumpy(), x) for name, x in expected.weights.items())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ssd_512_vgg16", {"pretrained": True}, "omit pretrained"),
        ("refinedet_512_resnet18", {"pretrained": True}, "refinedet_320_resnet18"),
        ("refinedet_320_resnet18", {"pretrained": True, "classes": ["cat"]}, "VOC's classes"),
        ("refinedet_320_resnet18", {"pretrained": True, "tcb": False}, "only trained detector"),
        ("refinedet_64_resnet18", {"pretrained": None}, "classes=None"),
        ("refinedet_64_resnet18", {"pretrained": None, "classes": "cat"}, "classes='cat'"),
        ("refinedet_64_resnet18", {"pretrained": 3, "classes": ["a"]}, "pretrained=3"),
        ("refinedet_64_resnet18", {"pretrained": None, "classes": ["a"], "tbc": 0}, "unknown option tbc"),
    ],
)
def test_invalid_arguments_raise_one_line(name, options, message):
    with pytest.raises(InputError, match=message) as error:
        get_model(name, **options)
    assert "\n" not in str(error.value)


def test_pretrained_base_selects_imagenet_or_random_weights():
    write_backbone()  # it has no ImageNet weights, so requesting them fails without a download
    for options in ({}, {"pretrained": False, "pretrained_base": True}):
        with pytest.raises(InputError, match="network='named' has no ImageNet weights"):
            get_model(SPEC.name, SPEC.classes, **options)
    expected = initialize_model(SPEC, None).weights["backbone.loc.0.weight"]
    for options in (
        {"pretrained": None},
        {"pretrained": False},
        {"pretrained_base": False},
        {"pretrained": False, "pretrained_base": False},
    ):
        actual = get_model(SPEC.name, SPEC.classes, **options).backbone.loc[0].weight
        np.testing.assert_array_equal(actual.data().asnumpy(), expected)


NUMPY_MODE_SCRIPT = """
import numpy as np
from refinedet_gluon import DetectionLoss, InputError, get_model, load_model, save_model
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.model_file import read_model, write_model

def assert_numpy_mode():
    assert mx.npx.is_np_array() and mx.npx.is_np_shape()

images = mx.nd.array(np.random.default_rng(0).uniform(0, 255, (1, 3, 64, 64)))
boxes, labels, shipped = mx.nd.array([[[8, 8, 40, 44]]]), mx.nd.array([[0]]), read_model()
expected = load_model()(images)[3].asnumpy()
mx.npx.set_np()

net = load_model()
np.testing.assert_array_equal(net(images)[3].asnumpy(), expected)
save_model(net, "saved.params")
write_model("written.params", read_model())
assert_numpy_mode()

mx.npx.save("backbone.params", {name: mx.np.array(x, dtype="float32") for name, x in shipped.weights.items()})
net = get_model("refinedet_64_resnet18", ["a"], pretrained="backbone.params")
loss = DetectionLoss(net.spec)
loss.initialize()
with mx.autograd.record():
    sums, positives, _ = loss(*net(images), boxes, labels)
    total = (sums / mx.nd.maximum(positives, 1)).sum()
total.backward()
assert net.backbone.conv1.weight.grad().asnumpy().any()
try:
    load_model("backbone.params")
except InputError:
    assert_numpy_mode()  # also after an error
    mx.npx.reset_np()

for path in ("saved.params", "written.params"):  # plain MXNet reads them without NumPy semantics
    assert np.array_equal(mx.nd.load(path)["odm.conf.0.bias"].asnumpy(), shipped.weights["odm.conf.0.bias"])
"""


def test_models_load_run_and_save_under_numpy_semantics(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    process = subprocess.run([sys.executable, "-c", NUMPY_MODE_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
