"""The training data pipeline, for users' own loops."""

import math
from collections.abc import Iterator
from typing import Any

from refinedet_gluon.config.fields import list_options, make_int_parser, parse_argument
from refinedet_gluon.config.keywords import DataPaths, parse_data_paths, parse_keywords
from refinedet_gluon.config.model_spec import ModelSpec, parse_size
from refinedet_gluon.config.settings_access import replace_options
from refinedet_gluon.config.train_settings import AugmentationSettings, DatasetSettings
from refinedet_gluon.data.augment.selection import create_augmentation
from refinedet_gluon.data.batches import Batch, sample_batch_requests
from refinedet_gluon.data.loader import load_batches
from refinedet_gluon.data.training_data import read_training_data

_OPTION_PARSERS = {
    name: field.metadata["parse"]
    for settings in (DatasetSettings, AugmentationSettings)
    for name, field in list_options(settings).items()
}


class DetectionLoader:
    """Each iteration over it is a new epoch of augmented NumPy batches: `images`, `boxes` and `labels`.

    `data_shape` is the input size. `options` are the training options for the data and its augmentation, such
    as `train_split` or `mosaic`. `val_samples` are the images that `train` would validate on.
    """

    def __init__(
        self,
        data: DataPaths,
        data_shape: int | str,
        *,
        batch_size: int = 8,
        workers: int = 0,
        seed: int = 0,
        **options: Any,
    ) -> None:
        options = parse_keywords(DetectionLoader, options, _OPTION_PARSERS)
        size_hw = parse_argument("data_shape", data_shape, parse_size)
        self._batch_size = parse_argument("batch_size", batch_size, make_int_parser(1))
        self._workers = parse_argument("workers", workers, make_int_parser(0))
        self._seed, self._iteration = parse_argument("seed", seed, make_int_parser(0)), 0
        training_data = read_training_data(
            replace_options(DatasetSettings(), data=parse_data_paths(data), **options)
        )
        self.classes, self.problems = training_data.classes, training_data.problems
        self.train_samples, self.val_samples = training_data.train, training_data.val
        self._settings = replace_options(AugmentationSettings(), **options)
        # Augmentation reads only the size and the mean colour of the spec.
        self._augmentation = create_augmentation(self._settings, ModelSpec("resnet18", size_hw, self.classes))

    def __len__(self) -> int:
        return math.ceil(len(self.train_samples) / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        start, settings = self._iteration, self._settings
        self._iteration += len(self)
        requests = (
            sample_batch_requests(
                self.train_samples, iteration, self._batch_size, self._seed, settings.mixup, settings.mosaic
            )
            for iteration in range(start, self._iteration)
        )
        return load_batches(requests, self._augmentation, self._workers)
