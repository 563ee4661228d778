"""A labelled image, independent of the label format."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np

from refinedet_gluon.data.images import decode_image
from refinedet_gluon.data.records import read_record
from refinedet_gluon.runtime.files import wrap_read_errors

MAX_BOXES = 1024  # per image; matching needs memory for every (box, anchor) pair


class ImageFile(NamedTuple):
    """An image's location: a file, or one record of a RecordIO file."""

    path: str
    offset: int | None = None

    def __str__(self) -> str:
        return self.path if self.offset is None else f"{self.path} at byte {self.offset}"

    @contextmanager
    def open(self, buffering: int = -1) -> Iterator[BinaryIO]:
        with wrap_read_errors(self.path), open(self.path, "rb", buffering) as file:
            if self.offset is None:
                yield file
            else:
                file.seek(self.offset)
                yield io.BytesIO(read_record(file, str(self))[-1])

    def decode(self) -> np.ndarray:
        """Returns upright RGB pixels (H, W, 3)."""
        with self.open(buffering=0) as file:
            return decode_image(file.read(), str(self))


@dataclass(frozen=True, eq=False)
class Sample:
    image_id: int | str  # the image's id in result files
    image: ImageFile
    size_hw: tuple[int, int]  # (0, 0) when the labels were read without their images
    boxes: np.ndarray  # (N, 4) corners in pixels of the upright image; float32 would change COCO's scores
    class_ids: np.ndarray  # (N,) int32
    difficult: np.ndarray  # (N,) bool: trained on, but not evaluated
    crowd: np.ndarray  # (N,) bool: neither trained on nor evaluated
    areas: np.ndarray  # (N,) for COCO's size ranges: the mask's area if known, else the box's
    checksum: int = 0  # of the image file's size and last bytes; equal files have equal ones


def remap_classes(
    samples: Sequence[Sample], classes: Sequence[str], new_classes: Sequence[str]
) -> list[Sample]:
    """Returns the samples with class ids that index `new_classes`, which must include all of `classes`."""
    new_ids = np.array([new_classes.index(name) for name in classes], np.int32)
    return [replace(sample, class_ids=new_ids[sample.class_ids]) for sample in samples]
