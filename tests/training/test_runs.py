"""Whole runs: convergence, output files, interruption and resuming."""

import csv
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    PLUGIN,
    SMALL,
    STEADY,
    TINY,
    launch_training,
    make_scenes,
    read_json,
    train_small,
    wait_until,
    write_file,
    write_voc,
)

from refinedet_gluon import InputError, train
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.checkpoint import Checkpoint

SHORT = (*TINY, "--epochs", 4, "--val-every", 2)


def list_child_pids(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def read_metrics(run):
    with open(Path(run, "metrics.csv")) as file:
        return [
            {name: float(value) for name, value in row.items() if name != "seconds"}
            for row in csv.DictReader(file)
        ]


def assert_same_run(first, second):
    for name in ("last.params", "best.params"):
        actual, expected = (mx.nd.load(str(Path(run, name))) for run in (first, second))
        assert all(np.array_equal(actual[key].asnumpy(), expected[key].asnumpy()) for key in expected)
    assert read_metrics(first) == read_metrics(second)


@pytest.fixture(scope="module")
def uninterrupted_run(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("uninterrupted_run")
    process = launch_training("--data", shapes, "--out", run, *SHORT)
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert all(words in out for words in ("ARM box", "ODM box", "positives ARM", "filtered", "left", "mAP"))
    return run


def test_no_iteration_is_reported_twice(refinedet, shapes, monkeypatch):
    monkeypatch.setattr("refinedet_gluon.training.progress_log._INTERVAL_SECONDS", 0)
    out = refinedet("train", "--data", shapes, *TINY, "--epochs", 1).assert_success()
    reported = re.findall(r"^\[(\d+)/", out, re.MULTILINE)
    assert len(set(reported)) == len(reported) > 1


@pytest.mark.parametrize(("loss", "epochs"), [("multibox", 16), ("aligned", 26)])
def test_training_from_random_weights_reaches_80_map_on_shapes(refinedet, tmp_path, loss, epochs):
    splits = {
        "train": make_scenes(200, seed=1),
        "val": make_scenes(20, seed=2),
        "test": make_scenes(40, seed=3),
    }
    data = write_voc(tmp_path / "shapes", splits)
    flags = (
        *SMALL,
        "--loss",
        loss,
        "--data-shape",
        96,
        "--epochs",
        epochs,
        "--val-every",
        epochs,
        "--lr",
        3e-3,
    )
    refinedet("train", "--data", data, *flags).assert_success()
    refinedet("eval", "--data", data, "--model", "runs/shapes", "--json", "scores.json").assert_success()
    assert read_json("scores.json")["map"] >= 0.8


def test_run_directory_holds_the_documented_files(uninterrupted_run):
    assert {path.name.partition(".out.")[0] for path in uninterrupted_run.iterdir()} == {
        *("settings.yaml", "train.log", "metrics.csv", "last.params", "best.params", "checkpoint.params"),
        *("curves.png", "precision_recall.png", "confusion.png", "predictions.jpg", "events"),
    }
    assert [(row["epoch"], row["iteration"]) for row in read_metrics(uninterrupted_run)] == [(2, 6), (4, 12)]
    assert all(isinstance(mx.nd.load(str(path)), dict) for path in uninterrupted_run.glob("*.params"))


def test_run_killed_at_random_times_equals_an_uninterrupted_run(shapes, uninterrupted_run, refinedet):
    rng = np.random.default_rng(0)
    # Before the first checkpoint, while it is being written, and after it.
    for pattern, workers in (("train.log", 1), ("last.params", 2), ("checkpoint.params", 3)):
        process = launch_training("--data", shapes, "--out", "run", *SHORT, "--workers", workers, "--resume")
        wait_until(Path("run", pattern).exists, process)
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        process.communicate(timeout=30)  # returns only when the workers, which share stderr, have gone too
    assert "resuming run after iteration 6" in refinedet("train", "--out", "run", "--resume").assert_success()
    assert_same_run("run", uninterrupted_run)
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run(shapes, refinedet, signal_number):
    refinedet("train", "--data", shapes, *SHORT, *SMALL, "--out", "uninterrupted_run").assert_success()
    process = launch_training("--data", shapes, *SHORT, *SMALL, "--workers", 1)
    wait_until(lambda: list(Path().glob("runs/*/settings.yaml")) and list_child_pids(process), process)
    process.send_signal(signal_number)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and "stopped and saved" in err and len(err.splitlines()) == 1
    (run,) = Path("runs").iterdir()
    assert Checkpoint.read(run / "checkpoint.params").state.iteration < 12
    refinedet("train", "--resume", *PLUGIN).assert_success()
    assert_same_run(run, "uninterrupted_run")


def test_resuming_rejects_a_changed_validation_split(shapes):
    shutil.copytree(shapes, "data")
    train_small("data", iterations=1, out="run")
    best_model = Path("run/best.params").read_bytes()
    Path("data/ImageSets/Main/val.txt").write_text("s2_000")
    with pytest.raises(InputError, match="validation labels have changed"):
        train(resume=True, out="run", iterations=2, plugin=PLUGIN[1])
    assert Path("run/best.params").read_bytes() == best_model


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: shutil.move(path, "moved")])
def test_run_directory_that_disappears_is_restored_whole(shapes, remove):
    def remove_directory(event):
        if event.kind == "step" and event.iteration == 4:
            remove("run")

    result = train_small(shapes, epochs=2, out="run", callbacks=[remove_directory])
    assert result.best_model_path.exists() and "starting run" in Path("run/train.log").read_text()
    assert len(train(resume=True, out="run", epochs=3, plugin=PLUGIN[1]).history) == 3


