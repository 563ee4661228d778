"""Several data sets, of any formats, as one."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from refinedet_gluon.config.class_names import match_classes
from refinedet_gluon.config.keywords import DataPaths, list_data_paths, parse_data_paths
from refinedet_gluon.data.accounting import report_leaked_images
from refinedet_gluon.data.dataset import Dataset, DataSource
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import ImageFile, Sample, remap_classes
from refinedet_gluon.data.splits import (
    has_boxes,
    select_training_split,
    select_validation_samples,
    split_holdout,
)


class CombinedSource(DataSource):
    """Classes are matched by name. Each data set gives `train` and `val` as it would alone."""

    def __init__(self, sources: Sequence[DataSource]) -> None:
        self._sources = sources
        self.path = " and ".join(source.path for source in sources)
        self.format = "+".join(dict.fromkeys(source.format for source in sources))
        self.root = os.path.commonpath([source.root for source in sources])
        has_test_split = self.has_own_split("test")
        self.split_names = ["train", "val", "trainval", *["test"] * has_test_split]

    def has_own_split(self, name: str) -> bool:
        return any(source.has_own_split(name) for source in self._sources)

    def read(self, splits: Iterable[str] | None = None, *, images: str = "verify") -> Dataset:
        """Without `splits`, every data set keeps the splits that it has."""
        names = None if splits is None else list(splits)
        datasets = [
            source.read(images=images) if names is None else _read_splits(source, names, images)
            for source in self._sources
            if names != ["test"] or "test" in source.split_names
        ]
        dataset = _merge_datasets(datasets)
        leaks = report_leaked_images(dataset.splits) if images != "ignore" else ()
        notes = (
            DataWarning(WarningCategory.NOTE, f"{source.path}: has no test split, and is left out")
            for source in self._sources
            if names == ["test"] and not source.has_own_split("test")
        )
        return replace(dataset, problems=list(dict.fromkeys([*dataset.problems, *leaks, *notes])))


def open_source(data: DataPaths, **options: Any) -> DataSource:
    """`options` are those of `DataSource`. Of several paths, some may lack the `data_format`."""
    paths = list_data_paths(parse_data_paths(data))
    if len(paths) == 1:
        return DataSource(paths[0], **options)
    return CombinedSource([DataSource(path, **options, is_format_optional=True) for path in paths])


def _read_splits(source: DataSource, names: list[str], images: str) -> Dataset:
    own_names = {"test"} & {*names} & {*source.split_names}
    if names != ["test"]:
        own_names |= {train_name := select_training_split(source)} | {"val"} & {*source.split_names}
    dataset = source.read(sorted(own_names), images=images)
    splits = {"test": dataset.splits.get("test", [])}
    if names != ["test"]:
        train, val = dataset.splits[train_name], dataset.splits.get("val", [])
        if not select_validation_samples(val, train) and sum(map(has_boxes, train)) > 1:
            train, val = split_holdout(train, source.path)
        splits |= {"train": train, "val": val, "trainval": list(dict.fromkeys(train + val))}
    metric = min(dataset.metrics.values())
    return replace(
        dataset, splits={name: splits[name] for name in names}, metrics=dict.fromkeys(names, metric)
    )


def _merge_datasets(datasets: Sequence[Dataset]) -> Dataset:
    classes: list[str] = []
    splits: dict[str, dict[ImageFile, Sample]] = {}
    for dataset in datasets:
        indices = match_classes(dataset.classes, classes)
        names = [
            name if index < 0 else classes[index]
            for name, index in zip(dataset.classes, indices, strict=True)
        ]
        classes += [name for name in names if name not in classes]
        for split, samples in dataset.splits.items():
            # The later labels of an image that is in two data sets replace the earlier.
            splits.setdefault(split, {}).update({x.image: x for x in remap_classes(samples, names, classes)})
    return Dataset(
        classes=tuple(classes),
        splits={name: list(samples.values()) for name, samples in splits.items()},
        category_ids=tuple(range(1, len(classes) + 1)),
        metrics={name: min(x.metrics[name] for x in datasets if name in x.metrics) for name in splits},
        problems=[problem for dataset in datasets for problem in dataset.problems],
        skipped_ids=tuple(image_id for dataset in datasets for image_id in dataset.skipped_ids),
        class_by_category={},
        image_aliases={},
    )
