import os
from dataclasses import replace

import cv2
import numpy as np
import oracles
import pytest
from support import format_voc_xml, write_file

from refinedet_gluon import InputError
from refinedet_gluon.data.augment.color import sample_color_matrix
from refinedet_gluon.data.augment.geometry import sample_window
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.batches import SampleRequest, make_batch, make_example, sample_batch_requests
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.loader import load_batches
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import RunError

AUGMENTATION = Augmentation((96, 128), fill=(0, 0, 0))


def test_augmented_boxes_align_with_pixels(tmp_path):
    pixels = np.zeros((150, 200, 3), np.uint8)
    pixels[30:90, 20:110] = 255
    write_file(tmp_path / "a.png", cv2.imencode(".png", pixels)[1].tobytes())
    write_file(tmp_path / "a.xml", format_voc_xml([("white", 21, 31, 110, 90)]))
    (sample,) = DataSource(tmp_path).read().list_samples()
    kept_count = 0
    for seed in range(300):
        example = replace(AUGMENTATION, color=0)(sample, [seed])
        if len(example.boxes):
            x, y, width, height = cv2.boundingRect((example.pixels[..., 0] > 127).astype(np.uint8))
            np.testing.assert_allclose(example.boxes[0], [x, y, x + width, y + height], atol=1.1)
            kept_count += 1
    assert 200 < kept_count < 300  # a crop that misses the centre drops the box
    assert len(AUGMENTATION(replace(sample, crowd=np.array([True])), [0]).boxes) == 0


def test_window_distribution_matches_reference_sampler():
    """The reference is Caffe's algorithm: every sampler proposes a window, and one is selected uniformly."""
    box, rng = [40, 30, 70, 80], np.random.default_rng(0)

    def sample_reference_window():
        side = 100 * (rng.uniform(1, 4) if rng.random() < 0.5 else 1)
        x, y = (100 - side) * rng.random(2)
        candidates = [[x, y, x + side, y + side]]
        for min_iou in (0.1, 0.3, 0.5, 0.7, 0.9, 0):
            for scale, aspect, x_fraction, y_fraction in rng.uniform(
                [0.3, 0.5, 0, 0], [1, 2, 1, 1], (50, 4)
            ).tolist():
                aspect = min(max(aspect, scale**2), scale**-2)
                width, height = side * scale * aspect**0.5, side * scale / aspect**0.5
                left, top = x + x_fraction * (side - width), y + y_fraction * (side - height)
                if oracles.compute_iou(window := [left, top, left + width, top + height], box) >= min_iou:
                    candidates.append(window)
                    break
        return candidates[rng.integers(len(candidates))]

    def compute_iou_histogram(windows):
        ious = [oracles.compute_iou(window, box) for window in windows]
        return np.histogram(ious, [0, 0.03, 0.1, 0.2, 0.4, 1])[0] / len(windows)

    actual = [
        sample_window((100, 100), np.array([box]), rng, max_expand=4, min_crop=0.3) for _ in range(2000)
    ]
    np.testing.assert_allclose(
        compute_iou_histogram(actual),
        compute_iou_histogram([sample_reference_window() for _ in range(2000)]),
        atol=0.04,
    )


def test_color_matrix_preserves_gray_and_is_identity_at_strength_zero():
    rng = np.random.default_rng(0)
    np.testing.assert_allclose(sample_color_matrix(rng, 0), np.eye(3, 4), atol=1e-12)
    grays = np.array([sample_color_matrix(rng) @ [100, 100, 100, 1] for _ in range(200)])
    assert np.ptp(grays, axis=1).max() < 1e-9 and 34 <= grays.min() < 60 and 150 < grays.max() <= 198


def test_each_epoch_is_a_new_permutation():
    indices = [
        request.sample
        for iteration in range(7)
        for request in sample_batch_requests(range(14), iteration, 4, seed=0)
    ]
    assert sorted(indices[:14]) == sorted(indices[14:]) == list(range(14)) and indices[:14] != indices[14:]


