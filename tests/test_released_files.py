"""The models, checkpoint and exports that the first release wrote still open.

The committed files are from `record_v1_run.py`. The other tests need the larger ones beside the checkout.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import oracles
import pytest
from record_v1_run import DEMO_FLAGS, ITERATION_COUNT, RESUME_FLAGS, V1_DIRECTORY, write_dataset
from support import assert_same_detections, compute_relative_error, compute_weight_delta, read_json

from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.weights.params_file import read_params


@pytest.fixture
def v1_run():
    """Copies the committed run, its plugin and its data set to the working directory."""
    shutil.copytree(V1_DIRECTORY / "run", "run")
    shutil.copy(V1_DIRECTORY / "plugin.py", ".")
    write_dataset(Path())


def test_committed_model_gives_recorded_detections(v1_run, refinedet):
    refinedet("demo", *DEMO_FLAGS).assert_success()
    recorded = read_json(V1_DIRECTORY / "detections.json")
    for actual, expected in zip(read_json("detections.json"), recorded, strict=True):
        assert expected["detections"]
        assert_same_detections(actual["detections"], expected["detections"], 0.5, 0.01)


def test_committed_checkpoint_resumes_with_the_recorded_update(v1_run, refinedet):
    initial_weights = read_params("run/checkpoint.params", "checkpoint")[1]
    assert f"after iteration {ITERATION_COUNT}" in refinedet("train", *RESUME_FLAGS).assert_success()
    assert Checkpoint.read(Path("run/checkpoint.params")).state.iteration == ITERATION_COUNT + 4
    rows = csv.DictReader(Path("run/metrics.csv").read_text().splitlines())
    assert [int(row["iteration"]) for row in rows] == [200, ITERATION_COUNT, ITERATION_COUNT + 4]
    actual, expected = (
        read_params(path, "model")[1] for path in ("run/last.params", V1_DIRECTORY / "resumed.params")
    )
    initial_ema = {name: initial_weights[f"average/{name}"] for name in expected if "running" not in name}
    assert compute_relative_error(*(compute_weight_delta(x, initial_ema) for x in (actual, expected))) < 0.02


@pytest.fixture
def released(shared):
    return shared / "released/v1"


@pytest.fixture
def detect_images(released, script):
    """Returns a function that gives (actual, recorded) detections for each image. Plugins need a new process."""
    recorded = read_json(released / "detections.json")

    def detect(model, *flags):
        images = [released / "run" / ".." / item["image"] for item in recorded]
        script(
            "demo.py", *images, "--model", released / model, "--json", "actual.json", "--no-pictures", *flags
        ).assert_success()
        return [
            (a["detections"], b["detections"])
            for a, b in zip(read_json("actual.json"), recorded, strict=True)
        ]

    return detect


@pytest.mark.parametrize("model", ["run/best.params", "model-symbol.json", "model.onnx"])
def test_model_gives_recorded_detections(released, detect_images, model):
    if model.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    plugin = ("--plugin", released / "tiny.py") if model.endswith(".params") else ()
    for actual, expected in detect_images(model, "--precision", "fp32", "--thresh", 0.5, *plugin):
        assert expected
        assert_same_detections(actual, expected, pixels=0.5, score=0.01)


def test_int8_export_gives_nearly_the_recorded_detections(detect_images):
    matches = [
        any(
            item["class"] == other["class"]
            and abs(item["score"] - other["score"]) < 0.15
            and oracles.compute_iou(item["box"], other["box"]) > 0.7
            for other in actual
        )
        for actual, expected in detect_images("int8-symbol.json", "--thresh", 0.35)
        for item in expected
    ]
    assert np.mean(matches) >= 0.9


def test_checkpoint_resumes(released, shared, script):
    shutil.copytree(released / "run", "run", copy_function=shutil.copyfile)
    Path("run").chmod(0o755)
    flags = ("--plugin", released / "tiny.py", "--data", shared / "data/yolo_cells", "--epochs", 42)
    assert (
        "after iteration 300"
        in script("train_refinedet.py", "--resume", "--out", "run", *flags).assert_success()
    )
    assert Checkpoint.read(Path("run/checkpoint.params")).state.iteration == 315
    *_, before, after = csv.DictReader(Path("run/metrics.csv").read_text().splitlines())
    assert (before["iteration"], after["iteration"]) == ("300", "315")
    assert float(after["map"]) == pytest.approx(float(before["map"]), abs=0.05)
