"""MXNet's detection labels, in a `.lst` file or packed by im2rec into a `.rec` file.

A label is: header width, object width, the rest of the header, then for each object its class, four
coordinates as fractions of the image, and optionally a difficult flag.
"""

import os
from collections.abc import Iterator

from refinedet_gluon.data.formats.class_list import ClassLists, get_class_name
from refinedet_gluon.data.formats.coordinates import check_normalized, parse_floats
from refinedet_gluon.data.formats.dataset_index import Annotation, DatasetIndex, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.records import read_record
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import read_text, wrap_read_errors


class Im2recIndex(DatasetIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        return tree.list_files(".rec") or tree.list_files(".lst")

    def __post_init__(self) -> None:
        super().__post_init__()
        lists = ClassLists(self.tree, self.class_names, {})
        self._names_by_path = {path: lists.find_names(os.path.dirname(path)) for path in self.label_files}
        names = dict.fromkeys(name for names in self._names_by_path.values() for name in names or ())
        self.classes = {name: class_id for class_id, name in enumerate(names)}
        if not self.classes:
            self._add_note(
                f"{self.label_files[0]}: classes are named by their numbers; "
                f"add a classes.txt or set {format_option('class_names')}"
            )

    def read_records(self, items: list[str]) -> Iterator[ImageRecord]:
        for path in items:
            yield from self._read_rec(path) if path.lower().endswith(".rec") else self._read_lst(path)

    def _read_rec(self, path: str) -> Iterator[ImageRecord]:
        with wrap_read_errors(path), open(path, "rb") as file:
            file_size = os.path.getsize(path)
            while file.tell() < file_size:
                image = ImageFile(path, file.tell())
                record_id, label, _ = read_record(file, str(image))
                yield self._add_label(ImageRecord(record_id, str(image), image), label.tolist(), path)

    def _read_lst(self, path: str) -> list[ImageRecord]:
        records = []
        for line_number, line in enumerate(read_text(path).splitlines(), start=1):
            if line.strip():
                fields = [field.strip() for field in line.strip().split("\t")]
                image_id = int(fields[0]) if fields[0].isdecimal() else fields[0]
                record = ImageRecord(image_id, f"{path}: line {line_number}", stated_name=fields[-1])
                records.append(self._add_label(record, fields[1:-1], path))
        self._find_images(records, path)
        for record in records:
            image_path = os.path.join(os.path.dirname(path), record.stated_name)
            if record.image is None and os.path.isfile(image_path):  # outside the data set's directory
                record.image = ImageFile(os.path.abspath(image_path))
        return records

    def _add_label(self, record: ImageRecord, label: list, path: str) -> ImageRecord:
        record.is_normalized, location = True, record.location
        try:
            values = parse_floats(label, location)
            record.annotations = list(_parse_label(values, self._names_by_path[path], location))
        except InputError as error:
            record.error_message = str(error)
        return record


def _parse_label(label: list[float], names: list[str] | None, location: str) -> Iterator[Annotation]:
    header_width, object_width = map(int, label[:2]) if len(label) >= 2 else (0, 0)
    if not 2 <= header_width <= len(label) or object_width < 5 or (len(label) - header_width) % object_width:
        raise InputError(
            f"{location}: not a detection label; it needs tabs between the header width, the object width "
            "and the objects, packed with `im2rec --pack-label`"
        )
    for start in range(header_width, len(label), object_width):
        class_id, *box = label[start : start + 5]
        check_normalized(box, location)
        if class_id != -1:  # padding
            is_difficult = object_width > 5 and label[start + 5] == 1
            yield Annotation(get_class_name(class_id, names, location), tuple(box), is_difficult)
