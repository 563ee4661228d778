from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support import PHOTO, read_json, write_file, write_rotated_image

from refinedet_gluon import check_data


def read_tree(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


@pytest.mark.parametrize("out", ["set", "in"])
@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco"])
def test_labels_are_read_back_and_never_replaced(refinedet, label_format, out):
    write_rotated_image("in/day 1/é.jpg", np.asarray(Image.open(PHOTO))[:500], 6)
    write_file("in/a.jpg", PHOTO.read_bytes())
    Image.new("RGB", (64, 48)).save("in/a.png" if out == "set" else "in/blank.png")
    flags = ("--labels", label_format, "--out", out, "--json", "detections.json", "--classes", "dog,person")
    refinedet("demo", "in", *flags).assert_success()
    report = check_data(out)
    assert report.problems == [] and (report.images, report.boxes, report.format) == (3, 2, label_format)
    expected = sorted(item["box"] for row in read_json("detections.json") for item in row["detections"])
    np.testing.assert_allclose(
        sorted(box[1:] for sample in report.samples for box in sample["boxes"]), expected, atol=0.02
    )
    assert {(row["width"], row["height"]) for row in read_json("detections.json")} == {
        (512, 500),
        (512, 600),
        (64, 48),
    }
    if label_format == "coco":
        assert len(COCO(Path(out, "annotations/instances_default.json")).anns) == 2

    before = read_tree(out)
    Image.open(PHOTO).crop((0, 0, 500, 500)).save("in/classes.jpg" if out == "set" else "in/b.jpg")
    assert "3 images already have labels" in refinedet("demo", "in", *flags, "--thresh", 0.3).assert_success()
    assert read_tree(out).items() >= before.items()
    assert (check_data(out).images, check_data(out).problems) == (4, [])


def test_existing_class_list_keeps_its_numbers(refinedet):
    write_file("set/classes.txt", "hat\nperson\n")
    refinedet("demo", PHOTO, "--labels", "yolo", "--out", "set").assert_error("aeroplane", "--classes")
    refinedet("demo", PHOTO, "--labels", "yolo", "--out", "set", "--classes", "person").assert_success()
    assert check_data("set").classes == {"hat": 0, "person": 1}
    refinedet("demo", PHOTO, "--labels", "voc", "--out", "set").assert_error("already has yolo labels")
