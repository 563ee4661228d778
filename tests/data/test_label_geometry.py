"""Boxes, in the notations that labelling tools and converters write."""

import numpy as np
import pytest
from label_files import (
    BLOCK,
    CLASS_LIST,
    CSV_HEADER,
    DISC,
    DISC_BBOX,
    DISC_ROW,
    OUTLINE,
    assert_reported,
    format_coco,
    format_labelme,
    format_xml,
    read_files,
)
from pycocotools import mask

from refinedet_gluon import InputError

DISC_MASK = mask.encode(np.asfortranarray(np.pad(np.ones((30, 40), np.uint8), ((10, 40), (10, 50)))))


def format_cvat(shape):
    return f'<annotations><image name="a.jpg" width="100" height="80">{shape}<tag label="day"/></image></annotations>'


def format_object(content):
    return f"<annotation><object><name>disc</name>{content}</object></annotation>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", f"{DISC_ROW}\n{DISC_ROW}"),
        ("a.txt", "0,0.3,0.3125,0.4,0.375"),
        ("a.txt", "0, 0.3, 0.3125, 0.4, 0.375"),
        ("a.txt", "0 0,3 0,3125 0,4 0,375"),
        ("a.txt", "0;0,3;0,3125;0,4;0,375"),
        ("a.txt", f"{DISC_ROW} 0.91"),
        ("a.txt", f"{DISC_ROW} 0.2 0.2 2 0 0 0"),
        ("a.txt", "0 .1 .125 .5 .125 .5 .5 .1 .5"),
        ("a.txt", "0 .1 .125 .5 .125 .5 .5 0.91"),
        ("a.xml", format_xml(DISC).replace(">50<", ">50,0<")),
        ("a.xml", format_xml(("disc", -0.9, -0.875, 0.5, 0.5))),
        (
            "a.xml",
            format_xml(DISC)
            .replace("<annotation>", '<Annotation xmlns="urn:x"><!-- -->')
            .replace("</annotation", "</Annotation"),
        ),
        (
            "a.xml",
            format_object(
                "<robndbox><cx>30.5</cx><cy>25.5</cy><w>29</w><h>39</h><angle>1.5707963</angle></robndbox>"
            ),
        ),
        (
            "a.xml",
            format_object(
                "<polygon><x1>11</x1><y1>11</y1><x2>50</x2><y2>12</y2><x3>20</x3><y3>40</y3></polygon>"
            ),
        ),
        ("x.json", format_coco([("a.jpg", {"bbox": [0.1, 0.125, 0.4, 0.375], "area": 0.15})])),
        ("x.json", format_coco([("a.jpg", {"segmentation": [OUTLINE[:4], OUTLINE[4:]]})])),
        ("x.json", format_coco([("a.jpg", {"segmentation": [OUTLINE], "bbox": [0, 0, 0, 0]})])),
        (
            "x.json",
            format_coco(
                [
                    (
                        "a.jpg",
                        {"segmentation": {**DISC_MASK, "counts": DISC_MASK["counts"].decode()}, "bbox": []},
                    )
                ]
            ),
        ),
        ("x.json", format_coco([("a.jpg", {"bbox": [15, 5, 30, 40], "attributes": {"rotation": 270}})])),
        ("x.json", format_coco([("http://host.example/train/a.jpg?size=1", DISC_BBOX)], name_key="coco_url")),
        (
            "a.json",
            format_labelme(
                "a.jpg",
                ("disc", "rectangle", [[50, 10], [10, 40]]),
                ("nose", "point", [[1, 1]]),
                ("__ignore__", "rectangle", [[1, 1], [9, 9]]),
            ),
        ),
        (
            "b.json",
            format_labelme(
                "..\\a.jpg", ("disc", "polygon", [[10, 10], [20, 12]], 1), ("disc", "polygon", [[50, 40]], 1)
            ),
        ),
        ("x.xml", format_cvat('<box label="disc" xtl="15" ytl="5" xbr="45" ybr="45" rotation="90"/>')),
        ("x.xml", format_cvat('<polygon label="disc" points="10,10;50,10;30,40"/>')),
        ("x.xml", format_cvat('<ellipse label="disc" cx="30" cy="25" rx="20" ry="15"/>')),
        ("x.xml", format_cvat('<mask label="disc" left="10" top="10" width="40" height="30"/>')),
        ("x.csv", CSV_HEADER + "a.jpg,100,80,disc,10,10,50,40\n\n"),
        (
            "x.csv",
            'Title\n"Image";"X Min";"ymin";"xmax";"ymax";"label"\n"a.jpg";10,0;10;50;40;"disc"\n;;;;;\n',
        ),
    ],
)
def test_each_notation_gives_the_same_box(name, content):
    boxes, _, dataset = read_files({"a.jpg": None, "classes.txt": CLASS_LIST, name: content})
    assert boxes == {"a.jpg": [DISC]}
    assert dataset.list_samples()[0].areas == pytest.approx([1200])
    assert not any("declare" in problem.message for problem in dataset.problems)


