"""A mistaken output path never overwrites a user's file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PHOTO, ROOT, make_scenes, write_coco, write_file

from refinedet_gluon.weights.model_file import SHIPPED_MODEL

LABELS = "set/annotations/instances_val2017.json"


@pytest.mark.parametrize(
    ("arguments", "input_path"),
    [
        (["check", "--data", "set", "--json"], LABELS),
        (["check", "--data", "set", "--sheet"], "set/val2017/s0_000.jpg"),
        (["eval", "--data", "set", "--json"], LABELS),
        (["eval", "--data", "set", "--save-detections"], LABELS),
        (["eval", "--data", "set", "--plots"], LABELS),
        (["eval", "--data", "set", "--detections", "results.json", "--json"], "results.json"),
        (["demo", PHOTO, "--json"], "set/val2017/s0_000.jpg"),
    ],
)
def test_output_flag_that_names_an_input_is_rejected(refinedet, arguments, input_path):
    write_coco(Path("set"), {"val": make_scenes(2, seed=0)})
    write_file("results.json", '[{"image_id": 0, "category_id": 2, "score": 1, "bbox": [1, 1, 9, 9]}]')
    before = Path(input_path).read_bytes()
    refinedet(*arguments, input_path).assert_error(arguments[-1], input_path)
    assert Path(input_path).read_bytes() == before


def test_model_named_like_an_export_is_not_overwritten(refinedet):
    shutil.copy(SHIPPED_MODEL, "cells-0000.params")
    refinedet("export", "--model", "cells-0000.params", "--out", "cells").assert_error("would replace")
    assert "1 person" in refinedet("demo", "--model", "cells-0000.params").assert_success()


def test_resume_rejects_several_matching_runs(refinedet, tmp_path):
    for name in ("first", "second"):
        write_file(f"runs/{name}/settings.yaml", f"data: {tmp_path}/set")
        write_file(f"runs/{name}/train.log", "")
    refinedet("train", "--data", "set", "--resume").assert_error("runs/first", "runs/second", "--out")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["check", "--data", "set", "--sheet"], "photo.jpg"),
        (["export", "--out"], "a.onnx"),
        (["export", "--out"], "a.mar"),
    ],
)
def test_file_that_another_program_wrote_is_not_replaced(refinedet, arguments, name):
    write_coco(Path("set"), {"val": make_scenes(2, seed=0)})
    write_file(name, PHOTO.read_bytes())
    refinedet(*arguments, name).assert_error(name, "would replace")
    assert Path(name).read_bytes() == PHOTO.read_bytes()


@pytest.mark.parametrize("name", ["sheet.jpg", "sheet.png"])
def test_earlier_sheet_is_replaced(refinedet, shapes, name):
    for _ in range(2):
        refinedet("check", "--data", shapes, "--sheet", name).assert_success()


def test_two_outputs_cannot_share_a_path(refinedet, shapes):
    refinedet("eval", "--data", shapes, "--save-detections", "x.json", "--json", "./x.json").assert_error(
        "--json", "--save-detections"
    )


def test_any_class_and_image_name_survives_voc_results_and_the_terminal(refinedet):
    names = ["я" * 53, "圆" * 200, "圆" * 201, "a/b_det_c_d\x1b[2J", "50%41"]
    images = [{"id": name, "file_name": "a.jpg"} for name in ["two\nlines"]]
    annotations = [
        {"image_id": "two\nlines", "category_id": n, "bbox": [n, 1, 9, 9], "score": 1} for n in range(5)
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(names)]
    write_file("set/a.jpg", PHOTO.read_bytes())
    write_file(
        "set/x.json", json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    write_file("r.json", json.dumps(annotations))
    refinedet("eval", "--data", "set", "--detections", "r.json", "--save-detections", "voc").assert_success()
    output = refinedet("eval", "--data", "set", "--detections", "voc").assert_success()
    assert (
        "mAP 1.0000" in output and "\x1b" not in output + refinedet("check", "--data", "set").assert_success()
    )


def test_full_standard_output_is_a_one_line_error():
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            [sys.executable, ROOT / "demo.py"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 1 and process.stderr.count("\n") == 1 and "standard output" in process.stderr
