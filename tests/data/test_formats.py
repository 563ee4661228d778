import json
import shutil
import struct

import numpy as np
import pytest
from support import (
    SHAPES,
    format_voc_xml,
    make_scenes,
    pack_record,
    read_json,
    write_coco,
    write_file,
    write_lst,
    write_rec,
    write_rotated_image,
    write_voc,
    write_yolo,
)

from refinedet_gluon import InputError
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.problems import WarningCategory
from refinedet_gluon.data.records import read_record
from refinedet_gluon.data.sample import MAX_BOXES
from refinedet_gluon.data.splits import load_evaluation_data, load_training_data
from refinedet_gluon.runtime.framework import mx

SPLITS = {"train": make_scenes(7, seed=1), "val": make_scenes(3, seed=2)}
JPEG = SPLITS["train"][0].jpeg()  # 160 wide, 120 high
WRITERS = [write_voc, write_coco, write_yolo, write_lst, write_rec]


def assert_dataset_equals(dataset, splits=SPLITS):
    assert dataset.classes == SHAPES
    assert set(dataset.splits) == set(splits)
    for name, scenes in splits.items():
        assert len(dataset.splits[name]) == len(scenes)
        for sample, scene in zip(dataset.splits[name], scenes, strict=True):
            actual = np.column_stack([sample.class_ids, sample.boxes])
            np.testing.assert_allclose(actual, np.reshape(scene.objects, (-1, 5)), atol=1e-4)
            with sample.image.open() as file:
                assert file.read() == scene.jpeg()


def join_messages(dataset, category):
    return "\n".join(problem.message for problem in dataset.problems if problem.category is category)


@pytest.mark.parametrize("write_dataset", WRITERS)
def test_every_format_gives_the_same_samples(tmp_path, write_dataset):
    dataset = DataSource(write_dataset(tmp_path / "dätä set", SPLITS)).read()
    assert_dataset_equals(dataset)
    assert dataset.problems == []


@pytest.mark.parametrize("write_dataset", WRITERS)
def test_files_saved_on_windows(tmp_path, write_dataset):
    for path in list(write_dataset(tmp_path, SPLITS).rglob("*.*")):
        if path.suffix == ".jpg":
            path.rename(path.with_suffix(".JPG"))
        elif path.suffix not in (".rec", ".idx"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    write_file(tmp_path / "__MACOSX/._junk.xml", b"\0\5")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert_dataset_equals(DataSource(tmp_path).read())
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}


@pytest.mark.parametrize(
    ("write_dataset", "file"),
    [(write_coco, "annotations/instances_val2017.json"), (write_rec, "val.rec"), (write_lst, "val.lst")],
)
def test_single_label_file_as_data(tmp_path, write_dataset, file):
    assert_dataset_equals(DataSource(write_dataset(tmp_path, SPLITS) / file).read(), {"val": SPLITS["val"]})
    data = load_training_data(DataSource(tmp_path / file))
    assert len(data.train) + len(data.val) == 3 and not set(data.train) & set(data.val)


def test_voc_in_arbitrary_directories_with_names_reused_between_splits(tmp_path):
    for split, directory in (("train", "Training"), ("val", "valid")):
        for index, scene in enumerate(SPLITS[split]):
            objects = [(SHAPES[k], x1 + 1, y1 + 1, x2, y2) for k, x1, y1, x2, y2 in scene.objects]
            write_file(
                tmp_path / f"boxes/{directory}/写真{index}.XML",
                format_voc_xml(objects, "<filename>写真0.jpg</filename>"),
            )
            write_file(tmp_path / f"photos/{directory}/写真{index}.jpeg", scene.jpeg())
            write_file(tmp_path / f"masks/{directory}/写真{index}.png", b"")
    assert_dataset_equals(DataSource(tmp_path).read())


def test_missing_image_is_not_paired_with_same_name_in_another_split(tmp_path):
    for split in ("train", "val"):
        for name in "123":
            write_file(tmp_path / split / f"{name}.xml", format_voc_xml([("a", 1, 1, 9, 9)]))
            write_file(tmp_path / split / f"{name}.jpg", JPEG)
    (tmp_path / "val/2.jpg").unlink()
    dataset = DataSource(tmp_path).read()
    assert [sample.image_id for sample in dataset.splits["val"]] == ["1", "3"]
    assert "val/2.xml" in join_messages(dataset, WarningCategory.IMAGE_SKIPPED)


