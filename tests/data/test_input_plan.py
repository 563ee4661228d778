"""The input size, tiles and windows that are derived from a data set."""

import numpy as np
import pytest

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.input_plan import list_input_sides, plan_input, plan_window
from refinedet_gluon.data.sample import ImageFile, Sample


def make_samples(image_wh, box_sides, image_count=30):
    """Each image has one square box of each of `box_sides`, and each side is a class."""
    boxes = np.array([(0, 0, side, side) for side in box_sides], float)
    flags = np.zeros(len(boxes), bool)
    columns = (boxes, np.arange(len(boxes)), flags, flags, boxes[:, 2] ** 2)
    return [
        Sample(index, ImageFile(f"{index}.jpg"), image_wh[::-1], *columns) for index in range(image_count)
    ]


def plan_spec(samples):
    size_hw, tile_hw = plan_input(samples)
    return ModelSpec("resnet18", size_hw, ("a",), tile_hw=tile_hw)


@pytest.mark.parametrize(
    ("image_wh", "box_sides", "size_hw", "tile_hw"),
    [
        ((4000, 3000), [1500], (224, 288), None),  # large objects get the base size, in the images' shape
        ((200, 200), [80], (192, 192), None),  # small images are not enlarged for no gain
        ((640, 640), [40], (512, 512), None),  # 32 / 40 of the image
        ((1920, 1080), [96, 300], (352, 640), None),  # the smaller class decides
        ((300, 300), [4], (608, 608), None),  # at most twice the image's resolution
        ((4000, 3000), [20], (640, 640), (640, 640)),  # tiles at the objects' own scale
        ((4000, 3000), [56], (896, 1184), None),  # the largest input still gives them 16 pixels
        ((12000, 9000), [64], (640, 640), (1280, 1280)),
        ((4000, 3000), [20, 2000], (576, 768), None),  # tiles would cut up the large class
    ],
)
def test_planned_input(image_wh, box_sides, size_hw, tile_hw):
    assert plan_input(make_samples(image_wh, box_sides)) == (size_hw, tile_hw)


def test_class_with_one_tiny_box_does_not_change_the_plan():
    samples = make_samples((640, 480), [200])
    assert plan_input([*samples, *make_samples((640, 480), [200, 3], 1)]) == plan_input(samples)


@pytest.mark.parametrize("seed", range(40))
def test_boxes_reach_a_detectable_size_and_fit_into_the_window(seed):
    rng = np.random.default_rng(seed)
    image_wh = tuple(
        np.exp(rng.uniform(np.log(200), np.log(8000)) + rng.uniform(0, 0.7, 2)).astype(int).tolist()
    )
    samples = make_samples(image_wh, [np.exp(rng.uniform(np.log(10), np.log(0.9 * min(image_wh))))])
    spec = plan_spec(samples)
    sides, window_hw = list_input_sides(samples, spec)[0][0], plan_window(samples, spec).size_hw
    assert sides.min() >= 15 and np.prod(spec.size_hw) <= 1.05 * 1024**2
    assert np.all(sides <= window_hw[::-1]) and np.all(np.less_equal(window_hw, spec.size_hw))


@pytest.mark.parametrize(("box_sides", "mosaic"), [([35], 1), ([35] * 200, 0), ([350], 0.5)])
def test_mosaic_is_for_sparse_boxes_or_a_window_that_cannot_move(box_sides, mosaic):
    samples = make_samples((640, 640), box_sides)
    assert plan_window(samples, plan_spec(samples))[:2] == ((256, 256), mosaic)


@pytest.mark.parametrize(("other_side", "scale_jitter"), [(100, 0.15), (200, 0.35), (600, 0.5)])
def test_scale_jitter_follows_the_sizes_within_a_class(other_side, scale_jitter):
    samples = make_samples((640, 640), [100]) + make_samples((640, 640), [other_side])
    assert plan_window(samples, plan_spec(samples)).scale_jitter == scale_jitter
