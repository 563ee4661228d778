"""`train` from Python."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import PLUGIN, ROOT, SMALL, SMALL_OPTIONS, TINY, train_small, write_file

from refinedet_gluon import Detector, InputError, train
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.run_directory import RunDirectory
from refinedet_gluon.weights.model_file import read_model


def read_iteration(result):
    return Checkpoint.read(result.output_directory / "checkpoint.params").state.iteration


def test_function_and_command_give_the_same_run_in_one_process(shapes, refinedet, capsys):
    events = []
    result = train_small(shapes, epochs=2, lr_drops=[0.5], out=Path("a"), callbacks=[events.append])
    assert capsys.readouterr() == ("", "")
    refinedet(
        "train", "--data", shapes, *TINY, *SMALL, "--epochs", 2, "--lr-drops", 0.5, "--out", "b"
    ).assert_success()
    actual, expected = (read_model(path).weights for path in (result.last_model_path, "b/last.params"))
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)
    assert (result.output_directory, result.best_model_path) == (Path("a"), Path("a/best.params"))
    assert "validation mAP" in Path("a/train.log").read_text()

    rows = list(csv.DictReader(Path("b/metrics.csv").read_text().splitlines()))
    assert [list(row) for row in result.history] == [list(row) for row in rows]
    assert [row["odm_box"] for row in result.history] == pytest.approx(
        [float(row["odm_box"]) for row in rows]
    )
    assert [event.metrics for event in events if event.kind == "validation"] == result.history
    assert [(event.kind[0], event.iteration) for event in events] == list(
        zip("sssvsssv", [1, 2, 3, 3, 4, 5, 6, 6], strict=True)
    )
    assert [event.epoch for event in events[:2]] == pytest.approx([1 / 3, 2 / 3])
    assert all(type(value) in (int, float) for event in events for value in event.metrics.values())
    step_positives = [event.metrics["odm_positives"] for event in events[:3]]
    assert np.mean(step_positives) == pytest.approx(result.history[0]["odm_positives"])


@pytest.mark.parametrize(("kind", "iteration"), [("step", 2), ("step", 3), ("validation", 3)])
def test_callback_ends_the_run_at_its_iteration_and_the_run_resumes(shapes, kind, iteration):
    callbacks = [lambda event: 17, lambda event: (event.kind, event.iteration) == (kind, iteration)]
    result = train_small(shapes, epochs=2, callbacks=callbacks)
    assert [row["iteration"] for row in result.history] == [iteration] == [read_iteration(result)]
    assert Detector.load(result.best_model_path).classes == ("box", "disc", "wedge")
    assert train(resume=True).history[-1]["iteration"] == 6


def test_callback_exception_is_raised_after_the_run_is_saved(shapes):
    with pytest.raises(ZeroDivisionError):
        train_small(shapes, epochs=2, out="run", callbacks=[lambda event: 1 / (event.iteration - 2)])
    assert Checkpoint.read("run/checkpoint.params").state.iteration == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"batchsize": 4}, "did you mean batch_size"),
        ({"epochs": 1, "iterations": 1}, "epochs and iterations"),
        ({"accumulate": 8}, r"accumulate \(8\) must not exceed batch_size \(4\)"),
        ({"loss": "multibox", "box_weight": 2}, "loss='aligned'"),
        ({"gpus": [0, 0]}, "gpus='0,0'"),
        ({"precision": "fp16"}, "precision='fp16'"),
        ({"freeze": "nothing"}, "freeze='nothing'"),
        ({"callbacks": print}, "callbacks="),
        ({"class_names": ["w,x", "y", "z"]}, "class_names=.* must not contain a comma"),
    ],
)
def test_error_names_the_keyword(shapes, options, words):
    with pytest.raises(InputError, match=words) as caught:
        train_small(shapes, **options)
    assert "--" not in str(caught.value) and not list(Path().iterdir())


def test_dry_run_returns_the_settings_and_writes_nothing(shapes):
    result = train(shapes, config=write_file("a.yaml", "lr: 0.5\nwd: 0.5"), lr=0.25, dry_run=True)
    assert (result.settings["lr"], result.settings["wd"], result.history) == (0.25, 0.5, [])
    assert not result.output_directory.exists()


@pytest.mark.parametrize(("value", "expected"), [(True, "imagenet"), (False, "none")])
def test_pretrained_takes_a_bool(value, expected):
    assert train(pretrained=value, dry_run=True).settings["pretrained"] == expected


def test_script_without_a_main_guard_trains_twice_under_numpy_semantics(shapes):
    options = {**SMALL_OPTIONS, "plugin": str(PLUGIN[1]), "workers": 1, "iterations": 1}
    script = f"""
from refinedet_gluon import train
import mxnet as mx
mx.npx.set_np()
for _ in range(2):
    print(train({str(shapes)!r}, **{options!r}).output_directory, mx.npx.is_np_array())
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    process = subprocess.run(
        [sys.executable, write_file("a.py", script)], capture_output=True, text=True, env=environment
    )
    assert (process.stdout, process.stderr) == (f"runs/{shapes.name} True\nruns/{shapes.name}-2 True\n", "")


def test_callbacks_see_and_stop_a_run_of_several_processes(shapes):
    pytest.importorskip("torch")
    events = []
    callbacks = [events.append, lambda event: event.iteration == 2]
    result = train_small(
        shapes, epochs=99, val_every=99, engine="torch", gpus="cpu0,cpu1", callbacks=callbacks
    )
    assert [(event.kind, event.iteration) for event in events][:2] == [("step", 1), ("step", 2)]
    assert events[-1].metrics == result.history[-1] and result.best_model_path.exists()
    assert read_iteration(result) == events[-1].iteration <= 4


def test_resume_picks_the_unfinished_run_whatever_plots_exist(shapes):
    unfinished = train_small(shapes, epochs=2, callbacks=[lambda event: event.kind == "validation"])
    finished = train_small(shapes, epochs=1)
    assert (unfinished.output_directory / "confusion.png").exists()
    (finished.output_directory / "confusion.png").unlink()
    assert train(resume=True, dry_run=True).output_directory == unfinished.output_directory
    train(resume=True, out=finished.output_directory, epochs=3, callbacks=[lambda event: True])
    with pytest.raises(InputError, match="could mean any of"):
        train(resume=True, dry_run=True)


@pytest.mark.parametrize(
    ("name", "keyword"), [("pretrained", "imagenet"), ("pretrained", "none"), ("finetune", "shipped")]
)
def test_directory_named_like_a_keyword_does_not_turn_it_into_a_path(name, keyword):
    Path(keyword).mkdir()
    directory = RunDirectory(Path("run"))
    with directory.lock():
        directory.write_settings(resolve_settings({name: keyword, "data": keyword}))
    saved = yaml.safe_load(directory.settings_path.read_text())
    assert (saved[name], saved["data"]) == (keyword, os.path.abspath(keyword))
