"""Whole networks give the reference tensors and MXNet's detections."""

import numpy as np
import pytest
from support import PHOTO, assert_same_detections
from training_steps import create_test_backend

from refinedet_gluon import DetectionLoss, Detector, Postprocess
from refinedet_gluon.runtime.cpu import get_thread_count
from refinedet_gluon.weights.model_file import read_model

torch = pytest.importorskip("torch")
from refinedet_gluon.backends.torch.translate import TranslatedGraph, to_tensor  # noqa: E402

CPU = torch.device("cpu")
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")]


@pytest.mark.parametrize("device", [CPU, pytest.param(torch.device("cuda"), marks=NEEDS_GPU)], ids=str)
@pytest.mark.parametrize("network", ["resnet18", "vgg16"])
def test_outputs_losses_and_gradients_match_reference_tensors(shared, reference_models, network, device):
    expected = np.load(shared / "weights" / f"refinedet320_{network}_voc07.expected.npz")
    model = read_model(reference_models[network])
    weights = {
        name: to_tensor(value, device).float().requires_grad_("running" not in name)
        for name, value in model.weights.items()
    }
    inputs = {name: to_tensor(expected[name], device).float() for name in ("boxes", "labels")}
    inputs.update(weights, data=to_tensor(expected["pixels"].transpose(0, 3, 1, 2), device).float())
    graph = model.build_graph()
    step, detector = (
        graph.append_block(DetectionLoss(model.spec), "boxes", "labels"),
        graph.append_block(Postprocess(model.spec)),
    )
    outputs = TranslatedGraph(graph, device)(inputs)
    for name, output in zip(("arm_loc", "arm_conf", "odm_loc", "odm_conf"), outputs, strict=True):
        np.testing.assert_allclose(output.numpy(force=True), expected[name], atol=1e-3)
    with torch.no_grad():
        rows = torch.cat(TranslatedGraph(detector, device)(inputs), dim=2).numpy(force=True)
    rows[..., 2:] /= 320
    is_confident = expected["detections"][..., 1] > 0.1
    np.testing.assert_allclose(rows[is_confident], expected["detections"][is_confident], atol=1e-3)

    sums, positives, _ = TranslatedGraph(step, device)(
        {**inputs, "anchors": to_tensor(expected["anchors"][None], device)}
    )
    (sums / positives).sum().backward()
    np.testing.assert_allclose((sums / positives).numpy(force=True), expected["losses"], atol=1e-3)
    for name, weight in weights.items():
        if weight.requires_grad:
            expected_norm = expected[
                "grad_norm/" + name.replace(".gamma", ".weight").replace(".beta", ".bias")
            ]
            assert weight.grad.norm().item() == pytest.approx(expected_norm, rel=0.02), name


def test_detections_match_mxnet():
    actual, expected = (
        Detector.load(engine=engine, precision="fp32", thresh=0.05)(PHOTO) for engine in ("torch", "mxnet")
    )
    assert_same_detections(actual.to_json(), expected.to_json())
    assert Detector.load(engine="torch")(PHOTO).class_names == ["person"]


def test_thread_count_is_limited_to_the_usable_cores():
    torch.set_num_threads(get_thread_count() + 3)  # as on a large host, in a container with a small quota
    create_test_backend(engine="torch")
    assert torch.get_num_threads() == get_thread_count()
