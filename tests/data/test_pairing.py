"""Every label file and image is used correctly, or named."""

import os
import random
import unicodedata
from pathlib import Path
from urllib.parse import quote

import pytest
from label_files import (
    BLOCK,
    BLOCK_ROW,
    CLASS_LIST,
    DISC,
    DISC_BBOX,
    DISC_ROW,
    assert_reported,
    encode_image,
    encode_mask,
    format_coco,
    format_labelme,
    format_xml,
    read_files,
)
from support import write_file

from refinedet_gluon import InputError
from refinedet_gluon.data.formats import resolver

BLOCK_BBOX = {"bbox": [40, 30, 50, 40], "category_id": 2}


@pytest.mark.parametrize(
    ("image_name", "label_name"),
    [
        ("café 1.jpg", "caf%C3%A9%201.txt"),
        ("a%20b.jpg", "a b.txt"),
        (unicodedata.normalize("NFD", "é.jpg"), "é.txt"),
        ("a.jpg", "a.jpg.txt"),
        ("a.JPG.jpg", "a.txt"),
        ("a.b.jpg", "a.b.txt"),
        ("a.jpg", "3f2a9b1c-a.txt"),
        ("test.jpg", "test.txt"),
    ],
)
def test_label_name_differs_from_image_name(image_name, label_name):
    files = {"classes.txt": CLASS_LIST, f"images/{image_name}": None, f"labels/{label_name}": DISC_ROW}
    boxes, _, dataset = read_files(files)
    assert (boxes, dataset.problems) == ({f"images/{image_name}": [DISC]}, [])


@pytest.mark.parametrize(
    "labels",
    [
        {"a.jpg.txt": DISC_ROW, "a.png.txt": BLOCK_ROW, "classes.txt": CLASS_LIST},
        {"a.txt": DISC_ROW, "a.png.txt": BLOCK_ROW, "classes.txt": CLASS_LIST},
        {
            "a.xml": format_xml(DISC, extra="<filename>a.jpg</filename>"),
            "b.xml": format_xml(BLOCK, extra="<filename>a.png</filename>"),
        },
        {"labels.json": format_coco([("a.jpg", DISC_BBOX), ("C:\\old\\a.png", BLOCK_BBOX)])},
    ],
)
def test_whole_file_name_outranks_the_stem(labels):
    assert read_files({"a.jpg": None, "a.png": None, **labels})[0] == {"a.jpg": [DISC], "a.png": [BLOCK]}


@pytest.mark.parametrize("suffix", ["txt", "xml"])
def test_two_candidates_are_named_and_neither_is_background(suffix):
    label = DISC_ROW if suffix == "txt" else format_xml(DISC)
    files = {"classes.txt": CLASS_LIST, **dict.fromkeys(["a.jpg", "a.png", "b.jpg"])}
    boxes, _, dataset = read_files(files | {f"a.{suffix}": label, f"b.{suffix}": label})
    assert boxes == {"b.jpg": [DISC]}
    assert_reported(dataset, "a.jpg", "a.png")


def test_stated_name_selects_only_an_unlabelled_image():
    files = {f"{name}.jpg": None for name in "abcd"}
    for name, stated_name, box in (("a", "b", DISC), ("c", "d", BLOCK), ("d", "c", DISC)):
        files[f"{name}.xml"] = format_xml(box, extra=f"<filename>{stated_name}.jpg</filename>")
    boxes, _, dataset = read_files(files)
    assert boxes == {"b.jpg": [DISC], "c.jpg": [BLOCK], "d.jpg": [DISC]}
    assert_reported(dataset, "a.xml", "a.jpg", "b.jpg")


@pytest.mark.parametrize(
    "mask_name", ["annotations/panoptic_train/{}.png", "SegmentationClass/{}.png", "train/{}_mask.png"]
)
@pytest.mark.parametrize("label_format", ["coco", "voc"])
def test_mask_is_not_a_photo_even_if_the_photo_is_missing(mask_name, label_format):
    files = {"train/a.jpg": None, "train/b.jpg": None, **{mask_name.format(n): encode_mask() for n in "abc"}}
    if label_format == "coco":
        files["annotations/train.json"] = format_coco([(f"{name}.jpg", DISC_BBOX) for name in "abc"])
    else:
        files |= {f"annotations/{name}.xml": format_xml(DISC) for name in "abc"}
    boxes, _, dataset = read_files(files)
    assert boxes == {"train/a.jpg": [DISC], "train/b.jpg": [DISC]}
    assert_reported(dataset, mask_name.format("a"), "mask")


