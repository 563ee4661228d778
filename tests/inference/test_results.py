"""What `Detector` takes, and what its results can do."""

import gc
import io
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import PHOTO, write_file, write_video

from refinedet_gluon import Detections, Detector, InputError, load_model
from refinedet_gluon.inference import fonts
from refinedet_gluon.inference.drawing import draw_detections
from refinedet_gluon.runtime.framework import mx

PIXELS = np.asarray(Image.open(PHOTO))


@pytest.fixture(scope="module")
def detector():
    return Detector.load(precision="fp32")


def test_result_knows_its_image(detector):
    result = pickle.loads(pickle.dumps(detector(PHOTO))).filter("person")
    assert (result.source, result.size, len(result), len(result.filter(["cat", "dog"]))) == (
        str(PHOTO),
        (512, 600),
        1,
        0,
    )
    x1, y1, x2, y2 = result.boxes[0]
    np.testing.assert_array_equal(
        result.crop()[0], PIXELS[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]
    )
    np.testing.assert_array_equal(Image.open(result.save("out/a.png")), result.draw(PIXELS))
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == (512, 600)
    with pytest.raises(InputError, match="did you mean person"):
        result.filter("persn")
    with pytest.raises(InputError, match="replace the source"):
        detector(write_file("a.jpg", PHOTO.read_bytes())).save("a.jpg")


def test_result_holds_an_array_only_until_the_next_call(detector):
    held, dropped = detector(PIXELS), detector(array := PIXELS.copy())
    reference = weakref.ref(array)
    del array
    assert dropped.draw().shape == PIXELS.shape
    detector(PHOTO)
    gc.collect()
    assert reference() is None and held.draw().shape == PIXELS.shape and dropped._repr_jpeg_() is None
    with pytest.raises(InputError, match="pass it as `image`"):
        dropped.crop()


def test_directory_and_video_continue_past_bad_files(detector, caplog):
    write_file("in/a.jpg", b"")
    write_file("in/b.mp4", b"")
    write_video("in/c.mp4", [PIXELS] * 2, rate=4)
    write_file("in/d.jpg", PHOTO.read_bytes())
    results = [(x.source, x.time, bool(x.error), len(x.crop() if x else [])) for x in detector.stream("in")]
    assert results == [
        *(("in/a.jpg", None, True, 0), ("in/b.mp4", None, True, 0)),
        *(("in/c.mp4", 0, False, 1), ("in/c.mp4", 0.25, False, 1), ("in/d.jpg", None, False, 1)),
    ]
    assert "in/a.jpg" in caplog.text and [x.frame for x in detector(Path("in/c.mp4"))] == [0, 1]
    assert [len(x) for x in detector.stream(["missing.jpg", PHOTO])] == [0, 1]
    with pytest.raises(InputError, match=r"missing\.jpg"):
        detector(["missing.jpg", PHOTO])


def test_network_in_memory_ndarray_size_tuple_and_pickle(detector):
    expected = Detector.load(precision="fp32", data_shape="192x256", thresh=0.02, classes="person")(PHOTO)
    in_memory = Detector.load(
        load_model(), precision="fp32", size=(192, 256), thresh=0.02, classes=["person"]
    )
    assert in_memory.spec.size_hw == (256, 192) and set(expected.class_names) == {"person"}
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(in_memory))(mx.nd.array(PIXELS, dtype="uint8")), expected, atol=1e-3
    )
    assert len(pickle.dumps(detector)) < 1000


def test_panorama_is_split_into_tiles(detector):
    result = detector(np.tile(PIXELS, (1, 8, 1)))
    assert result.class_names == ["person"] * 8
    assert sorted((result.boxes[:, 0] + result.boxes[:, 2]) // 2 // 512) == list(range(8))


def test_tile_search_finds_no_objects_in_an_enlarged_photo():
    image = np.asarray(Image.open(PHOTO).resize((3000, 3600)))
    result = Detector.load(tile=True)(image)
    assert result.class_names == ["person"] and result.boxes[0, 3] - result.boxes[0, 1] > 2500


def test_caption_size_follows_the_shorter_side_of_a_panorama():
    canvas = draw_detections(
        np.zeros((375, 4000, 3), np.uint8), Detections.from_rows([0, 1, 0, 200, 10, 201], ("a",))
    )
    assert canvas.any(axis=(1, 2)).sum() < 40


def test_name_without_a_font_is_transliterated(monkeypatch):
    monkeypatch.setattr(fonts, "_list_system_fonts", list)
    assert [fonts.select_font.__wrapped__(name)[1] for name in ("圆形", "кот", "cat")] == [
        "YuanXing",
        "кот",
        "cat",
    ]