def test_invalid_voc_annotations_are_repaired_or_skipped(tmp_path):
    objects = [
        ("a", 0, 0, 20.5, 30),
        ("a", 150, 100, 400, 300),
        ("a", 50, 60, 11, 21),
        ("a", 7, 7, 7, 7),
        ("a", 300, 1, 310, 9),
    ]
    xml = format_voc_xml(
        objects, "<size><width>0</width><height>0</height></size><filename>gone.jpg</filename>"
    )
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    write_file(tmp_path / "a.xml", xml.replace("<object>", f"<object>{part}<difficult>1</difficult>", 1))
    write_file(
        tmp_path / "renamed.xml",
        format_voc_xml([], "<filename>b.jpg</filename><size><width>9</width><height>9</height></size>"),
    )
    write_file(tmp_path / "cut.xml", xml[:50])
    write_file(tmp_path / "comma.xml", format_voc_xml([("a", "1,500", 1, 9, 9)]))
    write_file(
        tmp_path / "crowded.xml", format_voc_xml([("a", 1, 1, 9, 9 + n) for n in range(MAX_BOXES + 1)])
    )
    write_file(tmp_path / "short.xml", format_voc_xml([]))
    write_file(tmp_path / "short.jpg", JPEG[:2000])
    for name in ("a", "b", "cut", "comma", "crowded", "empty"):
        write_file(tmp_path / f"{name}.jpg", JPEG)

    dataset = DataSource(tmp_path).read()
    first, renamed, background = dataset.list_samples()
    assert dataset.classes == ("a",)
    assert first.boxes.tolist() == [[0, 0, 20.5, 30], [149, 99, 160, 120], [10, 20, 50, 60]]
    assert first.difficult.tolist() == [True, False, False]
    assert renamed.image.path.endswith("b.jpg") and renamed.size_hw == (120, 160)
    assert background.image.path == join_messages(dataset, WarningCategory.BACKGROUND)
    assert join_messages(dataset, WarningCategory.BOX_SKIPPED).count("a.xml") == 2
    assert all(
        name in join_messages(dataset, WarningCategory.IMAGE_SKIPPED)
        for name in ("cut.xml", "1,500", "crowded.xml", "short.jpg")
    )


def test_image_is_skipped_if_boxes_ignore_exif_orientation(tmp_path):
    for name, size, box in (
        ("upright", (160, 120), (100, 9, 150, 50)),
        ("raw", (120, 160), (9, 100, 50, 150)),
    ):
        write_rotated_image(tmp_path / f"{name}.jpg", SPLITS["val"][0].pixels, 6)
        write_file(
            tmp_path / f"{name}.xml",
            format_voc_xml([("a", *box)], "<size><width>{}</width><height>{}</height></size>".format(*size)),
        )
    dataset = DataSource(tmp_path).read()
    assert [sample.image_id for sample in dataset.list_samples()] == ["upright"]
    assert "EXIF" in join_messages(dataset, WarningCategory.IMAGE_SKIPPED)


def test_voc2007_and_voc2012_are_combined(tmp_path):
    write_voc(tmp_path / "VOC2007", {"trainval": SPLITS["train"], "test": SPLITS["val"]})
    write_voc(tmp_path / "VOC2012", {"trainval": make_scenes(4, seed=3)})
    write_file(tmp_path / "VOC2012/ImageSets/Main/test.txt", "unlabelled\n")
    write_file(tmp_path / "VOC2012/ImageSets/Segmentation/trainval.txt", "other\n")
    write_file(tmp_path / "VOC2012/JPEGImages/unlabelled.jpg", JPEG)
    data = load_training_data(DataSource(tmp_path), use_trainval=True)
    assert (len(data.train), len(data.val), data.metric, data.problems) == (11, 3, "voc07", [])
    assert load_evaluation_data(DataSource(tmp_path / "VOC2012"), "trainval").metric == "voc12"


def test_coco_crowd_and_invalid_annotations(tmp_path):
    path = write_coco(tmp_path, SPLITS) / "annotations/instances_val2017.json"
    document = read_json(path)
    document["annotations"][0].update(iscrowd=1, image_id="0", area=12)
    document["annotations"][2]["category_id"] = 99
    document["annotations"][4]["bbox"][2] = 0
    document["annotations"].append({"id": 5, "image_id": 1234, "category_id": 2, "bbox": [1, 1, 5, 5]})
    write_file(path, json.dumps(document))
    dataset = DataSource(tmp_path).read(["val"])
    first, last = dataset.splits["val"]
    assert (first.crowd.tolist(), first.areas[0], len(last.boxes), dataset.category_ids) == (
        [True, False],
        12,
        1,
        (2, 5, 8),
    )
    assert "category 99" in join_messages(dataset, WarningCategory.IMAGE_SKIPPED)
    assert all(
        expected_text in join_messages(dataset, WarningCategory.BOX_SKIPPED)
        for expected_text in ("image 1234", "no area")
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_text"),
    [
        (lambda text: b"", "not valid JSON"),
        (lambda text: text.encode("utf-16"), "UTF-8"),
        (lambda text: text.replace('"disc"', "null"), "name is empty"),
    ],
)
def test_corrupt_coco_file_raises(tmp_path, corrupt, expected_text):
    path = write_coco(tmp_path, SPLITS) / "annotations/instances_train2017.json"
    write_file(path, corrupt(path.read_text()))
    with pytest.raises(InputError, match=expected_text):
        DataSource(tmp_path).read()


