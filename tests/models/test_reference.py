"""Two detectors from an independent implementation, with the tensors and scores that they must give."""

import numpy as np
import pytest
from support import read_json
from training_steps import create_test_backend

from refinedet_gluon import DetectionLoss, Postprocess, load_model
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.splits import load_evaluation_data
from refinedet_gluon.evaluation.scores import evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.graph.graph import freeze_batch_norm, get_named_parameters
from refinedet_gluon.inference.pipeline import build_inference_graph
from refinedet_gluon.inference.preprocess import detect_batches, resize_image
from refinedet_gluon.models.losses import StageLoss
from refinedet_gluon.runtime.cpu import has_bfloat16
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.symbols.negative_filter import NegativeFilter
from refinedet_gluon.symbols.refine_anchors import RefineAnchors
from refinedet_gluon.symbols.targets import ArmTargets, OdmTargets
from refinedet_gluon.weights.model_file import read_model

OUTPUTS = ("arm_loc", "arm_conf", "odm_loc", "odm_conf")


@pytest.fixture(scope="module", params=["resnet18", "vgg16"])
def reference(request, shared, reference_models):
    expected = dict(np.load(shared / "weights" / f"refinedet320_{request.param}_voc07.expected.npz"))
    arrays = {name: mx.nd.array(value) for name, value in expected.items() if value.ndim > 1}
    arrays["data"], arrays["anchors"] = (
        arrays["pixels"].transpose((0, 3, 1, 2)),
        arrays["anchors"].expand_dims(0),
    )
    return reference_models[request.param], expected, arrays


def test_outputs_and_detections_match_the_reference(reference):
    path, expected, arrays = reference
    net = load_model(path)
    outputs = net(arrays["data"])
    np.testing.assert_allclose(net.anchors / 320, expected["anchors"], atol=1e-6)
    for name, output in zip(OUTPUTS, outputs, strict=True):
        np.testing.assert_allclose(output.asnumpy(), expected[name], atol=1e-3)
    refined = RefineAnchors()(outputs[0], arrays["anchors"])
    np.testing.assert_allclose(refined.asnumpy(), expected["refined_anchors"], atol=1e-3)

    postprocess = Postprocess(net.spec)
    postprocess.initialize()
    rows = mx.nd.concat(*postprocess(*outputs), dim=2).asnumpy() / [1, 1, 320, 320, 320, 320]
    is_confident = expected["detections"][..., 1] > 0.1
    np.testing.assert_array_equal(rows[..., 1] > 0.1, is_confident)
    np.testing.assert_allclose(rows[is_confident], expected["detections"][is_confident], atol=1e-3)


@pytest.mark.parametrize("max_num_boxes", [None, 41])
def test_targets_match_the_reference(reference, max_num_boxes):
    _, expected, arrays = reference
    labels = arrays["boxes"], arrays["labels"]
    actual = {
        "arm": ArmTargets(max_num_boxes=max_num_boxes)(
            arrays["anchors"], arrays["arm_conf"].log_softmax(), *labels
        )
    }
    for name, threshold in (("odm", 0.01), ("strict", 0.125)):
        keep_mask = NegativeFilter(objectness_floor=threshold)(arrays["arm_conf"])
        stage = OdmTargets(max_num_boxes=max_num_boxes)
        actual[name] = stage(arrays["refined_anchors"], arrays["odm_conf"].log_softmax(), *labels, keep_mask)
    np.testing.assert_array_equal(actual.pop("strict")[0].asnumpy(), expected["odm_class_target_strict"])
    for stage, (classes, offsets) in actual.items():
        np.testing.assert_array_equal(classes.asnumpy(), expected[f"{stage}_class_target"])
        np.testing.assert_allclose(offsets.asnumpy(), expected[f"{stage}_box_target"], atol=1e-3)


def test_losses_on_stored_targets_match_the_reference(reference):
    _, expected, arrays = reference
    losses = []
    for stage in ("arm", "odm"):
        targets = arrays[f"{stage}_class_target"], arrays[f"{stage}_box_target"]
        sums, positives = StageLoss()(arrays[f"{stage}_loc"], arrays[f"{stage}_conf"].log_softmax(), *targets)
        losses += (sums / positives).asnumpy().tolist()
    np.testing.assert_allclose(losses, expected["losses"], atol=1e-3)


def test_losses_and_gradient_norms_match_the_reference(reference):
    path, expected, arrays = reference
    model = read_model(path)
    graph = model.build_graph().append_block(DetectionLoss(model.spec), "boxes", "labels")
    # In 0..1 like the stored boxes, so that ties break identically.
    graph.arrays["anchors"] = arrays["anchors"]
    symbol = freeze_batch_norm(graph, lambda name: True).symbol
    trainable_names = [name for name in model.weights if "running" not in name]
    for name in trainable_names:
        graph.arrays[name].attach_grad()
    with mx.autograd.record():
        sums, positives, _ = mx.nd.CachedOp(symbol)(
            *({**arrays, **graph.arrays}[n] for n in symbol.list_inputs())
        )
    sums.backward(1 / positives)
    np.testing.assert_allclose((sums / positives).asnumpy(), expected["losses"], atol=1e-3)
    assert len(trainable_names) == sum(name.startswith("grad_norm/") for name in expected)
    for name in trainable_names:
        expected_norm = expected["grad_norm/" + name.replace(".gamma", ".weight").replace(".beta", ".bias")]
        assert graph.arrays[name].grad.norm().asscalar() == pytest.approx(expected_norm, rel=0.02), name


@pytest.mark.parametrize(
    ("flags", "expected"), [((), 72.46), (("--precision", "bf16"), 72.46), (("--released-limits",), 72.90)]
)
def test_resnet_map_matches_the_reference(refinedet, shared, reference_models, flags, expected):
    if "bf16" in flags and not has_bfloat16():
        pytest.skip("this processor has no bfloat16")
    data, model = shared / "data/voc07_mini", reference_models["resnet18"]
    refinedet("eval", "--data", data, "--model", model, "--json", "s.json", *flags).assert_success()
    assert 100 * read_json("s.json")["map"] == pytest.approx(expected, abs=0.2)


def test_vgg_map_matches_the_reference(shared, reference_models):
    """With the paper's limits and the released ones. The network is slow, so it runs once per image."""
    model = read_model(reference_models["vgg16"])
    samples = load_evaluation_data(DataSource(shared / "data/voc07_mini"), None).samples
    images = [resize_image(sample.image.decode(), model.spec) for sample in samples]
    backend = create_test_backend()
    network = backend.create_runner(build_inference_graph(model, backend))
    outputs = [network(image.pixels[None]) for image in images]
    for limits, expected in (({}, 76.42), ({"per_class": True, "candidates": 1000, "keep": 500}, 77.09)):
        postprocess = Postprocess(model.spec.apply_overrides(**limits))
        postprocess.initialize()
        results = ([part.asnumpy() for part in postprocess(*map(mx.nd.array, raw))] for raw in outputs)
        detections = detect_batches(lambda *_, results=results: next(results), images, model.spec, 0, 1)
        result = evaluate_detections(
            DetectionTable.from_detections(detections),
            GroundTruthTable.from_samples(samples),
            model.spec.classes,
            "voc07",
        )
        assert 100 * result.map == pytest.approx(expected, abs=0.2)


def test_shipped_model_equals_the_reference_resnet(reference_models):
    actual, expected = get_named_parameters(load_model()), read_model(reference_models["resnet18"]).weights
    assert all(np.array_equal(actual[name].data().asnumpy(), value) for name, value in expected.items())
