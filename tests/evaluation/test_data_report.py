import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import (
    SHAPES,
    format_voc_xml,
    make_scenes,
    read_json,
    write_coco,
    write_file,
    write_lst,
    write_rec,
    write_voc,
    write_yolo,
)

from refinedet_gluon import DataReport, InputError, check_data

SPLITS = {"train": make_scenes(6, seed=1), "val": make_scenes(2, seed=2)}
JPEG = SPLITS["train"][0].jpeg()


@pytest.mark.parametrize(
    ("write_dataset", "data", "file_pattern"),
    [
        (write_voc, "set", "JPEGImages/{name}.jpg"),
        (write_coco, "set", "{split}2017/{name}.jpg"),
        (write_yolo, "set/data.yaml", "images/{split}/{name}.jpg"),
        (write_rec, "set", "{split}.rec"),
    ],
)
def test_report_lists_the_written_samples(write_dataset, data, file_pattern):
    write_dataset(Path("set"), SPLITS)
    report = check_data(data)
    assert (report.images, report.background_images, report.boxes, report.problems) == (8, 1, 14, [])
    assert report.classes == {"box": 4, "disc": 6, "wedge": 4}
    assert {name: counts.boxes for name, counts in report.splits.items()} == {"train": 10, "val": 4}
    expected = [(split, scene) for split, scenes in SPLITS.items() for scene in scenes]
    for sample, (split, scene) in zip(report.samples, expected, strict=True):
        assert (sample["file"], sample["split"]) == (file_pattern.format(split=split, name=scene.name), split)
        assert ("offset" in sample) == (write_dataset is write_rec)
        boxes = [(SHAPES.index(name), *box) for name, *box in sample["boxes"]]
        np.testing.assert_allclose(boxes, scene.objects, atol=1e-3)


def test_image_in_two_splits_is_listed_once():
    write_voc(Path("set"), {"trainval": [*SPLITS["train"], *SPLITS["val"]], **SPLITS})
    assert sorted(sample["split"] for sample in check_data("set").samples) == ["train"] * 6 + ["val"] * 2


def test_function_matches_command_and_writes_only_named_files(refinedet, capsys, tmp_path):
    write_file("set/a.jpg", JPEG)
    write_file("set/a.xml", format_voc_xml([("speck", 11, 11, 16, 15), ("speck", 7, 7, 7, 7)]))
    assert check_data("set").anchors.coverage == 1  # at the size and anchor scale that training would choose
    report = check_data(Path("set"), seed=3, data_shape=320, anchor_scale=1)
    assert capsys.readouterr() == ("", "") and [path.name for path in tmp_path.iterdir()] == ["set"]
    assert isinstance(report, DataReport)
    assert report.samples == [{"file": "a.jpg", "split": None, "boxes": [["speck", 10, 10, 16, 15]]}]
    assert [problem.category for problem in report.problems] == ["boxes skipped"]
    assert (report.anchors.coverage, report.anchors.suggestions[0]) == (0, ("anchor_scale", 0.5, 1))

    flags = ("--data-shape", 320, "--anchor-scale", 1)
    out = refinedet("check", "--data", "set", *flags, "--seed", 3, "--json", "report.json").assert_success()
    assert "cover 0.0%" in out and "--anchor-scale 0.5: 100.0%" in out and "--data-shape" in out
    expected = read_json("report.json")
    assert expected["samples"] == report.samples and expected["problems"][0]["effect"] == "boxes skipped"
    assert expected["anchors"]["suggestions"]["--anchor-scale 0.5"] == 1

    check_data(
        "set", seed=3, data_shape=320, anchor_scale=1, json="report.json", sheet="sheet.jpg"
    )  # an earlier report may be replaced
    assert read_json("report.json") == expected
    sheet = Path("sheet.jpg").read_bytes()
    assert len(sheet) > 10_000 and sheet == Path("runs/check/samples.jpg").read_bytes()
    assert check_data("set", anchor_scale=0.5, sheet="sheet.jpg").anchors.coverage == 1
    assert Path("sheet.jpg").read_bytes() != sheet


@pytest.mark.parametrize("class_names", [["x", "y,z", "w"], np.array(["x", "y,z", "w"]), Path("names")])
def test_class_names_as_list_or_path(class_names):
    write_file("names", "x\ny,z\nw\n")
    assert list(check_data(write_lst(Path("set"), SPLITS), class_names=class_names).classes) == [
        "x",
        "y,z",
        "w",
    ]


@pytest.mark.parametrize("class_names", [3, {0: "x"}, {"x", "y"}, [], ["x", " "]])
def test_invalid_class_names_are_rejected(shapes, class_names):
    with pytest.raises(InputError, match=r"^class_names"):
        check_data(shapes, class_names=class_names)


@pytest.mark.parametrize(
    ("name", "value", "keyword_text", "flag_text"),
    [
        ("min_crop", 7, "min_crop=7: expected a number", "--min-crop"),
        ("sheets", "a.jpg", "unknown option sheets; did you mean sheet?", "did you mean --sheet?"),
        ("option", 3, "unknown option option; choose from", "unknown flag --option"),
        ("epochs", 3, "unknown option epochs", "--epochs"),
        ("sheet", "a.txt", "sheet='a.txt': expected", "--sheet a.txt"),
        ("sheet", "set/a.jpg", "sheet='set/a.jpg': this would replace", "--sheet set/a.jpg"),
        ("json", "set/a.xml", "json='set/a.xml': this would replace", "--json set/a.xml"),
    ],
)
def test_errors_name_the_keyword_or_the_flag(refinedet, name, value, keyword_text, flag_text):
    files = {"set/a.jpg": JPEG, "set/a.xml": format_voc_xml([("a", 1, 1, 9, 9)]).encode()}
    for path, content in files.items():
        write_file(path, content)
    with pytest.raises(InputError, match=re.escape(keyword_text)):
        check_data("set", **{name: value})
    refinedet("check", "--data", "set", f"--{name.replace('_', '-')}", value).assert_error(flag_text)
    assert {path: Path(path).read_bytes() for path in files} == files


def test_data_without_boxes_is_rejected_with_its_problems(refinedet):
    write_file("set/a.jpg", JPEG)
    write_file("set/a.xml", format_voc_xml([("a", 7, 7, 7, 7)]))
    outcome = refinedet("check", "--data", "set")
    outcome.assert_error("none of its 1 usable images has a box")
    assert "has no area" in outcome.out


@pytest.mark.parametrize(
    ("name", "image_count", "box_count"),
    [("yolo_cells", 80, 1497), ("bccd", 364, 4886), ("coco_mini", 120, 1172)],
)
def test_counts_of_real_data(shared, name, image_count, box_count):
    report = check_data(shared / "data" / name)
    assert report.images == len(report.samples) == image_count
    assert report.boxes == sum(report.classes.values()) == box_count


def test_data_with_only_crowd_boxes_is_rejected(refinedet):
    write_file("set/a.jpg", JPEG)
    labels = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "a"}]}
    labels["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "iscrowd": 1}]
    write_file("set/labels.json", json.dumps(labels))
    refinedet("check", "--data", "set").assert_error("has a box")
