"""The result type."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

from refinedet_gluon import Detection, Detections

CLASSES = ("cat", "person", "dog")
ROWS = [[1, 0.75, 10, 30, 50, 70], [0, 0.5, 60, 40, 90, 80], [1, 0.25, 0, 0, 5.5, 5]]
DETECTIONS, EMPTY = Detections.from_rows(ROWS[::-1], CLASSES), Detections.from_rows([], CLASSES)


def test_integer_index_and_iteration_return_records():
    expected = [Detection(tuple(box), score, k, CLASSES[k]) for k, score, *box in ROWS]
    assert list(DETECTIONS) == [DETECTIONS[0], DETECTIONS[np.int64(1)], DETECTIONS[-1]] == expected
    assert json.loads(json.dumps(DETECTIONS[0])) == [[10, 30, 50, 70], 0.75, 1, "person"]
    assert list(EMPTY) == []


@pytest.mark.parametrize(
    ("index", "row_indices"),
    [
        (slice(1, None), [1, 2]),
        (slice(None, None, -2), [2, 0]),
        ([2, 0], [2, 0]),
        ([-1], [2]),
        ([], []),
        ([True, False, True], [0, 2]),
        (DETECTIONS.scores > 0.3, [0, 1]),
        (np.nonzero(DETECTIONS.scores > 0.6), [0]),
        (DETECTIONS.class_names == "person", [0, 2]),
        (DETECTIONS.class_names != "person", [1]),
        (DETECTIONS.class_names == "dog", []),
        (np.isin(DETECTIONS.class_names, ["cat", "dog"]), [1]),
        ((DETECTIONS.class_names == "person") & (DETECTIONS.scores < 0.5), [2]),
    ],
)
def test_index_selects_a_subset(index, row_indices):
    subset = DETECTIONS[index]
    assert type(subset) is Detections and subset.classes == CLASSES
    assert subset.to_numpy().tolist() == [ROWS[row_index] for row_index in row_indices]


@pytest.mark.parametrize(
    "index",
    [3, -4, True, False, np.False_, None, 0.0, "person", [True, False], np.zeros(0, bool), [[0]], [3]],
)
def test_invalid_index_raises(index):
    with pytest.raises(IndexError):
        DETECTIONS[index]


def test_empty_detections_can_be_filtered():
    for index in (
        EMPTY.class_names == "cat",
        EMPTY.class_names != "cat",
        np.isin(EMPTY.class_names, ["cat"]),
        [],
    ):
        assert EMPTY[index].boxes.shape == (0, 4)
    for index in (0, False):
        with pytest.raises(IndexError):
            EMPTY[index]


def test_class_names_behave_as_a_list():
    names = DETECTIONS.class_names
    assert (names == ["person", "cat", "person"]) is True and (names != ["person"]) is True
    assert (names.count("person"), "cat" in names, "dog" in names) == (2, True, False)
    assert (json.dumps(names), ", ".join(names)) == ('["person", "cat", "person"]', "person, cat, person")
    assert names and not EMPTY.class_names and repr(names) == "['person', 'cat', 'person']"


def test_conversion_to_numpy():
    np.testing.assert_array_equal(np.asarray(DETECTIONS), np.float32(ROWS), strict=True)
    assert np.array(DETECTIONS, np.float64).dtype == np.float64 and np.asarray(EMPTY).shape == (0, 6)
    assert list(pickle.loads(pickle.dumps(DETECTIONS))) == list(DETECTIONS)


def test_repr_lists_at_most_ten_detections():
    assert repr(DETECTIONS[:1]) == "<Detections: 1>\n  person 0.75 [10.0, 30.0, 50.0, 70.0]"
    assert repr(EMPTY) == "<Detections: 0>"
    lines = repr(DETECTIONS[[0] * 50]).splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("<Detections: 50>", 12, "  ...")


def test_draw_returns_an_rgb_copy_of_any_input():
    image = np.full((100, 120, 3), (200, 0, 0), np.uint8)
    Image.fromarray(image).save("red.png")
    drawn = DETECTIONS[:1].draw(image)
    is_changed = (drawn != image).any(axis=2)
    assert is_changed[69, 10:50].all() and not is_changed[35:65, 15:45].any() and not is_changed[75:].any()
    assert (image == (200, 0, 0)).all()
    np.testing.assert_array_equal(DETECTIONS[:1].draw("red.png"), drawn, strict=True)
    np.testing.assert_array_equal(EMPTY.draw(Image.fromarray(image)), image, strict=True)
