"""Building training batches. Each depends only on the seed and the iteration, never on the worker count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from refinedet_gluon.data.augment.example import Example
from refinedet_gluon.data.augment.mosaic import MOSAIC_TILE_COUNT, make_mosaic
from refinedet_gluon.data.augment.selection import AnyAugmentation
from refinedet_gluon.data.sample import Sample

_PADDED_BOX_COUNTS = (8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96, 128, 256, 512, 1024, 2048, 5120)


class SampleRequest(NamedTuple):
    sample: Sample
    seed: tuple[int, ...]  # the run's seed, the epoch and the sample's index
    mixup_sample: Sample | None = None
    mosaic_samples: tuple[Sample, ...] = ()  # the other three tiles, if the example is a mosaic


class Batch(NamedTuple):
    images: np.ndarray  # (B, 3, H, W) uint8 RGB
    boxes: np.ndarray  # (B, G, 4) float32 in those pixels
    labels: np.ndarray  # (B, G) float32, padded with -1

    def split(self, shard_count: int) -> list[Batch]:
        """Returns up to `shard_count` shards of nearly equal size, each with the least padding."""
        shards = []
        for images, boxes, labels in zip(
            *(np.array_split(array, min(shard_count, len(array))) for array in self), strict=True
        ):
            padded_count = get_padded_box_count(int((labels >= 0).sum(axis=1).max()))
            shards.append(Batch(images, boxes[:, :padded_count], labels[:, :padded_count]))
        return shards


def get_padded_box_count(box_count: int) -> int:
    """Returns the padded size G for `box_count`. There are few sizes, because each needs its own graph."""
    return next(padded_count for padded_count in _PADDED_BOX_COUNTS if padded_count >= box_count)


def sample_batch_requests(
    samples: Sequence[Sample], iteration: int, batch_size: int, seed: int, mixup: float = 0, mosaic: float = 0
) -> list[SampleRequest]:
    """Shuffled epochs are concatenated, so every batch is full and no sample is dropped."""
    requests = []
    for sample_number in range(iteration * batch_size, (iteration + 1) * batch_size):
        epoch, offset = divmod(sample_number, len(samples))
        order, mixup_random_values, mixup_indices, mosaic_random_values = _plan_epoch(
            len(samples), seed, epoch
        )
        index = int(order[offset])
        # The preceding samples are a random choice too, and `make_batch` has just decoded them.
        preceding = (samples[order[(offset - n) % len(order)]] for n in range(MOSAIC_TILE_COUNT - 1, 0, -1))
        requests.append(
            SampleRequest(
                samples[index],
                (seed, epoch, index),
                samples[mixup_indices[index]] if mixup_random_values[index] < mixup else None,
                tuple(preceding) if mosaic_random_values[index] < mosaic else (),
            )
        )
    return requests


def redraw_mosaic_samples(request: SampleRequest, samples: Sequence[Sample]) -> SampleRequest:
    """Replaces the other images of a mosaic, which it shares with its neighbours, by random ones."""
    indices = np.random.default_rng((*request.seed, 4)).integers(
        len(samples), size=len(request.mosaic_samples)
    )
    return request._replace(mosaic_samples=tuple(samples[index] for index in indices.tolist()))


def make_example(request: SampleRequest, augmentation: AnyAugmentation) -> Example:
    if request.mosaic_samples:
        example = make_mosaic((*request.mosaic_samples, request.sample), augmentation, (*request.seed, 3))
    else:
        example = augmentation(request.sample, request.seed)
    if request.mixup_sample is None:
        return example
    # Mixup: blend the pixels, and keep both sets of boxes.
    mixup_example = augmentation(request.mixup_sample, (*request.seed, 1))
    mixup_ratio = np.random.default_rng((*request.seed, 2)).uniform(0.35, 0.65)
    pixels = cv2.addWeighted(example.pixels, mixup_ratio, mixup_example.pixels, 1 - mixup_ratio, 0)
    return Example(
        pixels, *(np.concatenate(pair) for pair in zip(example[1:], mixup_example[1:], strict=True))
    )


def make_batch(requests: Sequence[SampleRequest], augmentation: AnyAugmentation) -> Batch:
    if any(request.mosaic_samples for request in requests):
        # Large enough for a mosaic's tiles and their mixup samples.
        augmentation = replace(augmentation, decode=lru_cache(2 * MOSAIC_TILE_COUNT)(augmentation.decode))
    examples = [make_example(request, augmentation) for request in requests]
    padded_count = get_padded_box_count(max(len(example.boxes) for example in examples))
    batch = Batch(
        np.empty((len(requests), 3, *augmentation.size_hw), np.uint8),
        np.zeros((len(requests), padded_count, 4), np.float32),
        np.full((len(requests), padded_count), -1, np.float32),
    )
    for index, (pixels, boxes, class_ids) in enumerate(examples):
        batch.images[index] = pixels.transpose(2, 0, 1)
        batch.boxes[index, : len(boxes)] = boxes
        batch.labels[index, : len(boxes)] = class_ids
    return batch


@lru_cache(maxsize=2)
def _plan_epoch(sample_count: int, seed: int, epoch: int) -> tuple[np.ndarray, ...]:
    """Returns the sample order; then for each sample, mixup's random value and index, and mosaic's value."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch,)))
    return (
        rng.permutation(sample_count),
        rng.random(sample_count),
        rng.integers(sample_count, size=sample_count),
        rng.random(sample_count),
    )
