"""Validating a record's annotations against its image. Sizes come from the image, never from a size tag."""

import io
import zlib
from collections.abc import Mapping

import numpy as np

from refinedet_gluon.data.formats.dataset_index import Annotation, ImageRecord
from refinedet_gluon.data.images import ImageHeader, verify_image
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import MAX_BOXES, ImageFile, Sample
from refinedet_gluon.runtime.errors import InputError

_HEADER_BUFFER_BYTES = 4096  # the default buffer would read most of each file
_CHECKSUM_BYTES = 256
_ROUNDING_TOLERANCE = 1.0  # pixels by which a box may exceed the image without a warning


def build_sample(
    record: ImageRecord, class_ids: Mapping[str, int], images: str, problems: list[DataWarning]
) -> Sample:
    """Raises `InputError` if the image cannot be used. `images` is "ignore", "verify" or "decode"."""
    if record.error_message:
        raise InputError(record.error_message)
    annotations = dict.fromkeys(record.annotations)
    if len(annotations) > MAX_BOXES:
        raise InputError(
            f"{record.location}: {len(annotations)} boxes, over the limit of {MAX_BOXES}; cut it into tiles"
        )
    size_hw, checksum = None, 0
    if images != "ignore" or record.is_normalized:
        if record.image is None:
            raise InputError(
                f"{record.location}: cannot find its image; put it under the data set's directory"
            )
        with record.image.open(_HEADER_BUFFER_BYTES) as file:
            header = verify_image(file, str(record.image), always_decode=images == "decode")
            file_size = file.seek(0, io.SEEK_END)
            file.seek(max(file_size - _CHECKSUM_BYTES, 0))
            checksum = zlib.crc32(file.read(), file_size)
        _check_declared_size(record, header, problems)
        size_hw = header.size_hw

    problems += record.warnings
    if repeat_count := len(record.annotations) - len(annotations):
        message = f"{record.location}: {repeat_count} of its boxes repeat another, and count once"
        problems.append(DataWarning(WarningCategory.BOX_SKIPPED, message))
    rows = [
        (
            *box,
            class_ids[annotation.class_name],
            annotation.difficult,
            annotation.crowd,
            (not record.is_normalized and annotation.area) or (box[2] - box[0]) * (box[3] - box[1]),
        )
        for annotation in annotations
        if (box := _repair_box(annotation, record, size_hw, problems))
    ]
    table = np.array(rows, np.float64).reshape(-1, 8)
    return Sample(
        record.image_id,
        record.image or ImageFile(record.location),
        size_hw or (0, 0),
        boxes=table[:, :4],
        class_ids=table[:, 4].astype(np.int32),
        difficult=table[:, 5] > 0,
        crowd=table[:, 6] > 0,
        areas=table[:, 7],
        checksum=checksum,
    )


def _check_declared_size(record: ImageRecord, header: ImageHeader, problems: list[DataWarning]) -> None:
    declared_hw, (height, width) = record.declared_hw or (0, 0), header.size_hw
    if not all(declared_hw) or declared_hw in ((height, width), (str(height), str(width))):
        return
    declared_size = "x".join(str(side).removesuffix(".0") for side in declared_hw[::-1])
    message = (
        f"{record.location}: the labels declare {declared_size}, but the upright image is {width}x{height}"
    )
    if header.transposed and declared_hw == (width, height):
        if any(
            annotation.box[2] > width + _ROUNDING_TOLERANCE
            or annotation.box[3] > height + _ROUNDING_TOLERANCE
            for annotation in record.annotations
        ):
            raise InputError(
                f"{message}; the boxes ignore its EXIF orientation, so remove that tag or label it again"
            )
        message += "; check that the boxes were drawn on the upright image"
    problems.append(DataWarning(WarningCategory.NOTE, message))


def _repair_box(
    annotation: Annotation, record: ImageRecord, size_hw: tuple[int, int] | None, problems: list[DataWarning]
) -> tuple[float, ...] | None:
    """Returns the box in pixels, with ordered corners and clipped to the image; or None if it is empty."""
    x1, y1, x2, y2 = annotation.box
    height, width = size_hw or (np.inf, np.inf)
    if record.is_normalized:
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    if 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height:
        return x1, y1, x2, y2

    subject = f"{record.location}: {annotation.class_name!r} at ({x1:.6g}, {y1:.6g}, {x2:.6g}, {y2:.6g})"
    box = max(min(x1, x2), 0), max(min(y1, y2), 0), min(max(x1, x2), width), min(max(y1, y2), height)
    if box[0] >= box[2] or box[1] >= box[3]:
        reason = "has no area" if x1 == x2 or y1 == y2 else "lies outside the image"
        problems.append(DataWarning(WarningCategory.BOX_SKIPPED, f"{subject} {reason}"))
        return None
    if x1 > x2 or y1 > y2:
        problems.append(DataWarning(WarningCategory.BOX_REPAIRED, f"{subject} had its corners swapped"))
    elif max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING_TOLERANCE:
        problems.append(DataWarning(WarningCategory.BOX_REPAIRED, f"{subject} was clipped to the image"))
    return box
