import itertools
import operator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracles
import pytest
from PIL import Image
from support import PHOTO, assert_same_detections

from refinedet_gluon import Detections, Detector, InputError
from refinedet_gluon.inference.tiling import compute_tile_windows, merge_tiles
from refinedet_gluon.runtime.cpu import has_bfloat16

RGB = np.asarray(Image.open(PHOTO))


@pytest.fixture(scope="module")
def detector():
    return Detector.load(precision="fp32", thresh=0.05, batch_size=2)


def test_all_input_types_give_the_same_detections(detector):
    detections = detector(str(PHOTO))
    assert (
        detections.class_names[0] == "person"
        and detections.scores[0] > 0.9
        and detections.boxes.dtype == np.float32
    )
    assert oracles.compute_iou(detections.boxes[0], [20, 20, 500, 600]) > 0.7
    rgba = np.dstack([RGB, RGB[..., 0]])
    others = detector([PHOTO, PHOTO.read_bytes(), RGB, rgba, Image.open(PHOTO)])
    assert len(others) == 5 and detector([]) == []
    for other in others:
        assert_same_detections(other.to_json(), detections.to_json())
    assert detector(RGB[:, ::-1, 0]).class_names[0] == "person"
    assert detector(RGB[:1, :1]).boxes.shape[1] == 4


@pytest.mark.parametrize("image", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], b"text", "missing.jpg", None])
def test_invalid_image_raises_input_error(detector, image):
    with pytest.raises(InputError):
        detector(image)


