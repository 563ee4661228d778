"""Naming the images that a data set does not use, and those that it uses on both sides of a split."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence

from refinedet_gluon.data.formats.dataset_index import DatasetIndex
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import ImageFile, Sample

_MAX_NAMED_FILES = 20  # for each directory and reason


def report_unused_images(index: DatasetIndex, used_paths: Collection[str]) -> Iterator[DataWarning]:
    unused = (path for path in index.tree.list_images() if path not in used_paths)
    groups = group_by(unused, lambda path: (os.path.dirname(path), index.explain_unused_image(path)))
    for (_, reason), paths in groups.items():
        if len(paths) > _MAX_NAMED_FILES:
            paths = [f"{paths[0]} and {len(paths) - 1} more images in its directory"]
        yield from (DataWarning(WarningCategory.UNUSED, f"{path}: {reason}") for path in paths)


def report_leaked_images(splits: Mapping[str, Sequence[Sample]]) -> Iterator[DataWarning]:
    """Names each validation or test image that has the bytes of a training image."""
    training_samples = splits.get("train", splits.get("trainval", ()))
    names = ("val", "test") if "train" in splits else ("test",)
    other_samples = [sample for name in names for sample in splits.get(name, ())]
    split_by_image = {sample.image: name for name in names for sample in splits.get(name, ())}
    training = {sample.image for sample in training_samples}
    checksums = {x.checksum for x in training_samples} & {x.checksum for x in other_samples}
    suspects = {x.image for x in (*training_samples, *other_samples) if x.checksum in checksums}
    for images in group_by(sorted(suspects), _read_digest).values():
        if training.isdisjoint(images):
            continue
        original = next(image for image in images if image in training)
        for image in filter(split_by_image.__contains__, images):
            source = "it is" if image in training else f"its copy {original} is"
            yield DataWarning(
                WarningCategory.LEAKED, f"{image}: in {split_by_image[image]}, but {source} trained on"
            )


def _read_digest(image: ImageFile) -> bytes:
    with image.open() as file:
        return hashlib.sha256(file.read()).digest()
