"""Combining data sets, and what a run reports about itself."""

import struct
from pathlib import Path

import numpy as np
import pytest
from support import PLUGIN, SHAPES, make_scenes, train_small, write_coco, write_voc
from tensorboardX.proto.event_pb2 import Event

from refinedet_gluon import DetectionLoader, check_data, evaluate, train
from refinedet_gluon.data.combined_source import open_source
from refinedet_gluon.data.splits import load_training_data


@pytest.fixture
def paths():
    write_coco(Path("a"), {"train": make_scenes(5, seed=1), "val": make_scenes(2, seed=2)})
    write_voc(Path("b,c"), {"trainval": make_scenes(4, seed=3)}, names=("Wedge", "person", "box"))
    return ["a", "b,c"]


def read_scalars(directory):
    """Parses TensorBoard's records: a length, its checksum, an event and its checksum."""
    scalars = {}
    for path in Path(directory).glob("events.out.tfevents.*"):
        content = path.read_bytes()
        while content:
            [length] = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    return scalars


def test_classes_are_combined_by_name(paths):
    alone, report = [check_data(path).classes for path in paths], check_data(paths)
    assert list(report.classes) == [*SHAPES, "person"] and report.images == 11
    assert report.classes["wedge"] == alone[0]["wedge"] + alone[1]["Wedge"]


def test_data_set_that_lists_its_training_images_as_val_gets_a_holdout(paths):
    scenes = make_scenes(6, seed=4)
    write_voc(Path("same"), {"train": scenes, "val": scenes})
    first, second, combined = (load_training_data(open_source(x)) for x in ("a", "same", ["a", "same"]))
    assert [sample.image for sample in combined.val] == [sample.image for sample in first.val + second.val]


def test_combined_run_resumes_and_logs_the_score_that_evaluation_gives(paths):
    train_small(paths, iterations=1, out="run")
    result = train(resume=True, out="run", iterations=2, plugin=PLUGIN[1])
    assert "8 training images" in Path("run/train.log").read_text()
    scores = evaluate(paths, result.best_model_path, split="val", metric="coco", plugin=PLUGIN[1])
    assert (scores.map, scores.images, scores.precision) == (result.history[-1]["map"], 3, "fp32")
    scalars = read_scalars("run")
    for row in result.history:
        assert scalars["val/map", row["iteration"]] == pytest.approx(row["map"])
        assert scalars["train/odm_box", row["iteration"]] == pytest.approx(row["odm_box"])


def test_dry_run_shows_classes_and_devices(refinedet, paths):
    flags = ("--data", paths[0], "--data", paths[1], "--dry-run", "--gpus", "0,1,2,3")
    output = refinedet("train", *flags).assert_success()
    assert (
        "kept (1): person" in output
        and "added (3): box, disc, wedge" in output
        and "dropped (19): aero" in output
    )
    assert "fp32 on gpu(0), gpu(1), gpu(2), gpu(3); 2 images per device" in output


@pytest.mark.parametrize("mode", [["--dry-run"], []])
@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--pretrained", "missing.safetensors"], "missing.safetensors"),
        (["--pretrained", __file__], "safetensors"),
        (["--teacher", "missing.params"], "missing.params"),
        (["--gpus", "cpu0,cpu1,cpu2,cpu3", "--batch-size", 2], "4 devices"),
        (["--precision", "fp16"], "fp16"),
        (["--precision", "int8"], "int8"),
        (["--tiles"], "did you mean --tile?"),
        (["--flap"], "--flip?"),
        (["--size"], "see --help"),
    ],
)
def test_dry_run_rejects_what_the_run_rejects(refinedet, shapes, flags, expected_text, mode):
    refinedet("train", "--data", shapes, *flags, *mode).assert_error(expected_text)


def test_loader_for_own_loops_gives_new_epochs_for_any_worker_count(shapes):
    loaders = [DetectionLoader(shapes, (96, 64), batch_size=5, workers=count, mosaic=0.5) for count in (0, 1)]
    first, second, parallel = list(loaders[0]), list(loaders[0]), list(loaders[1])
    assert (len(first), len(loaders[0].val_samples), loaders[0].classes) == (3, 4, SHAPES)
    assert first[0].images.shape == (5, 3, 64, 96) and not np.array_equal(first[0].images, second[0].images)
    for expected, actual in zip(first[-1], parallel[-1], strict=True):
        np.testing.assert_array_equal(actual, expected)