def test_rotated_box_and_circle_have_the_bounds_of_their_outlines():
    corners = (
        (np.array([[-30, -10], [30, -10], [30, 10], [-30, 10]]) @ [1, 1j]) * np.exp(1j * np.radians(30))
        + 50
        + 40j
    )
    expected = (
        "disc",
        *np.round([corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()], 2),
    )
    files = {
        "a.jpg": None,
        "x.json": format_coco([("a.jpg", {"bbox": [20, 30, 60, 20], "attributes": {"rotation": 30}})]),
    }
    assert read_files(files)[0] == {"a.jpg": [expected]}
    files = {"a.jpg": None, "a.json": format_labelme("a.jpg", ("disc", "circle", [[40, 40], [43, 44]]))}
    assert read_files(files, "circle")[0] == {"a.jpg": [("disc", 35, 35, 45, 45)]}


def test_keypoint_rows_are_boxes():
    files = {"a.jpg": None, "a.txt": f"{DISC_ROW} 0.2 0.2 0.4 0.4"}
    assert read_files(files | {"data.yaml": "names: [disc]\nkpt_shape: [2, 2]"})[0] == {"a.jpg": [DISC]}
    # Without `kpt_shape`, these numbers are a plausible polygon too.
    assert_reported(read_files(files | {"classes.txt": CLASS_LIST}, "bare")[2], "kpt_shape")


@pytest.mark.parametrize(
    "labels",
    [
        {
            "x.json": format_coco(
                [
                    ("a.jpg", {"bbox": DISC[1:], "area": 1200}),
                    ("b.jpg", {"bbox": BLOCK[1:], "category_id": 2}),
                ]
            )
        },
        {"a.txt": "0 .1 .125 .5 .5", "b.txt": "1 .4 .375 .9 .875", "classes.txt": CLASS_LIST},
    ],
)
def test_corners_in_place_of_a_size_are_read_and_reported(labels):
    boxes, _, dataset = read_files({"a.jpg": None, "b.jpg": None, **labels})
    assert boxes == {"a.jpg": [DISC], "b.jpg": [BLOCK]}
    assert_reported(dataset, "width", "height")


def test_large_boxes_are_not_taken_for_corners():
    labels = format_coco(
        [(name, {"bbox": [5, 5, 90, 70], "area": 85 * 65 - 500}) for name in ("a.jpg", "b.jpg")]
    )
    assert read_files({"a.jpg": None, "b.jpg": None, "x.json": labels})[0]["a.jpg"] == [
        ("disc", 5, 5, 95, 75)
    ]


def test_column_of_angles_is_not_read_as_scores():
    with pytest.raises(InputError, match="angle"):
        read_files(
            {
                "a.jpg": None,
                "a.txt": f"{DISC_ROW} 0.7",
                "b.jpg": None,
                "b.txt": f"{DISC_ROW} -1.2",
                "classes.txt": CLASS_LIST,
            }
        )