def test_batches_do_not_depend_on_worker_count(shapes):
    samples = DataSource(shapes).read().list_samples()
    request_batches = [sample_batch_requests(samples, iteration, 5, seed=3) for iteration in range(7)]
    expected, actual = (list(load_batches(request_batches, AUGMENTATION, workers)) for workers in (0, 3))
    assert len(expected) == len(actual) == 7
    assert all(
        np.array_equal(*pair)
        for batches in zip(expected, actual, strict=True)
        for pair in zip(*batches, strict=True)
    )


def test_worker_reports_deleted_image(shapes):
    sample = replace(DataSource(shapes).read().list_samples()[0], image=ImageFile("deleted.jpg"))
    with pytest.raises(InputError, match=r"deleted\.jpg"):
        list(load_batches([sample_batch_requests([sample], 0, 1, 0)], AUGMENTATION, workers=1))


class ExitOnUnpickle:
    def __reduce__(self):
        return os._exit, (3,)


def test_worker_exit_raises_run_error():
    with pytest.raises(RunError, match=r"exit status 3.* lower workers"):
        list(load_batches([[ExitOnUnpickle()]] * 3, AUGMENTATION, workers=1))


def test_mixup_blends_two_examples_and_keeps_the_boxes_of_both(shapes):
    samples = DataSource(shapes).read().list_samples()
    requests = sample_batch_requests(samples, 0, 400, seed=0, mixup=0.7)
    assert sum(request.mixup_sample is not None for request in requests) == pytest.approx(280, abs=30)
    request = SampleRequest(samples[0], (0,), samples[1])
    first, second, mixed = (
        AUGMENTATION(samples[0], (0,)),
        AUGMENTATION(samples[1], (0, 1)),
        make_example(request, AUGMENTATION),
    )
    assert mixed.boxes.tolist() == first.boxes.tolist() + second.boxes.tolist() != []
    difference = np.abs(first.pixels.astype(int) - second.pixels)
    assert (np.abs(mixed.pixels - (first.pixels / 2 + second.pixels / 2)) <= 0.15 * difference + 1).all()


def test_mosaic_boxes_align_with_pixels(tmp_path):
    colors = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]
    for index, color in enumerate(colors):
        pixels = np.zeros((150, 200, 3), np.uint8)
        pixels[30:120, 40 : 130 + 10 * index] = color[::-1]
        write_file(tmp_path / f"{index}.png", cv2.imencode(".png", pixels)[1].tobytes())
        write_file(
            tmp_path / f"{index}.xml", format_voc_xml([(f"class{index}", 41, 31, 130 + 10 * index, 120)])
        )
    samples, box_count = DataSource(tmp_path).read().list_samples(), 0
    for request in sample_batch_requests(samples, 0, 60, seed=0, mosaic=1):
        example = make_example(request, replace(AUGMENTATION, color=0))
        assert len(set(example.class_ids)) == len(example.class_ids)
        for box, class_id in zip(example.boxes, example.class_ids, strict=True):
            mask = np.all(np.abs(example.pixels - np.array(colors[class_id])) < 128, axis=2)
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            np.testing.assert_allclose(box, [x, y, x + width, y + height], atol=1.1)
            box_count += 1
    assert box_count > 200


def test_mosaic_does_not_change_sample_order_or_mixup_samples():
    expected, actual = (
        sample_batch_requests(range(500), 0, 400, seed=0, mixup=0.5, mosaic=mosaic) for mosaic in (0, 0.3)
    )
    assert [request._replace(mosaic_samples=()) for request in actual] == expected
    assert sum(bool(request.mosaic_samples) for request in actual) == pytest.approx(120, abs=30)


def test_decode_cache_does_not_change_a_mosaic_batch(shapes):
    requests = sample_batch_requests(
        DataSource(shapes).read().list_samples(), 0, 12, seed=0, mixup=0.5, mosaic=0.5
    )
    expected = [make_example(request, AUGMENTATION).pixels.transpose(2, 0, 1) for request in requests]
    np.testing.assert_array_equal(make_batch(requests, AUGMENTATION).images, expected)