def test_yolo_roboflow_layout(tmp_path):
    write_yolo(tmp_path / "original", SPLITS)
    for split, directory in (("train", "train"), ("val", "valid")):
        for subdirectory in ("images", "labels"):
            shutil.copytree(
                tmp_path / "original" / subdirectory / split, tmp_path / "set" / directory / subdirectory
            )
    yaml = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames:\n  1: disc\n  0: box\n  2: wedge\n"
    write_file(tmp_path / "set/data.yaml", yaml)
    dataset = DataSource(tmp_path / "set/data.yaml").read()
    assert_dataset_equals(dataset)
    assert "test split" in join_messages(dataset, WarningCategory.NOTE)


def test_yolo_labels_in_image_directory(tmp_path):
    write_file(tmp_path / "classes.txt", "no\n007\n")
    files = {
        "a": "1 .1 .1 .5 .1 .5 .5",
        "b": "0 80 60 20 20",
        "c": "2 .5 .5 .1 .1",
        "d": "0 .5 .5 .1",
        "e": None,
    }
    for name, text in files.items():
        write_file(tmp_path / f"{name}.jpg", JPEG)
        if text:
            write_file(tmp_path / f"{name}.txt", text)
    write_file(tmp_path / "orphan.txt", "0 .5 .5 .1 .1")
    dataset = DataSource(tmp_path).read()
    assert dataset.classes == ("no", "007")
    assert [sample.boxes.tolist() for sample in dataset.list_samples()] == [[[16, 12, 80, 60]]]
    skipped = join_messages(dataset, WarningCategory.IMAGE_SKIPPED)
    assert all(
        expected_text in skipped
        for expected_text in ("b.txt: line 1: 80", "c.txt: line 1: class 2", "d.txt", "e.jpg", "orphan.txt")
    )


def test_record_containing_magic_number():
    content = b"abcd" + struct.pack("<I", 0xCED7230A) * 2 + b"xyz"
    writer = mx.recordio.MXRecordIO("a.rec", "w")
    writer.write(pack_record(9, [2, 5], content))
    writer.close()
    with open("a.rec", "rb") as file:
        record_id, labels, image = read_record(file, "a.rec")
        assert (record_id, labels.tolist(), image, file.read()) == (9, [2, 5], content, b"")


@pytest.mark.parametrize("length", [3, 20, 40, 1000])
def test_truncated_record_error_names_the_file(tmp_path, length):
    path = write_rec(tmp_path, SPLITS) / "val.rec"
    write_file(path, path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"val\.rec at byte 0: not RecordIO"):
        DataSource(path).read()


def test_yolo_darknet_lists_and_directory_splits(tmp_path):
    (write_yolo(tmp_path, SPLITS) / "data.yaml").unlink()
    assert_dataset_equals(DataSource(tmp_path, class_names=SHAPES).read())
    write_file(tmp_path / "obj.names", "\n".join(SHAPES))
    scenes = SPLITS["train"][:2]
    write_file(tmp_path / "test.txt", "".join(f"/old/images/train/{scene.name}.jpg\n" for scene in scenes))
    assert_dataset_equals(DataSource(tmp_path).read(), {"test": scenes})


def test_two_label_formats_require_data_format(tmp_path):
    write_yolo(write_voc(tmp_path / "voc", SPLITS).parent, SPLITS)
    with pytest.raises(InputError, match="data_format='voc'"):
        DataSource(tmp_path)
    assert_dataset_equals(DataSource(tmp_path, data_format="yolo").read())


def test_holdout_is_stable_and_excludes_test_split(tmp_path):
    scenes = make_scenes(80, seed=4, size_hw=(24, 32))
    holdout_ids = []
    for count in (50, 80):
        source = DataSource(
            write_voc(tmp_path / str(count), {"trainval": scenes[:count], "test": SPLITS["val"]})
        )
        data = load_training_data(source)
        assert len(data.train) + len(data.val) == count and "held out" in data.description
        holdout_ids.append([sample.image_id for sample in data.val])
        assert holdout_ids[-1] == [sample.image_id for sample in load_evaluation_data(source, "val").samples]
    assert (
        holdout_ids[0] == [name for name in holdout_ids[1] if name <= scenes[49].name]
        and 3 <= len(holdout_ids[1]) <= 15
    )


def test_default_validation_excludes_training_images(tmp_path):
    write_yolo(tmp_path, SPLITS)
    write_file(tmp_path / "data.yaml", f"train: images/train\nval: images/train\nnames: {list(SHAPES)}")
    data = load_training_data(DataSource(tmp_path))
    assert data.val and not {sample.image for sample in data.train} & {sample.image for sample in data.val}
