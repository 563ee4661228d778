"""The batches that this process trains on."""

from collections.abc import Callable, Generator, Sequence
from itertools import count

import numpy as np

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.data.augment.selection import create_augmentation
from refinedet_gluon.data.batches import Batch, SampleRequest, redraw_mosaic_samples, sample_batch_requests
from refinedet_gluon.data.loader import load_batches
from refinedet_gluon.data.reduced_images import is_decoding_cheap
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.runtime.cpu import count_usable_cores


def stream_batches(
    samples: Sequence[Sample],
    spec: ModelSpec,
    settings: TrainSettings,
    backend: Backend,
    first_iteration: int,
    get_run_length: Callable[[], int],
) -> Generator[Batch]:
    """Yields this process's shard of each iteration's batch, split as among one process's devices.

    It does not end, since the length of a timed run can grow.
    """
    augmentation, batch_size, group = (
        settings.augmentation,
        settings.schedule.batch_size,
        backend.process_group,
    )
    shard_indices = np.array_split(range(batch_size), group.world_size)[group.rank]
    # Independent images give a less noisy gradient, but each one has to be decoded.
    varies_mosaics = augmentation.window_hw and is_decoding_cheap(samples, spec)

    def request_shard(iteration: int) -> list[SampleRequest]:
        mixup, mosaic = (
            (augmentation.mixup, augmentation.mosaic) if iteration < 0.9 * get_run_length() else (0, 0)
        )
        requests = sample_batch_requests(samples, iteration, batch_size, settings.seed, mixup, mosaic)
        if varies_mosaics:
            requests = [redraw_mosaic_samples(request, samples) for request in requests]
        return [requests[index] for index in shard_indices]

    if (worker_count := settings.hardware.workers) is None:
        core_count = count_usable_cores() * len(backend.devices) // len(backend.listed_devices)
        worker_count = max(
            1, min(backend.loader_workers_per_gpu * sum(map(is_gpu, backend.devices)), core_count - 1)
        )
    return load_batches(
        map(request_shard, count(first_iteration)), create_augmentation(augmentation, spec), worker_count
    )
