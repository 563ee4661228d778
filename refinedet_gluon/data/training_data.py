"""Reading the data that a run's settings name."""

from functools import partial

from refinedet_gluon.config.train_settings import DatasetSettings
from refinedet_gluon.data.combined_source import open_source
from refinedet_gluon.data.splits import TrainingData, load_training_data
from refinedet_gluon.runtime.errors import InputError, format_option


def read_training_data(settings: DatasetSettings, *, use_trainval: bool = False) -> TrainingData:
    if settings.data is None:
        raise InputError(f"{format_option('data')} is missing; pass the data set's directory or label file")
    open_paths = partial(open_source, data_format=settings.data_format, class_names=settings.class_names)
    return load_training_data(
        open_paths(settings.data),
        train_split=settings.train_split,
        val_split=settings.val_split,
        val_source=open_paths(settings.val_data) if settings.val_data else None,
        use_trainval=use_trainval,
    )