def test_concurrent_calls_match_sequential_calls(detector):
    crops = [RGB[: 600 - 20 * n, 8 * n :] for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        concurrent_results = list(pool.map(detector, crops))
    assert [detections.to_json() for detections in concurrent_results] == [
        detector(crop).to_json() for crop in crops
    ]


def test_batch_is_sharded_unevenly_over_devices(detector):
    crops = [RGB[: 600 - 50 * n] for n in range(4)]
    sharded_detector = Detector.load(precision="fp32", thresh=0.05, gpus="cpu0,cpu1,cpu2", batch_size=4)
    for actual, expected in zip(sharded_detector(crops), detector(crops), strict=True):
        assert_same_detections(actual.to_json(), expected.to_json())


@pytest.mark.parametrize(
    "options", [{"precision": "bf16"}, {"precision": "int8", "calibration": [PHOTO]}, {"size": "384x448"}]
)
def test_other_precisions_and_sizes_detect_the_person(detector, options):
    if options.get("precision") == "bf16" and not has_bfloat16():
        pytest.skip("this processor has no bfloat16")
    detections = Detector.load(**options)(PHOTO)
    assert set(detections.class_names) == {"person"}
    assert max(oracles.compute_iou(box, detector(PHOTO).boxes[0]) for box in detections.boxes) > 0.7


@pytest.mark.parametrize("size_hw", [(100, 100), (321, 320), (1000, 777), (50, 4000)])
def test_tiles_cover_the_image_and_overlap(size_hw):
    full_window, *tiles = compute_tile_windows(size_hw, (320, 320))
    assert full_window.tolist() == [0, 0, *size_hw[::-1]]
    for axis, side in enumerate(size_hw[::-1]):
        intervals = sorted({(tile[axis], tile[axis + 2]) for tile in tiles or [full_window]})
        assert intervals[0][0] == 0 and intervals[-1][1] == side
        assert all(before[1] - after[0] >= 79 for before, after in itertools.pairwise(intervals))


@pytest.mark.parametrize("detected_in_full_image", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_boxes_truncated_by_tile_edges_merge_into_one_complete_box(seed, detected_in_full_image):
    """Simulates a perfect detector, which reports the part of each object that is inside its window."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 500, (12, 2))
    objects = np.hstack([corners, corners + rng.uniform(20, 500, (12, 2))])
    windows, per_window = compute_tile_windows((1000, 1000), (320, 320)), []
    for index, window in enumerate(windows):
        parts = np.clip(objects, np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        rows = np.column_stack([np.arange(12), rng.uniform(0.7, 1, 12), parts])
        is_visible = (parts[:, 2:] > parts[:, :2]).all(axis=1) & (index > 0 or detected_in_full_image)
        per_window.append(Detections.from_rows(rows[is_visible], tuple("abcdefghijkl")))
    merged = merge_tiles(per_window, windows)
    assert sorted(merged.class_ids) == list(range(12))
    np.testing.assert_allclose(merged.boxes, objects[merged.class_ids], atol=1e-2)


def test_tiles_detect_an_object_that_is_too_small_in_the_full_image():
    canvas = np.full((1600, 1600, 3), 200, np.uint8)
    canvas[500:620, 440:542] = np.asarray(Image.open(PHOTO).resize((102, 120)))
    assert len(Detector.load()(canvas)) == 0
    detections = Detector.load(tile=True)(canvas)
    (person,) = detections[detections.class_ids == detections.classes.index("person")].boxes
    assert oracles.compute_iou(person, [440, 500, 542, 620]) > 0.6


def test_numpy_scalars_are_accepted_as_options():
    options = {
        "keep": np.int64(50),
        "candidates": np.int32(100),
        "nms": np.float64(0.3),
        "size": np.int64(256),
    }
    actual, expected = (
        Detector.load(precision="fp32", thresh=0, **values)(PHOTO).to_json()
        for values in (options, {name: value.item() for name, value in options.items()})
    )
    assert actual == expected != []


def test_concurrent_decoding_keeps_order_and_reads_one_batch_ahead(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    images = [RGB[:height] for height in (600, 300, 500, 400, 450)]
    expected = Detector.load(precision="fp32", size=128, thresh=0.1)(images)
    detector, remaining = Detector.load(precision="fp32", size=128, thresh=0.1, batch_size=3), iter(images)
    stream = detector.stream(remaining)
    actual = [next(stream)]
    assert operator.length_hint(remaining) == 2
    for detections, reference in zip([*actual, *stream, *detector(images)], expected * 2, strict=True):
        assert_same_detections(detections.to_json(), reference.to_json())
    with pytest.raises(InputError, match=r"gone\.jpg"):
        detector([RGB, "gone.jpg"])


def test_stream_accepts_an_iterator_that_reuses_its_buffer(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    images, buffer = [RGB, np.zeros_like(RGB), RGB[:, ::-1]], np.empty_like(RGB)

    def read_frames():
        for image in images:
            buffer[:] = image
            yield buffer

    detector = Detector.load(precision="fp32", size=128, batch_size=3)
    expected = detector(images)
    assert [len(detections) for detections in expected] == [1, 0, 1]
    assert list(map(list, detector.stream(read_frames()))) == list(map(list, expected))


def test_detector_returns_the_public_type_in_every_mode():
    for options in ({}, {"tile": 400}, {"flip": True}, {"soft_nms": True}):
        detections = Detector.load(data_shape=128, **options)(PHOTO)
        assert isinstance(detections, Detections)
        assert detections[detections.class_names == "person"].draw(PHOTO).shape == RGB.shape


def test_load_takes_the_flag_names(capsys):
    Path("plugin.py").write_text("print('plugin ran')")
    spec = Detector.load(data_shape="96x64", released_limits=True, keep=7, gpus=[], plugin="plugin.py").spec
    assert spec.size_hw == (64, 96) and capsys.readouterr().out == "plugin ran\n"
    assert (spec.postprocess.per_class, spec.postprocess.candidates, spec.postprocess.keep) == (True, 1000, 7)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"data_shape": 3}, "^data_shape=3: "),
        ({"size": 3}, "^size=3: "),
        ({"size": 64, "data_shape": 64}, "alias"),
        ({"gpus": 63}, "^gpus=63: "),
        ({"gpus": [63]}, "^gpus=63: "),
        ({"multi_scale": True, "precision": "int8"}, "^multi_scale "),
        ({"nsm": 0.3}, "unknown option nsm"),
    ],
)
def test_load_names_an_invalid_keyword(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Detector.load(**options)


def test_batch_size_of_zero_is_rejected():
    with pytest.raises(InputError, match="batch_size=0"):
        Detector.load(size=64, batch_size=0)