def test_photos_of_face_masks_are_photos():
    files = {
        "mask/1.png": None,
        "mask/1.xml": format_xml(DISC),
        "bare/1.png": None,
        "bare/1.xml": format_xml(BLOCK),
    }
    assert read_files(files)[0] == {"mask/1.png": [DISC], "bare/1.png": [BLOCK]}


def test_leftover_labels_exclude_only_their_own_unlabelled_images():
    files = {"classes.txt": CLASS_LIST, "labels/val/renamed.txt": DISC_ROW, "labels/train/notes.txt": ""}
    for split in ("train", "val"):
        files |= {
            f"images/{split}/a.jpg": None,
            f"images/{split}/b.jpg": None,
            f"labels/{split}/a.txt": DISC_ROW,
        }
    boxes, _, dataset = read_files(files)
    assert boxes == {"images/train/a.jpg": [DISC], "images/train/b.jpg": [], "images/val/a.jpg": [DISC]}
    assert_reported(dataset, "images/val/b.jpg", "renamed.txt")


def test_predictions_beside_the_data_set_are_not_its_labels():
    files = {"classes.txt": CLASS_LIST, **{f"images/{name}.jpg": None for name in "abc"}}
    files |= {f"labels/{name}.txt": DISC_ROW for name in "ab"} | {
        f"runs/predict/labels/{name}.txt": BLOCK_ROW for name in "abc"
    }
    boxes, _, dataset = read_files(files)
    assert boxes == {"images/a.jpg": [DISC], "images/b.jpg": [DISC]}
    assert_reported(dataset, "predict/labels/a.txt", "set/labels/a.txt")


def test_stated_directory_is_not_replaced_by_another():
    files = dict.fromkeys(["monday/1.jpg", "tuesday/1.jpg", "tuesday/2.jpg"])
    files["labels.json"] = format_coco([("monday/2.jpg", DISC_BBOX), ("tuesday/1.jpg", BLOCK_BBOX)])
    boxes, _, dataset = read_files(files)
    assert boxes == {"tuesday/1.jpg": [BLOCK]}
    assert_reported(dataset, "monday/2.jpg", "cannot find")
    assert_reported(dataset, "tuesday/2.jpg", "no label file")


def test_image_listed_twice_has_the_boxes_of_both_ids():
    files = {
        "a.jpg": None,
        "labels.json": format_coco([("a.jpg", DISC_BBOX), ("./a.jpg", BLOCK_BBOX), ("a.jpg", DISC_BBOX)]),
    }
    assert read_files(files)[0] == {"a.jpg": [DISC, BLOCK]}


def test_work_is_linear_if_many_directories_reuse_names(monkeypatch):
    calls, rank_name = [], resolver.rank_name
    monkeypatch.setattr(resolver, "rank_name", lambda *arguments: calls.append(0) or rank_name(*arguments))
    names = [f"clip{index}/{frame}" for index in range(60) for frame in range(2)]
    files = {f"images/{x}.jpg": None for x in names} | {
        f"labels/{x}.xml": format_xml((x, 1, 1, 9, 9)) for x in names
    }
    assert read_files(files)[0] == {f"images/{name}.jpg": [(name, 1, 1, 9, 9)] for name in names}
    assert len(calls) <= 2 * len(names)


def test_links_to_themselves_and_unreadable_directories_are_named():
    write_file("set/" + "deep/" * 20 + "b.jpg", b"")
    os.symlink("loop.jpg", "set/loop.jpg")
    os.symlink(".", "set/cycle")
    os.mkfifo("set/pipe.xml")
    boxes, _, dataset = read_files({"a.jpg": None, "a.xml": format_xml(DISC)})
    assert boxes == {"a.jpg": [DISC]}
    assert_reported(dataset, "loop.jpg")
    assert_reported(dataset, "deep/deep", "nested")


