"""One training step: its invariance to devices and rewrites, and its formulas."""

from functools import partial

import numpy as np
import pytest
from support import compute_relative_error, compute_weight_delta
from training_steps import compute_update, create_step, create_test_backend, run_steps

from refinedet_gluon.backends.mxnet import passes
from refinedet_gluon.backends.mxnet.cpu import winograd_selection
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.config.train_settings import UpdateSettings
from refinedet_gluon.data.batches import Batch
from refinedet_gluon.runtime.cpu import has_bfloat16
from refinedet_gluon.training.optimizer import MOMENT_NAMES, Optimizer
from refinedet_gluon.training.parameter_groups import ParamOptions, group_parameters, is_frozen

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this processor has no bfloat16")


@pytest.mark.parametrize("batch_sizes", [(8, 8), (6, 3)], ids=["even", "uneven, then an idle device"])
def test_four_devices_give_the_update_of_one(vgg, make_test_batch, batch_sizes):
    batches = [make_test_batch(size, iteration) for iteration, size in enumerate(batch_sizes)]
    actual = compute_update(vgg, batches, gpus="cpu0,cpu1,cpu2,cpu3")
    assert compute_relative_error(actual, compute_update(vgg, batches)) < 2e-3


def test_accumulation_averages_the_micro_batches(resnet, make_test_batch):
    update, batch = partial(compute_update, resnet, freeze_batch_norm=True), make_test_batch(6)
    expected = np.mean([update([micro_batch]) for micro_batch in batch.split(3)], axis=0)
    assert compute_relative_error(update([batch], accumulate=3, gpus="cpu0,cpu1"), expected) < 2e-3
    doubled = Batch(*(np.concatenate([array, array]) for array in batch))
    assert compute_relative_error(update([doubled, doubled], accumulate=2), update([batch, batch])) < 2e-3


@pytest.mark.parametrize("network", ["vgg", "resnet"])
def test_winograd_leaves_the_update_unchanged(request, make_test_batch, monkeypatch, network):
    model, batch, updates = request.getfixturevalue(network), make_test_batch(8), []
    batch.labels[:] = -1  # every anchor is mined, so that no near tie decides the step
    for is_enabled in (True, False):
        monkeypatch.setattr(winograd_selection, "prefers_float32", partial(bool, is_enabled))
        updates.append(compute_update(model, [batch], wd=0, background_negatives=1000))
    assert 0 < compute_relative_error(*updates) < 2e-3


def test_background_images_have_a_gradient_only_with_background_negatives(resnet, make_test_batch):
    batch = make_test_batch(2)
    batch.labels[:] = -1
    update = partial(compute_update, resnet, [batch], wd=0, freeze_batch_norm=True)
    assert not update().any()
    assert update(background_negatives=16).any()


@needs_bfloat16
def test_bfloat16_update_is_close_to_float32(vgg, make_test_batch):
    actual, expected = (
        compute_update(vgg, [make_test_batch(8)], precision=name) for name in ("bf16", "fp32")
    )
    assert 0 < compute_relative_error(actual, expected) < 0.25
    assert np.linalg.norm(actual) == pytest.approx(np.linalg.norm(expected), rel=0.03)


@pytest.mark.parametrize(
    ("engine", "network", "accumulate", "gpus"),
    [
        ("torch", "resnet", 1, ""),  # PyTorch emulates bfloat16 on any processor
        *(
            pytest.param("mxnet", network, accumulate, gpus, marks=needs_bfloat16)
            for network in ("vgg", "resnet")
            for accumulate, gpus in ((1, ""), (2, ""), (2, "cpu0,cpu1"))
        ),
    ],
)
def test_every_weight_is_updated_in_bfloat16(request, make_test_batch, engine, network, accumulate, gpus):
    pytest.importorskip(engine)
    model, batch = request.getfixturevalue(network), make_test_batch(4)
    batch.labels[0] = -1  # all of this image's anchors are mined, so that no level depends on a near tie
    options = {"wd": 0, "accumulate": accumulate, "freeze_batch_norm": True, "background_negatives": 1000}
    results = [
        run_steps(model, [batch], engine=engine, gpus=gpus, precision=p, **options).get_model()
        for p in ("bf16", "fp32")
    ]
    for name, initial in model.weights.items():
        actual, expected = (np.linalg.norm(result.weights[name] - initial) for result in results)
        # The update of a weight that is lost, doubled or halved is outside this tolerance.
        assert actual == pytest.approx(expected, rel=0.25, abs=1e-6), name


@pytest.mark.parametrize(("freeze", "accumulate"), [("", 1), ("arm.conf", 2)])
def test_merging_the_arm_heads_leaves_every_weights_update_unchanged(
    vgg, make_test_batch, monkeypatch, freeze, accumulate
):
    # The other passes for bfloat16 need its kernels.
    monkeypatch.setattr(
        passes,
        "PASSES",
        [p for p in passes.PASSES if not p.precisions or p.rewrite is passes.merge_arm_heads],
    )
    run = partial(run_steps, vgg, [make_test_batch(4)], freeze=freeze, accumulate=accumulate)
    actual, expected = (run(precision=precision).get_arrays() for precision in ("bf16", "fp32"))
    momentum_names = [name for name in expected if name.startswith("momentum/")]
    for name in momentum_names:
        assert np.linalg.norm(actual[name] - expected[name]) <= 5e-3 * np.linalg.norm(expected[name]), name
    vectors = (
        np.concatenate([arrays[name].ravel() for name in momentum_names]) for arrays in (actual, expected)
    )
    assert compute_relative_error(*vectors) < 1e-4