def test_resuming_on_more_devices(shapes, refinedet):
    flags = ("--data", shapes, *STEADY)
    refinedet("train", *flags, "--iterations", 4, "--out", "one").assert_success()
    refinedet("train", *flags, "--iterations", 2, "--out", "three").assert_success()
    refinedet(
        "train", "--resume", "--out", "three", "--iterations", 4, "--gpus", "cpu0,cpu1,cpu2"
    ).assert_success()
    actual, expected = (Checkpoint.read(Path(run, "checkpoint.params")).arrays for run in ("three", "one"))
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-6, err_msg=name)


def test_a_dead_worker_stops_and_saves_the_run(shapes):
    process = launch_training(
        "--data", shapes, "--out", "run", *TINY, *SMALL, "--workers", 2, "--epochs", 1000
    )
    wait_until(lambda: Path("run/settings.yaml").exists() and len(list_child_pids(process)) == 2, process)
    subprocess.run(["kill", "-9", str(list_child_pids(process)[1])], check=True)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and "loader worker died (signal 9)" in err and len(err.splitlines()) == 1
    assert Checkpoint.read(Path("run/checkpoint.params")).state.iteration < 100


def test_divergence_keeps_the_last_finite_checkpoint(uninterrupted_run, refinedet):
    before = (shutil.copytree(uninterrupted_run, Path("run")) / "checkpoint.params").read_bytes()
    outcome = refinedet("train", "--resume", "--out", "run", "--epochs", 8, "--lr", 1e30)
    outcome.assert_error("loss at iteration", "not finite", "_box", status=1)
    assert Path("run/checkpoint.params").read_bytes() == before


def test_resume_without_the_checkpoint_is_rejected(uninterrupted_run, refinedet):
    shutil.copytree(uninterrupted_run, "run", ignore=shutil.ignore_patterns("checkpoint.params"))
    refinedet("train", "--resume", "--out", "run").assert_error("checkpoint.params", "--finetune")


def test_full_disk_is_reported_and_keeps_the_previous_checkpoint(uninterrupted_run, script):
    before = (shutil.copytree(uninterrupted_run, Path("run")) / "checkpoint.params").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 * 2**20, 100 * 2**20))

    outcome = script(
        "train_refinedet.py", "--resume", "--out", "run", "--epochs", 5, preexec_fn=limit_file_size
    )
    outcome.assert_error("checkpoint.params", "disk space", status=1)
    assert Path("run/checkpoint.params").read_bytes() == before and not list(Path("run").glob(".*"))


def test_existing_run_is_not_overwritten_or_modified(shapes, uninterrupted_run, refinedet, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in uninterrupted_run.iterdir()}
    refinedet("train", "--data", shapes, "--out", uninterrupted_run, *SHORT).assert_error("--resume")
    refinedet("train", "--resume", "--out", uninterrupted_run, "--batch-size", 2).assert_error(
        "--batch-size is 4"
    )
    other = write_voc(tmp_path / "other", {"train": make_scenes(12, seed=8), "val": make_scenes(4, seed=2)})
    refinedet("train", "--resume", "--out", uninterrupted_run, "--data", other).assert_error(
        "labels have changed"
    )
    refinedet("demo", "--model", uninterrupted_run / "checkpoint.params").assert_error("best.params")
    assert before == {path: path.stat().st_mtime_ns for path in uninterrupted_run.iterdir()}
    write_file("runs/other/anything", "")
    assert "out: runs/other-2" in refinedet("train", "--data", other, "--dry-run").assert_success()


def test_special_characters_in_a_class_name_with_no_splits_and_a_batch_larger_than_the_data(
    refinedet, tmp_path
):
    data = write_voc(tmp_path / "set", {"x": make_scenes(6, seed=1)}, names=["_猫 $1^{ =A1/..."] * 3)
    assert (
        "held out"
        in refinedet("train", "--data", data, *TINY, "--batch-size", 7, "--iterations", 1).assert_success()
    )
    refinedet("demo", "--model", "runs/set", "--thresh", 0, "--json", "detections.json").assert_success()
    assert {item["class"] for item in read_json("detections.json")[0]["detections"]} == {"_猫 $1^{ =A1/..."}
