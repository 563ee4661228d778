"""Class lists and category ids."""

import json

import pytest
from label_files import (
    BLOCK_ROW,
    CLASS_LIST,
    DISC,
    DISC_BBOX,
    DISC_ROW,
    assert_reported,
    format_coco,
    format_xml,
    read_files,
)
from support import write_file

from refinedet_gluon import evaluate


@pytest.mark.parametrize("root_files", [{}, {"data.yaml": "names: [disc, block]"}])
def test_class_list_applies_to_its_own_directory(root_files):
    files = {
        "1/a.jpg": None,
        "1/a.txt": DISC_ROW,
        "1/classes.txt": CLASS_LIST,
        "2/classes.txt": "block\ndisc",
    }
    files |= {"2/images/a.jpg": None, "2/labels/a.txt": "1" + DISC_ROW[1:]}
    assert read_files(files | root_files)[0] == {"1/a.jpg": [DISC], "2/images/a.jpg": [DISC]}


def test_each_data_yaml_applies_to_its_own_directory():
    files = {}
    for name in ("disc", "block"):
        files |= {
            f"{name}/data.yaml": f"train: images\nnames: [{name}]",
            f"{name}/images/a.jpg": None,
            f"{name}/labels/a.txt": DISC_ROW,
        }
    assert read_files(files)[0] == {f"{name}/images/a.jpg": [(name, *DISC[1:])] for name in ("disc", "block")}


def test_data_yaml_names_a_directory_elsewhere():
    read_files({"images/train/a.jpg": None, "labels/train/a.txt": DISC_ROW, "classes.txt": CLASS_LIST})
    boxes, _, _ = read_files({"data.yaml": "path: ../set\ntrain: images/train\nnames: [disc]"}, "project")
    assert boxes == {"../set/images/train/a.jpg": [DISC]}


@pytest.mark.parametrize("first_name", ["shapes", "disc", "__background__"])
def test_parent_and_background_categories_are_not_classes(first_name):
    categories = [
        {"id": 0, "name": first_name},
        {"id": 1, "name": "disc", "supercategory": "shapes"},
        {"id": 2, "name": "block"},
    ]
    dataset = read_files({"a.jpg": None, "x.json": format_coco([("a.jpg", DISC_BBOX)], categories)})[2]
    assert (dataset.classes, dataset.category_ids) == (("disc", "block"), (1, 2))
    results = [{"image_id": 0, "category_id": n, "score": n, **DISC_BBOX} for n in (0, 1)]
    assert evaluate("set", detections=write_file("r.json", json.dumps(results))).map == pytest.approx(1)


def test_class_outside_class_names_is_reported_with_its_file():
    files = {"a.jpg": None, "a.xml": format_xml(DISC, ("blokc", 1, 1, 9, 9))}
    assert_reported(read_files(files, class_names="disc,block")[2], "a.xml", "blokc")


@pytest.mark.parametrize(("first_id", "result_count"), [(0, 1), (0, 2), (1, 1), (1, 2)])
def test_results_numbered_from_zero_or_one_score_alike(caplog, first_id, result_count):
    read_files({"a.jpg": None, "a.txt": f"{DISC_ROW}\n{BLOCK_ROW}", "classes.txt": CLASS_LIST})
    results = [
        {"image_id": "a", "category_id": first_id + n, "score": 1, "bbox": box}
        for n, box in enumerate([[10, 10, 40, 30], [40, 30, 50, 40]])
    ]
    result = evaluate("set", detections=write_file("r.json", json.dumps(results[:result_count])))
    assert result.per_class == {"disc": 1, "block": result_count - 1}
    assert ("off by +1" in caplog.text) == (first_id == 1)
