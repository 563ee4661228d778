"""Fine-tuning's augmentation, and resizing without aliasing."""

import cv2
import numpy as np
import pytest
from PIL import Image

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.train_settings import AugmentationSettings
from refinedet_gluon.data import reduced_images
from refinedet_gluon.data.augment.selection import create_augmentation
from refinedet_gluon.data.batches import make_batch, sample_batch_requests
from refinedet_gluon.data.images import resample_image
from refinedet_gluon.data.loader import load_batches
from refinedet_gluon.data.sample import ImageFile, Sample
from refinedet_gluon.inference.preprocess import resize_image
from refinedet_gluon.weights.model_file import read_spec


def write_sample(path, pixels, box):
    Image.fromarray(pixels).save(path)
    flags = np.zeros(1, bool)
    return Sample(
        0, ImageFile(path), pixels.shape[:2], np.array([box], float), np.zeros(1, int), flags, flags, flags
    )


def write_rectangle_sample(size_hw, box):
    pixels = np.zeros((*size_hw, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return write_sample("a.bmp", pixels, box)


def create_windows(size_hw, tile_hw=None, **options):
    spec = ModelSpec("resnet18", size_hw, ("a",), mean=(0, 0, 0), tile_hw=tile_hw)
    return create_augmentation(AugmentationSettings(**{"window": "128x96", "color": 0} | options), spec)


@pytest.mark.parametrize(
    ("image_hw", "box", "size_hw", "tile_hw", "expected_wh"),
    [
        ((60, 80), (20, 10, 50, 30), (96, 128), None, (48, 32)),  # enlarged
        ((600, 900), (500, 100, 560, 180), (300, 600), None, (40, 40)),  # the window is a part of the input
        ((1000, 1400), (300, 200, 700, 700), (100, 140), None, (40, 50)),  # read from the cache
        ((900, 1200), (700, 800, 760, 880), (128, 128), (256, 256), (30, 40)),  # tiles
    ],
)
def test_boxes_follow_the_pixels_at_the_inference_scale(image_hw, box, size_hw, tile_hw, expected_wh):
    sample, augmentation = write_rectangle_sample(image_hw, box), create_windows(size_hw, tile_hw)
    sides = []
    for seed in range(60):
        pixels, boxes, _ = augmentation(sample, (seed,))
        for x1, y1, x2, y2 in boxes:
            # Mass and centroid measure the rectangle to a fraction of a pixel.
            moments = cv2.moments(pixels[..., 0] / 255)
            assert moments["m00"] == pytest.approx((x2 - x1) * (y2 - y1), rel=0.04)
            centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
            np.testing.assert_allclose(centroid, [(x1 + x2) / 2, (y1 + y2) / 2], atol=0.3)
            sides.append((x2 - x1, y2 - y1))
    assert len(sides) >= 40  # most windows are placed around the object
    np.testing.assert_allclose(np.median(sides, axis=0), expected_wh, rtol=0.1)


def test_some_windows_show_only_background():
    sample, augmentation = write_rectangle_sample((800, 800), (0, 0, 30, 30)), create_windows((800, 800))
    assert 5 < sum(len(augmentation(sample, (seed,)).boxes) == 0 for seed in range(100)) < 40


def test_batches_depend_on_neither_the_cache_nor_the_workers(monkeypatch):
    samples = [write_rectangle_sample((1000, 1400), (300, 200, 700, 700))]
    requests = [sample_batch_requests(samples, iteration, 2, 0, mosaic=0.5) for iteration in range(4)]
    actual = list(load_batches(requests, create_windows((100, 140)), workers=2))
    monkeypatch.setattr(reduced_images, "_MAX_CACHE_BYTES", 0)
    np.testing.assert_equal(actual, [make_batch(batch, create_windows((100, 140))) for batch in requests])


@pytest.mark.parametrize("image_hw", [(500, 700), (1499, 2003), (100, 3001)])
def test_fine_stripes_shrink_to_grey_in_inference_and_training(image_hw):
    """Bilinear interpolation alone turns them into bands from black to white."""
    pixels = np.zeros((*image_hw, 3), np.uint8)
    pixels[:, np.arange(image_hw[1]) % 3 == 0] = 255
    aliased_std = cv2.resize(pixels, (128, 96)).std()
    assert resize_image(pixels, read_spec().apply_overrides(size="128x96")).pixels.std() < aliased_std / 4
    augmentation = create_windows((96, 128), scale_jitter=0)
    window = augmentation(write_sample("a.bmp", pixels, (0, 0, 9, 9)), (0,)).pixels
    assert window[12:-12, 16:-16].std() < aliased_std / 3


def test_resampling_is_bilinear_down_to_half_size_and_near_the_area_mean_below():
    noise = np.random.default_rng(0).integers(0, 256, (500, 375, 3), np.uint8)
    np.testing.assert_array_equal(resample_image(noise, (250, 320)), cv2.resize(noise, (320, 250)))
    expected = cv2.resize(noise.astype(float), (40, 64), interpolation=cv2.INTER_AREA)
    error, bilinear_error = (
        np.std(x - expected) for x in (resample_image(noise, (64, 40)), cv2.resize(noise, (40, 64)))
    )
    assert error < bilinear_error / 5
