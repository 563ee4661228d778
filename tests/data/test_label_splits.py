"""Split lists, and images on both sides of a split."""

import pytest
from label_files import (
    BLOCK,
    DISC,
    VOC_FILES,
    YOLO_FILES,
    assert_reported,
    encode_image,
    format_xml,
    read_files,
)


@pytest.mark.parametrize(
    "files",
    [
        YOLO_FILES
        | {
            "obj.data": "train = data/one.txt\nvalid=data/two.txt",
            "one.txt": "data/obj/a.jpg\ngone/c.jpg",
            "two.txt": "C:\\obj\\b 1.jpg",
        },
        YOLO_FILES | {"data.yaml": "train: [obj/a.jpg]\nval:\n- obj/b 1.jpg\nnames: obj.names"},
        YOLO_FILES | {"train.txt": "obj/a.jpg obj/a.txt", "val.txt": "obj/b 1.jpg 1,2,3,4,0"},
        VOC_FILES | {"train.txt": "obj/a.jpg xml/a.xml", "val.txt": "b 1"},
        VOC_FILES
        | {"Main/disc_train.txt": "a  1", "Main/block_train.txt": "a.jpg -1", "Main/disc_val.txt": "b 1 -1"},
    ],
)
def test_split_lists(files):
    boxes, splits, _ = read_files(files)
    assert boxes == {"obj/a.jpg": [DISC], "obj/b 1.jpg": [BLOCK]}
    assert splits == {"obj/a.jpg": "train", "obj/b 1.jpg": "val"}


def test_csv_column_names_the_split():
    rows = "split,filename,class,xmin,ymin,xmax,ymax\nTRAIN,a.jpg,disc,1,1,9,9\ntest,b.jpg,disc,1,1,9,9"
    assert read_files({"a.jpg": None, "b.jpg": None, "x.csv": rows})[1] == {"a.jpg": "train", "b.jpg": "test"}


def test_split_lists_name_subdirectories():
    files = {"ImageSets/Main/train.txt": "monday/1", "ImageSets/Main/val.txt": "tuesday/1\nmonday/2"}
    for name, box in (("monday/1", DISC), ("tuesday/1", BLOCK), ("tuesday/2", BLOCK)):
        files |= {f"JPEGImages/{name}.jpg": None, f"Annotations/{name}.xml": format_xml(box)}
    _, splits, dataset = read_files(files)
    assert splits == {"JPEGImages/monday/1.jpg": "train", "JPEGImages/tuesday/1.jpg": "val"}
    assert_reported(dataset, "tuesday/2.jpg", "no split")


def test_identical_images_across_splits_are_named():
    files = {f"{name}.xml": format_xml(DISC) for name in ("train/a", "val/b", "val/c")}
    dataset = read_files(
        files | {"train/a.bmp": None, "val/b.bmp": encode_image("train/a.bmp"), "val/c.bmp": None}
    )[2]
    assert len(dataset.problems) == 1
    assert_reported(dataset, "a.bmp", "b.bmp")
