from pathlib import Path

import numpy as np
import pytest
import yaml
from support import train_small, write_file

from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.training.schedule import Schedule
from refinedet_gluon.weights.model_file import read_spec


def test_coco_recipe_matches_the_paper(refinedet):
    out = refinedet("train", "--recipe", "coco", "--gpus", "0,1,2,3", "--dry-run").assert_success()
    expected = {
        "network": "vgg16",
        "data_shape": "512",
        "batch_size": 32,
        "lr": 1e-3,
        "momentum": 0.9,
        "wd": 5e-4,
    }
    assert yaml.safe_load(out).items() >= expected.items()
    assert "0.0001 from 280000, 1e-05 from 360000; ends at iteration 400000" in out
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("recipe", ["voc", "coco"])
def test_first_steps_of_the_papers_recipes_are_unchanged(shapes, recipe):
    """The expected losses were recorded before the `finetune` recipe had its own loss and augmentation."""
    events = []
    callbacks = [events.append, lambda event: event.iteration == 3]
    result = train_small(shapes, recipe=recipe, data_shape=96, warmup=0, callbacks=callbacks)
    terms = ("arm_box", "arm_class", "odm_box", "odm_class")
    expected = [
        [2.8459, 6.7031, 2.6036, 6.5372],
        [4.6282, 8.7757, 3.4774, 6.7568],
        [3.9403, 6.0214, 2.7866, 6.3781],
    ]
    np.testing.assert_allclose(
        [[event.metrics[term] for term in terms] for event in events[:3]], expected, rtol=2e-3
    )
    assert read_spec(result.last_model_path).postprocess == PostprocessConfig()


def test_learning_rate_schedules():
    voc = Schedule.from_settings(resolve_settings({"recipe": "voc"}).schedule, 16551)
    iterations = (0, 499, 79_999, 80_000, 100_000)
    assert [voc.compute_lr(i) for i in iterations] == pytest.approx([2e-6, 1e-3, 1e-3, 1e-4, 1e-5])
    assert voc.iterations == 120_000
    assert Schedule.from_settings(
        resolve_settings({"recipe": "voc", "epochs": 6}).schedule, 320
    ).milestones == (40, 50)
    assert Schedule.from_settings(
        resolve_settings({"recipe": "voc", "lr_steps": (2, 3)}).schedule, 320
    ).milestones == (20, 30)
    cosine = Schedule.from_settings(resolve_settings({"epochs": 100, "lr": 1.0}).schedule, 80)
    assert [cosine.compute_lr(i) for i in (500, 1000)] == pytest.approx([0.505, 0.01])


def test_flags_override_the_file_and_the_file_overrides_the_recipe(refinedet):
    write_file(
        "a.yaml",
        "\ufeffrecipe: voc\r\nlr: 2e-3\r\nbatch-size: 16 # small\r\ngpus: [0, 1]\r\nflip: no\r\nepochs: 3\r\n",
    )
    printed = refinedet(
        "train", "--config", "a.yaml", "--batch-size", 4, "--iterations", 60, "--dry-run"
    ).assert_success()
    expected = {"lr": 2e-3, "batch_size": 4, "gpus": "0,1", "flip": False, "epochs": None, "optimizer": "sgd"}
    assert yaml.safe_load(printed).items() >= expected.items()
    assert (
        refinedet("train", "--config", write_file("b.yaml", printed), "--dry-run").assert_success() == printed
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("batchsize: 4", ["batch_size?"]),
        ("lr: 0,001", ["lr", "0,001"]),
        ("lr: .nan", ["lr"]),
        ("lr: 1\nlr: 2", ["line 2", "twice"]),
        ("optimizer: adam", ["adamw?"]),
        ("", ["name: value"]),
        ("- lr", ["name: value"]),
        ("lr: [", ["line"]),
    ],
)
def test_error_names_the_file_and_the_invalid_setting(refinedet, text, words):
    refinedet("train", "--config", write_file("a.yaml", text), "--dry-run").assert_error("a.yaml", *words)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ("shipped", None)),
        (("--network", "vgg16"), (None, "imagenet")),
        (("--pretrained", "none"), (None, "none")),
    ],
)
def test_source_of_the_initial_weights(refinedet, flags, expected):
    settings = yaml.safe_load(refinedet("train", "--dry-run", *flags).assert_success())
    assert (settings["finetune"], settings["pretrained"]) == expected
