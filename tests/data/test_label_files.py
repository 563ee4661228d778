"""Label files in other encodings, damaged, or past a limit."""

from pathlib import Path

import pytest
from label_files import (
    CSV_HEADER,
    DISC,
    DISC_BBOX,
    VOC_FILES,
    YOLO_FILES,
    assert_reported,
    format_coco,
    format_xml,
    read_files,
)
from support import write_file

from refinedet_gluon import InputError, check_data
from refinedet_gluon.config.yaml_file import read_yaml
from refinedet_gluon.data.dataset import DataSource


@pytest.mark.parametrize(
    ("encoding", "name"), [("gbk", "圆形"), ("shift_jis", "円"), ("utf-16", "é"), ("windows-1251", "круг")]
)
def test_xml_is_read_in_its_declared_encoding(encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + format_xml((name, *DISC[1:]))
    assert read_files({"a.jpg": None, "a.xml": xml.encode(encoding)})[0] == {"a.jpg": [(name, *DISC[1:])]}


def test_xml_entity_does_not_read_a_file():
    secret = write_file("secret.txt", "secret").resolve()
    xml = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{secret}">]>' + format_xml(DISC).replace(
        "disc", "disc&x;"
    )
    assert read_files({"a.jpg": None, "a.xml": xml})[2].classes == ("disc",)


def test_converted_copy_in_a_secondary_format_is_named():
    boxes, _, dataset = read_files(VOC_FILES | {"train.csv": CSV_HEADER + "a.jpg,100,80,other,1,1,9,9"})
    assert boxes["obj/a.jpg"] == [DISC]
    assert_reported(dataset, "train.csv", "data_format='csv'")


def test_coco_file_truncated_at_any_byte_raises():
    text = format_coco([("a.jpg", DISC_BBOX)])
    read_files({"a.jpg": None, "train.json": text})
    for length in range(len(text)):
        write_file("set/val.json", text[:length])
        with pytest.raises(InputError, match=r"val\.json: not valid JSON"):
            DataSource("set").read()


@pytest.mark.parametrize("name", ["train.txt", "obj.names"])
def test_utf16_without_a_byte_order_mark_raises(name):
    files = YOLO_FILES | {"train.txt": "obj/a.jpg"}
    with pytest.raises(InputError, match=f"{name}: not UTF-8"):
        read_files(files | {name: files[name].encode("utf-16-le")})


def test_crowd_boxes_alone_cannot_be_trained_on():
    read_files({"a.jpg": None, "x.json": format_coco([("a.jpg", {**DISC_BBOX, "iscrowd": 1})])})
    with pytest.raises(InputError, match="crowd"):
        check_data("set")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("train: " + "[" * 5000, "20 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "100,000 characters",
        ),
        ("a: &a [*a]", "recursive"),
    ],
)
def test_yaml_past_its_limits_raises(text, expected_text):
    with pytest.raises(InputError, match=expected_text):
        read_yaml(write_file("data.yaml", text))
    assert read_yaml(write_file(Path("data.yaml"), "a: &x [1]\nb: *x")) == {"a": ["1"], "b": ["1"]}