def test_frozen_weights_and_their_statistics_are_unchanged(resnet, make_test_batch):
    step = run_steps(resnet, [make_test_batch(4)], 1e-2, freeze="conv1|bn1|layer1")
    for name, weight in step.get_model().weights.items():
        if name.startswith("backbone.") and name.endswith(("weight", "mean")):
            is_frozen = name.split(".")[1] in ("conv1", "bn1", "layer1")
            assert np.array_equal(weight, resnet.weights[name]) == is_frozen


@pytest.mark.parametrize("engine", ["mxnet", "torch"])
def test_freezing_layers_leaves_the_update_of_the_others_unchanged(resnet, make_test_batch, engine):
    """Frozen layers are folded and take the inference form, which must not change any gradient."""
    pytest.importorskip(engine)
    batch, pattern = make_test_batch(8), "conv1|bn1|layer1|layer3.*conv"
    batch.labels[:] = -1  # every anchor is mined, so that no near tie decides the step
    options = {"engine": engine, "freeze_batch_norm": True, "wd": 0, "background_negatives": 1000}
    actual, expected = (
        run_steps(resnet, [batch], freeze=p, **options).get_model().weights for p in (pattern, None)
    )
    initial = {name: weight for name, weight in resnet.weights.items() if not is_frozen(name, pattern)}
    assert compute_relative_error(*(compute_weight_delta(x, initial) for x in (actual, expected))) < 2e-3


@pytest.mark.parametrize("name", ["arm.loc.0.weight", "backbone.bn1.running_mean"])
def test_ema_follows_its_formula(resnet, make_test_batch, name):
    step, expected = create_step(resnet, average=2000), 0
    for iteration, ema_weight in enumerate([1, 9 / 10, 9 / 11]):
        step(make_test_batch(2, iteration), 1e-2, iteration)
        expected += ema_weight * (step.get_arrays()[f"weight/{name}"] - expected)
    np.testing.assert_allclose(step.get_model().weights[name], expected, atol=1e-6)


@pytest.mark.parametrize("engine", ["mxnet", "torch"])
@pytest.mark.parametrize(("name", "is_gpu"), [("sgd", False), ("adamw", False), ("adamw", True)])
def test_optimizer_follows_its_formula(name, is_gpu, engine, monkeypatch):
    pytest.importorskip(engine)
    monkeypatch.setattr("refinedet_gluon.backends.mxnet.backend.is_gpu", lambda device: is_gpu)
    monkeypatch.setattr("refinedet_gluon.backends.mxnet.host_adamw._CHUNK_SIZE", 4)
    rng, backend = np.random.default_rng(0), create_test_backend(engine=engine)
    lr_factors, weight_decays = np.array([[0.5], [2]]), np.array([[0.1], [0]])
    optimizer = Optimizer(
        backend, UpdateSettings(name, clip_norm=4), [ParamOptions(0.5, 0.1), ParamOptions(2, 0)]
    )

    def copy_rows(array):
        return [backend.copy_to_device(row, backend.devices[0]) for row in array]

    weight, mean, variance = rng.normal(size=(2, 10)), 0, 0
    buffers = {"weight": copy_rows(weight), **{kind: copy_rows(0 * weight) for kind in MOMENT_NAMES[name]}}
    for iteration, learning_rate in enumerate([0.1, 0.2, 0.05, 0.05]):
        gradient = rng.normal(0, 0.5 * (iteration + 1), weight.shape)
        optimizer.update_weights(buffers, copy_rows(gradient), learning_rate, iteration)
        gradient *= min(1, 4 / np.linalg.norm(gradient))
        if name == "sgd":
            mean = 0.9 * mean + lr_factors * learning_rate * (gradient + weight_decays * weight)
            weight = weight - mean
        else:
            mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
            update = mean / (1 - 0.9 ** (iteration + 1)) / np.sqrt(variance / (1 - 0.999 ** (iteration + 1)))
            weight = weight - lr_factors * learning_rate * (update + weight_decays * weight)
    np.testing.assert_allclose(
        [backend.copy_to_host_async(x)() for x in buffers["weight"]], weight, atol=1e-5
    )


@pytest.mark.parametrize("engine", ["mxnet", "torch"])
def test_gradient_norm_of_a_large_buffer_is_accurate(engine):
    """A sequential float32 sum would be several percent too small."""
    pytest.importorskip(engine)
    backend, values = (
        create_test_backend(engine=engine),
        np.random.default_rng(0).standard_normal(30_000_000, "f"),
    )
    actual = backend.copy_to_host_async(
        backend.sum_squares(backend.copy_to_device(values, backend.devices[0]))
    )()
    assert actual.item() == pytest.approx(np.square(values).sum(dtype=float), rel=2e-3)


def test_paper_recipe_treats_biases_and_scales_as_caffe_does(vgg):
    groups = group_parameters(vgg.spec, list(vgg.weights), resolve_settings({"recipe": "voc"}))
    assert "backbone.conv1_1.bias" in groups[2, 0]
    assert {"backbone.conv4_3_norm.scale", "odm.loc.0.weight"} <= set(groups[1, 5e-4])
