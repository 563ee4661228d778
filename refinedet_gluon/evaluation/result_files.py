"""The formats of the VOC and COCO evaluation servers: a directory of text files, or one JSON file."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from refinedet_gluon.boxes.overlap import convert_to_xywh
from refinedet_gluon.config.class_names import match_classes
from refinedet_gluon.data.formats.coco import normalize_id
from refinedet_gluon.data.formats.coordinates import parse_floats
from refinedet_gluon.data.splits import EvaluationData
from refinedet_gluon.evaluation.category_ids import resolve_category_ids
from refinedet_gluon.evaluation.tables import DetectionTable
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import read_json, read_text, write_text

_VOC_OFFSET = (1, 1, 0, 0)  # VOC's coordinates are 1-based and inclusive
_MAX_NAME_BYTES = 200
# The location in the file, the image id, COCO's category id or else the class id, and the score and box.
type _Row = tuple[str, int | str, int | str, list[float]]


def write_results(path: Path, detections: DetectionTable, data: EvaluationData) -> None:
    """Writes COCO's format if `path` ends in .json, else VOC's."""
    _index_images(data)  # rejects duplicate ids
    image_ids, category_ids = [sample.image_id for sample in data.samples], data.dataset.category_ids
    if path.suffix.lower() == ".json":
        images, class_ids, scores, boxes = detections
        columns = (images, class_ids, scores.round(6), convert_to_xywh(boxes).round(3))
        results = [
            {"image_id": image_ids[index], "category_id": category_ids[k], "score": score, "bbox": box}
            for index, k, score, box in zip(*(column.tolist() for column in columns), strict=True)
        ]
        write_text(path, json.dumps(results))
        return
    for class_id, name in enumerate(data.dataset.classes):
        images, _, scores, boxes = detections.where(detections.class_ids == class_id)
        lines = (
            "{} {:.6f} {:.3f} {:.3f} {:.3f} {:.3f}\n".format(_encode_image_id(image_ids[index]), score, *box)
            for index, score, box in zip(
                images.tolist(), scores.tolist(), (boxes + _VOC_OFFSET).tolist(), strict=True
            )
        )
        write_text(path / f"comp4_det_{data.split}_{_encode_class_name(name)}.txt", "".join(lines))


def read_results(path: Path, data: EvaluationData) -> DetectionTable:
    """Reads VOC's format if `path` is a directory, else COCO's."""
    image_indices, skipped_ids = _index_images(data), set(map(normalize_id, data.dataset.skipped_ids))
    aliases = {normalize_id(_encode_image_id(image_id)): image_id for image_id in image_indices}
    aliases |= data.dataset.image_aliases
    rows, category_indices = [], dict[int | str, int]()
    for location, image_id, category_id, values in (
        _read_voc_rows(path, data) if path.is_dir() else _read_coco_rows(path)
    ):
        if (image_id := aliases.get(image_id, image_id)) in image_indices:
            category_index = category_indices.setdefault(category_id, len(category_indices))
            rows.append((image_indices[image_id], category_index, *values))
        elif image_id not in skipped_ids:
            raise InputError(
                f"{location}: image {image_id} is not in the {data.split} split; "
                f"check {format_option('data')} and {format_option('split')}"
            )
    table = DetectionTable.from_rows(rows)
    if path.is_dir():
        return table.remap_classes([*map(int, category_indices), -1])
    return resolve_category_ids(table, list(category_indices), data, path)


def _encode_image_id(image_id: object) -> str:
    """Percent-encodes what would break a line of VOC's format."""
    text = str(image_id)
    return text if text.isprintable() and text == text.strip() else quote(os.fsencode(text))


def _encode_class_name(name: str) -> str:
    """Returns `name` as part of a file name, which has a limit of 255 bytes."""
    text = re.sub(r"[^\w .~-]", lambda match: quote(os.fsencode(match[0]), safe=""), name)
    if len(encoded := text.encode()) <= _MAX_NAME_BYTES:
        return text
    return f"{encoded[:_MAX_NAME_BYTES].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"


def _index_images(data: EvaluationData) -> dict[int | str, int]:
    """Maps each normalised image id to its index in `data.samples`."""
    indices: dict[int | str, int] = {}
    for index, sample in enumerate(data.samples):
        if indices.setdefault(normalize_id(sample.image_id), index) != index:
            raise InputError(
                f"{sample.image}: its id, {sample.image_id}, is not unique; "
                f"select one split with {format_option('split')}"
            )
    return indices


def _read_coco_rows(path: Path) -> Iterator[_Row]:
    try:
        for result_number, result in enumerate(read_json(path), start=1):
            location, category_id = f"{path}: result {result_number}", normalize_id(result["category_id"])
            if len(result["bbox"]) != 4:
                raise TypeError
            score, x, y, width, height = parse_floats([result["score"], *result["bbox"]], location)
            yield (
                location,
                normalize_id(result["image_id"]),
                category_id,
                [score, x, y, x + width, y + height],
            )
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path}: expected a list of results, each with image_id, category_id, bbox and score"
        ) from None


def _read_voc_rows(directory: Path, data: EvaluationData) -> Iterator[_Row]:
    paths = sorted(directory.glob("*.txt"))
    # A directory may hold the results of several splits.
    paths = [path for path in paths if f"det_{data.split}_" in path.name] or paths
    decoded_names = {_encode_class_name(name): name for name in data.dataset.classes}
    encoded_names = [re.sub(r"^(.*?_)?det_[^_]+_", "", path.stem) for path in paths]
    names = [decoded_names.get(name) or unquote(name) for name in encoded_names]
    class_ids = match_classes(names, data.dataset.classes)
    if max(class_ids, default=-1) < 0:
        raise InputError(
            f"{directory}: no file is named for a class of the data, as in comp4_det_test_CLASS.txt"
        )
    for path, class_id in zip(paths, class_ids, strict=True):
        for line_number, line in enumerate(read_text(path).splitlines() if class_id >= 0 else [], start=1):
            if fields := line.strip().rsplit(None, 5):
                location = f"{path}: line {line_number}"
                if len(fields) != 6:
                    raise InputError(f"{location}: expected an image name, a score and four coordinates")
                score, x1, y1, x2, y2 = parse_floats(fields[1:], location)
                yield location, normalize_id(fields[0]), class_id, [score, x1 - 1, y1 - 1, x2, y2]
