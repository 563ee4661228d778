"""Training with `--teacher`."""

from dataclasses import replace

import numpy as np
import pytest
from support import SHAPES, SMALL, TINY, compute_relative_error, compute_weight_delta
from training_steps import run_steps

from refinedet_gluon import train
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.distillation import attach_teacher
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import write_model
from refinedet_gluon.weights.params_file import read_params


@pytest.fixture
def teacher_path(resnet):
    write_model("teacher.params", resnet.apply_overrides(size=128))
    return "teacher.params"


def test_joined_graph_keeps_each_networks_own_weights_and_normalization(resnet, make_test_batch):
    student = initialize_model(replace(resnet.spec, mean=(10, 20, 30)), None, small_head_init=False)
    graph, adapter_weights = attach_teacher(student.build_graph(), student, resnet)
    images = make_test_batch(2).images
    actual = GraphRunner(graph.with_weights(adapter_weights), [mx.cpu()])(images)
    for outputs, model in ((actual[:4], student), (actual[8:12], resnet)):
        for output, expected in zip(
            outputs, GraphRunner(model.build_graph(), [mx.cpu()])(images), strict=True
        ):
            assert compute_relative_error(output, expected) < 1e-4
    assert [output.shape[2] for output in actual[4:8]] == [8, 4, 2, 1]
    assert [output.shape for output in actual[4:8]] == [output.shape for output in actual[12:]]


def test_both_backends_apply_the_same_update(small_model, teacher_path, make_test_batch):
    pytest.importorskip("torch")
    batches = [make_test_batch(4, iteration) for iteration in range(2)]
    options, updates = (
        {"loss": "aligned", "teacher": teacher_path, "clip_norm": 5, "freeze_batch_norm": True},
        [],
    )
    for engine in ("torch", "mxnet"):
        arrays = run_steps(small_model, batches, engine=engine, **options).get_arrays()
        weights = {name[7:]: array for name, array in arrays.items() if name.startswith("weight/")}
        updates.append(
            compute_weight_delta(weights, {name: small_model.weights.get(name, 0) for name in weights})
        )
    assert compute_relative_error(*updates) < 0.02


def test_adapters_are_trained_and_resumed_but_not_saved_in_the_model(
    refinedet, shapes, teacher_path, small_model
):
    flags = ("--data", shapes, *TINY, *SMALL, "--loss", "aligned", "--teacher", teacher_path)
    flags += (
        "--val-every",
        9,
        "--lr-drops",
        1,
        "--warmup",
        0,
    )  # a rate that does not depend on the run's length
    assert (
        "TEACHER box"
        in refinedet("train", *flags, "--iterations", 3, "--out", "uninterrupted").assert_success()
    )
    refinedet("train", *flags, "--iterations", 2, "--out", "resumed").assert_success()
    refinedet("train", "--resume", "--iterations", 3, "--out", "resumed").assert_success()
    expected, actual = (
        Checkpoint.read(f"{run}/checkpoint.params").arrays for run in ("uninterrupted", "resumed")
    )
    assert expected["weight/adapter.0.weight"].any()
    assert all(np.array_equal(actual[name], value) for name, value in expected.items())
    assert read_params("uninterrupted/last.params", "model")[1].keys() == small_model.weights.keys()


@pytest.mark.parametrize(
    ("overrides", "loss", "words"),
    [
        ({}, "multibox", "add --loss aligned"),
        ({"classes": SHAPES[::-1]}, "aligned", "'wedge' in place of 'box'"),
        ({"anchor_sizes": (16, 32, 64, 128)}, "aligned", "anchors"),
        ({"two_step": False}, "aligned", "--two-step"),
    ],
)
def test_incompatible_teacher_is_rejected_before_any_output(
    refinedet, shapes, resnet, tmp_path, overrides, loss, words
):
    write_model("teacher.params", replace(resnet, spec=replace(resnet.spec, **overrides)))
    flags = ("--loss", loss, "--teacher", "teacher.params", "--out", "run", "--iterations", 1)
    refinedet("train", "--data", shapes, *TINY, *flags).assert_error("teacher", words)
    assert not (tmp_path / "run").exists()


def test_missing_teacher_and_ineffective_box_weight_are_rejected(refinedet, shapes):
    command = ("train", "--data", shapes, *TINY, "--iterations", 1)
    refinedet(*command, "--loss", "aligned", "--teacher", "missing.params").assert_error(
        "--teacher missing.params"
    )
    refinedet(*command, "--loss", "multibox", "--box-weight", 2).assert_error(
        "--box-weight", "add --loss aligned"
    )


def test_student_takes_the_teachers_anchor_scale(shapes, resnet):
    write_model("teacher.params", replace(resnet, spec=replace(resnet.spec, anchor_scale=2)))
    assert train(shapes, teacher="teacher.params", dry_run=True).settings["anchor_scale"] == 2


def test_ssd_teacher_is_rejected(refinedet, shapes):
    write_model("ssd.params", initialize_model(ModelSpec.from_name("ssd_300_vgg16", SHAPES), None))
    flags = ("--loss", "aligned", "--teacher", "ssd.params")
    refinedet("train", "--data", shapes, *TINY, *flags).assert_error("ssd.params", "must be refinedet")


def test_resume_rejects_a_new_teacher_or_loss(refinedet, shapes, teacher_path, tmp_path):
    flags = ("--data", shapes, *TINY, *SMALL, "--loss", "aligned", "--iterations", 1)
    refinedet("train", *flags, "--out", "run").assert_success()
    resume = ("train", "--resume", "--out", "run", "--iterations", 2)
    refinedet(*resume, "--teacher", teacher_path).assert_error("--teacher", "cannot change")
    settings_path = tmp_path / "run/settings.yaml"
    settings_path.write_text(settings_path.read_text().replace("loss: aligned\n", ""))  # as 0.1.0 wrote it
    refinedet(*resume, "--loss", "aligned").assert_error("--loss is multibox")
