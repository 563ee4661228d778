"""What the `finetune` recipe derives from the data, and a model that detects in tiles."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from support import PLUGIN, SMALL, Scene, assert_same_detections, read_json, write_file, write_voc

from refinedet_gluon import Detector, check_data, evaluate, export, train
from refinedet_gluon.deploy.archive import run_archive_inference


def make_slides(count, seed, size_hw, side):
    """Discs of two colours with diameter `side`, at random cells of a grid."""
    rng, scenes = np.random.default_rng(seed), []
    for index in range(count):
        pixels, objects = np.full((*size_hw, 3), 40, np.uint8), []
        row_count, column_count = (length // (3 * side) for length in size_hw)
        for cell in rng.choice(row_count * column_count, 12, replace=False).tolist():
            y, x = (3 * side * i + int(rng.integers(2 * side)) for i in divmod(cell, column_count))
            color = [(250, 90, 90), (90, 250, 90)][class_id := len(objects) % 2]
            cv2.circle(pixels, (x + side // 2, y + side // 2), side // 2, color, -1)
            objects.append((class_id, x, y, x + side + 1, y + side + 1))
        scenes.append(Scene(f"s{seed}_{index}", pixels, objects))
    return scenes


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    splits = {name: make_slides(2, seed, (3000, 4000), 20) for seed, name in enumerate(("train", "val"))}
    return write_voc(tmp_path_factory.mktemp("slides"), splits)


def test_plan_is_printed_and_its_settings_reproduce_it(shapes, refinedet):
    printed = refinedet("train", "--data", shapes, "--dry-run").assert_success()
    expected = {
        "data_shape": "160x128",
        "window": "160x128",
        "tile": None,
        "loss": "aligned",
        "metric": "coco",
    }
    assert yaml.safe_load(printed).items() >= expected.items()
    assert "input size 160x128" in printed and "windows of 160x128" in printed
    assert (
        refinedet("train", "--config", write_file("a.yaml", printed), "--dry-run").assert_success() == printed
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"data_shape": 512}, {"data_shape": "512", "tile": None}),
        ({"tile": 320}, {"data_shape": "320", "tile": "320"}),
        ({"tile": "none"}, {"data_shape": "1184x896", "tile": "none"}),
        ({"max_expand": 2}, {"window": None, "tile": None, "mosaic": 0}),
        ({"window": 96, "mosaic": 0}, {"window": "96", "mosaic": 0}),
        ({"epochs": 3}, {"iterations": None, "val_every": 1, "early_stopping": 0}),
        ({"minutes": 3}, {"iterations": None, "epochs": None}),
        ({"freeze": "none", "anchor_scale": 2}, {"freeze": "none", "anchor_scale": 2}),
        ({"pretrained": "none"}, {"freeze": None}),
        ({"detector": "ssd"}, {"data_shape": "300", "window": None}),
        ({"recipe": "voc"}, {"data_shape": "320", "window": None, "freeze": None, "metric": None, "vote": 0}),
    ],
)
def test_options_override_the_plan(slides, options, expected):
    assert train(slides, dry_run=True, **options).settings.items() >= expected.items()


def test_tiny_objects_get_tiles_and_a_size_that_hides_them_gets_a_warning(slides, refinedet):
    printed = refinedet("train", "--data", slides, "--dry-run").assert_success()
    assert "input size 640 for each tile of 640 image pixels" in printed and "warning" not in printed
    assert (
        "warning" in refinedet("train", "--data", slides, "--dry-run", "--data-shape", 320).assert_success()
    )
    anchors = check_data(slides).anchors
    assert (anchors.tile, anchors.coverage) == ("640", 1)
    refinedet("train", "--data", slides, "--tile", 640, "--window", "none").assert_error("--tile", "--window")


def test_model_trained_on_tiles_tiles_in_every_interface(refinedet):
    splits = {"train": make_slides(6, 0, (400, 600), 24), "val": make_slides(2, 1, (400, 600), 24)}
    data, image = write_voc(Path("data"), splits), Path("data/JPEGImages/s1_0.jpg")
    flags = ("--tile", 192, "--data-shape", 160, "--window", 96, "--iterations", 160, "--val-every", 999)
    refinedet("train", "--data", data, *SMALL, *flags, "--lr", 4e-3, "--out", "run").assert_success()
    history = train(resume=True, out="run").history
    assert evaluate(data, "run", metric="voc12").map > 0.9
    assert evaluate(data, "run", metric="coco").map == pytest.approx(history[-1]["map"], abs=0.02)

    detector = Detector.load("run", precision="fp32")
    assert detector.spec.antialias
    expected = detector(image)
    assert detector.thresh == history[-1]["threshold"] and len(expected) in range(11, 14)
    for model in ("run", export("run", out="symbol")[0]):
        refinedet(
            "demo", image, "--model", model, *PLUGIN, "--precision", "fp32", "--json", "a.json"
        ).assert_success()
        assert_same_detections(read_json("a.json")[0]["detections"], expected.to_json())
    archive = export("run", out="model.mar")[0]
    pixels = cv2.imread(str(image), cv2.IMREAD_COLOR_RGB)
    assert_same_detections(
        run_archive_inference(archive, [pixels], detector.classes)[0].to_json(), expected.to_json()
    )
