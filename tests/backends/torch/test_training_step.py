"""Training steps match MXNet's, in both precisions and when compiled."""

from functools import partial

import numpy as np
import pytest
from support import SHAPES, compute_relative_error, compute_weight_delta
from training_steps import compute_update, run_steps

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.weights.initialization import initialize_model

torch = pytest.importorskip("torch")
from refinedet_gluon.backends.torch import training  # noqa: E402


@pytest.mark.parametrize("case", ["vgg", "resnet", "adamw", "ssd"])
def test_weights_match_mxnet_after_three_steps(vgg, resnet, make_test_batch, case):
    model = vgg if case == "vgg" else resnet
    if case == "ssd":
        model = initialize_model(ModelSpec.from_name("ssd_260_vgg16", SHAPES), None)
    options = {"recipe": "finetune", "lr": 0, "accumulate": 2, "clip_norm": 5.0, "freeze_batch_norm": True}
    batches = [make_test_batch(1 if case == "ssd" else 8, i, model.spec.size_hw[0]) for i in range(3)]
    steps = [
        run_steps(model, batches, 1e-5, engine=engine, **(options if case == "adamw" else {}))
        for engine in ("torch", "mxnet")
    ]
    updates = (compute_weight_delta(step.get_model().weights, model.weights) for step in steps)
    assert compute_relative_error(*updates) < 0.02
    assert steps[0].get_arrays().keys() == steps[1].get_arrays().keys()


def test_bfloat16_update_is_close_to_float32(vgg, make_test_batch):
    updates = (
        compute_update(vgg, [make_test_batch(2)], engine="torch", precision=p) for p in ("bf16", "fp32")
    )
    assert 0 < compute_relative_error(*updates) < 0.25


def test_compiled_step_matches_eager_step(resnet, make_test_batch, monkeypatch):
    """As on a GPU, but without generating code, which would take minutes."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    expected = run_steps(resnet, [make_test_batch(4)] * 2, engine="torch").get_model().weights
    monkeypatch.setattr(training, "should_compile", lambda device: True)
    actual = run_steps(resnet, [make_test_batch(4)] * 2, engine="torch").get_model().weights
    assert (
        compute_relative_error(
            compute_weight_delta(actual, resnet.weights), compute_weight_delta(expected, resnet.weights)
        )
        < 1e-3
    )
    np.testing.assert_allclose(
        actual["backbone.bn1.running_mean"], expected["backbone.bn1.running_mean"], atol=1e-5
    )
