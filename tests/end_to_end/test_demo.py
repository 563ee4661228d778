import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support import PHOTO, read_json, write_file, write_rotated_image


def test_demo_without_arguments_annotates_the_sample_photo(script):
    assert "1 person" in script("demo.py").assert_success()
    assert cv2.imread("detections/grace_hopper_boxes.jpg").shape == cv2.imread(str(PHOTO)).shape


def test_directories_and_globs_with_a_corrupt_file(refinedet):
    names = [
        "in/a.jpg",
        "in/a.JPEG",
        "in/deep/a.jpg",
        "more/ü [1].jpg",
        "other/a.jpg",
        os.fsdecode(b"in/\xe9.jpg"),
    ]
    for name in names:
        write_file(name, PHOTO.read_bytes())
    write_file("in/broken.jpg", PHOTO.read_bytes()[:5000])
    write_file("in/notes.txt", "not an image")
    for _ in range(2):  # the second run must not read the first one's outputs
        outcome = refinedet(
            "demo", "in", "more/ü [1].jpg", "oth*/*.jpg", "--out", "in/out", "--json", "detections.json"
        )
        outcome.assert_error("in/broken.jpg")
        results = read_json("detections.json")
        assert sorted(result["image"] for result in results) == sorted(names)
        assert all(result["detections"] == results[0]["detections"] != [] for result in results)
        assert len(list(Path("in/out").rglob("*.jpg"))) == len(names)


def test_outputs_never_overwrite_inputs(refinedet):
    paths = [write_file(name, PHOTO.read_bytes()) for name in ("a.jpg", "a_boxes.jpg")]
    refinedet("demo", *paths, "--out", ".").assert_success()
    assert all(path.read_bytes() == PHOTO.read_bytes() for path in paths)


def test_all_eight_orientations_give_the_same_boxes(refinedet):
    for orientation in range(1, 9):
        write_rotated_image(f"in/{orientation}.png", np.asarray(Image.open(PHOTO)), orientation)
    refinedet("demo", "in", "--json", "detections.json", "--precision", "fp32").assert_success()
    first, *others = read_json("detections.json")
    assert len(others) == 7 and first["detections"]
    for other in others:
        assert other["detections"] == first["detections"]


def test_video_is_annotated_and_truncation_is_reported(refinedet):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (512, 600))
    for index in range(12):
        writer.write(cv2.imread(str(PHOTO)) * (index % 2))
    writer.release()
    refinedet("demo", "clip.avi", "--json", "detections.json", "--batch-size", 5).assert_success()
    assert [(item["frame"], len(item["detections"])) for item in read_json("detections.json")] == [
        (n, n % 2) for n in range(12)
    ]
    annotated = cv2.VideoCapture("detections/clip_boxes.mp4")
    assert (annotated.get(cv2.CAP_PROP_FRAME_COUNT), annotated.get(cv2.CAP_PROP_FPS)) == (12, 12)

    content = Path("clip.avi").read_bytes()
    refinedet("demo", write_file("truncated.avi", content[: len(content) // 2])).assert_error(
        "truncated.avi", "truncated after"
    )


@pytest.mark.parametrize(
    ("name", "arguments", "expected_texts"),
    [
        ("demo.py", ["missing.jpg"], ["missing.jpg"]),
        ("demo.py", ["text.jpg"], ["text.jpg", "not a readable image"]),
        ("demo.py", ["text.mp4"], ["text.mp4"]),
        ("demo.py", ["camera:63"], ["camera 63"]),
        ("demo.py", ["--model", "text.jpg"], ["text.jpg", ".params"]),
        ("demo.py", ["--gpus", "63"], ["--gpus 63"]),
        ("demo.py", ["--precision", "fp64"], ["--precision", "fp64"]),
        ("demo.py", ["--thresh", "50"], ["--thresh", "0 to 1"]),
        ("demo.py", ["--out", "text.jpg"], ["text.jpg"]),
        ("train_refinedet.py", ["--data", "nowhere"], ["nowhere"]),
        ("train_refinedet.py", ["--data", ".", "--network", "vgg19"], ["--network", "vgg16?"]),
        ("train_refinedet.py", ["--epoch", "3"], ["--epochs?"]),
        ("eval_refinedet.py", ["--data", "."], ["labels"]),
        ("eval_refinedet.py", [], ["--data"]),
    ],
)
def test_invalid_input_is_a_one_line_error_with_status_2(script, name, arguments, expected_texts):
    write_file("text.jpg", "hello")
    write_file("text.mp4", "hello")
    script(name, *arguments).assert_error(*expected_texts)
