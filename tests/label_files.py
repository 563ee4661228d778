"""Tiny label files and images, and a summary of what is read from them."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
from support import format_voc_xml, write_file

from refinedet_gluon.data.dataset import DataSource

DISC, BLOCK = ("disc", 10, 10, 50, 40), ("block", 40, 30, 90, 70)
DISC_ROW, BLOCK_ROW = "0 0.3 0.3125 0.4 0.375", "1 0.65 0.625 0.5 0.5"
CLASS_LIST = "disc\nblock\n"


def encode_image(name):
    """Returns an image of 100x80 whose pixels depend on `name`. One named for a mask is flat."""
    pixels = np.random.default_rng(list(os.fsencode(name))).integers(0, 256, (80, 100, 3), np.uint8)
    return cv2.imencode(Path(name).suffix.lower(), pixels)[1].tobytes()


def encode_mask():
    return cv2.imencode(".png", np.pad(np.ones((30, 40), np.uint8), ((10, 40), (10, 50))))[1].tobytes()


def format_xml(*boxes, extra=""):
    return format_voc_xml([(name, x1 + 1, y1 + 1, x2, y2) for name, x1, y1, x2, y2 in boxes], extra)


def format_coco(annotations, categories=None, name_key="file_name"):
    """`annotations` are pairs of an image's name and an annotation's fields. Each pair has its own image id."""
    return json.dumps(
        {
            "annotations": [{"image_id": n, "category_id": 1, **x} for n, (_, x) in enumerate(annotations)],
            "images": [
                {"id": n, name_key: x, "width": 100, "height": 80} for n, (x, _) in enumerate(annotations)
            ],
            "categories": categories or [{"id": 1, "name": "disc"}, {"id": 2, "name": "block"}],
        }
    )


def format_labelme(image_name, *shapes):
    keys = ("label", "shape_type", "points", "group_id")
    return json.dumps({"shapes": [dict(zip(keys, x, strict=False)) for x in shapes], "imagePath": image_name})


def read_files(files, root="set", **options):
    """Writes `files`, in which None is an image, and returns the boxes and splits by image, and the data set."""
    for name, content in files.items():
        write_file(Path(root, name), encode_image(name) if content is None else content)
    dataset, boxes, splits = DataSource(root, **options).read(), {}, {}
    for split, samples in dataset.splits.items():
        for sample in samples:
            splits[name := os.path.relpath(sample.image.path, root)] = split
            rows = zip(sample.class_ids, sample.boxes.round(2).tolist(), strict=True)
            boxes[name] = [(dataset.classes[class_id], *box) for class_id, box in rows]
    return boxes, splits, dataset


def assert_reported(dataset, *words):
    """Asserts that one message has all of `words`."""
    messages = [problem.message for problem in dataset.problems]
    assert any(all(word in message for word in words) for message in messages), messages


DISC_BBOX, OUTLINE = {"bbox": [10, 10, 40, 30]}, [10, 10, 50, 10, 50, 40, 12, 38]
CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
YOLO_FILES = {
    "obj/a.jpg": None,
    "obj/a.txt": DISC_ROW,
    "obj/b 1.jpg": None,
    "obj/b 1.txt": BLOCK_ROW,
    "obj.names": CLASS_LIST,
}
VOC_FILES = {
    "obj/a.jpg": None,
    "xml/a.xml": format_xml(DISC),
    "obj/b 1.jpg": None,
    "xml/b 1.xml": format_xml(BLOCK),
}