def make_random_layout(rng):
    """Returns files, and the box of each image. A box's first coordinate identifies its label."""
    label_format = rng.choice(["voc", "yolo", "labelme", "coco", "csv", "cvat"])
    image_pattern, label_pattern = rng.choice(
        [("{}", "{}"), ("images/{}", "labels/{}"), ("{}/img", "{}/annotations"), ("pics/{}", "boxes/{}")]
    )
    files, expected, rows = {"classes.txt": CLASS_LIST}, {}, []
    directories = rng.sample(["train", "val", "a/b", "b/a", "day 1", "x/train/images"], rng.randint(1, 3))
    for directory in directories:
        for stem in rng.sample(["1", "2", "01", "a.b", "é ü", "A", "a", "50%"], rng.randint(2, 5)):
            name = stem + rng.choice([".jpg", ".png", ".JPG", ".jpg.png"])
            path, x = f"{image_pattern.format(directory)}/{name}", 2 + len(expected)
            files[path], expected[path] = None, [("disc", x, 10, 50, 40)]
            label_path = f"{label_pattern.format(directory)}/{rng.choice([stem, name, quote(stem)])}"
            if label_format == "voc":
                files[f"{label_path}.xml"] = format_xml(*expected[path])
            elif label_format == "yolo":
                files[f"{label_path}.txt"] = f"0 {(x + 50) / 200} 0.3125 {(50 - x) / 100} 0.375"
            elif label_format == "labelme":
                files[f"{label_path}.json"] = format_labelme(name, ("disc", "rectangle", [[x, 10], [50, 40]]))
            rows.append((rng.choice([path, quote(path), "D:\\old\\" + path.replace("/", "\\")]), x))
            if rng.random() < 0.1:
                files[f"masks/{directory}/{stem}.png"] = encode_mask()
    if label_format == "coco":
        files["all.json"] = format_coco([(name, {"bbox": [x, 10, 50 - x, 30]}) for name, x in rows])
    elif label_format == "csv":
        files["all.csv"] = "filename,class,xmin,ymin,xmax,ymax\n" + "".join(
            f"{n},disc,{x},10,50,40\n" for n, x in rows
        )
    elif label_format == "cvat":
        box = '<image name="{}"><box label="disc" xtl="{}" ytl="10" xbr="50" ybr="40"/></image>'
        files["all.xml"] = f"<annotations>{''.join(box.format(*row) for row in rows)}</annotations>"
    return files, expected


@pytest.mark.parametrize("seed", range(60))
def test_renaming_and_nesting_never_change_the_samples(seed):
    files, expected = make_random_layout(random.Random(seed))
    assert read_files(files)[0] == expected


@pytest.mark.parametrize("seed", range(60))
def test_losing_and_mixing_files_never_changes_a_sample_without_a_message(seed):
    files, expected = make_random_layout(rng := random.Random(seed))
    for path in rng.sample(list(expected), 2):
        del files[path]
        if rng.random() < 0.6:
            new_path = rng.choice(
                [f"{Path(path).parent}/renamed{len(files)}.jpg", f"moved/{len(files)}/{Path(path).name}"]
            )
            files[new_path], expected[new_path] = encode_image(path), expected[path]
    try:
        boxes, _, dataset = read_files(files)
    except InputError as error:
        assert "set" in str(error)
        return
    for path, expected_boxes in expected.items():
        if path in boxes:
            assert boxes[path] == expected_boxes, path
        elif path in files:
            assert any(Path(path).name in problem.message for problem in dataset.problems), path


def test_mask_beside_jpeg_photos_needs_no_special_name():
    files = {"a.jpg": None, "a.png": encode_mask(), "b.png": encode_mask()}
    assert read_files(files | {f"{name}.xml": format_xml(DISC) for name in "ab"})[0] == {"a.jpg": [DISC]}


def test_missing_stated_directory_is_not_replaced_by_its_sibling():
    files = dict.fromkeys(["camera1/1.jpg", "camera1/2.jpg"])
    files["labels.json"] = format_coco([("camera1/1.jpg", DISC_BBOX), ("camera2/2.jpg", BLOCK_BBOX)])
    assert read_files(files)[0] == {"camera1/1.jpg": [DISC]}


@pytest.mark.parametrize("train_count", [1, 3])
def test_images_outside_every_split_are_used_or_reported(train_count):
    names = ["street/a", "street/b", *(f"train station/{index}" for index in range(train_count))]
    _, splits, dataset = read_files(
        {f"{x}.jpg": None for x in names} | {f"{x}.xml": format_xml(DISC) for x in names}
    )
    if train_count == 1:
        assert set(splits.values()) == {"all"}
    else:
        assert_reported(dataset, "no split")
