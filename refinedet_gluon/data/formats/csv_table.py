"""The CSV files of TensorFlow's tutorials, Roboflow and VoTT: one row for each box, with its corners."""

import csv
import io
import re
from collections.abc import Iterator

from refinedet_gluon.data.formats.coordinates import are_fractions, parse_floats
from refinedet_gluon.data.formats.dataset_index import Annotation, DatasetIndex, ImageRecord
from refinedet_gluon.data.formats.file_tree import FileTree, get_stem
from refinedet_gluon.data.formats.split_names import infer_split
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_start, read_text

_CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
_COLUMN_ALIASES = {
    **dict.fromkeys(("image", "imagename", "imagepath", "file", "path"), "filename"),
    **dict.fromkeys(("label", "classname"), "class"),
    **dict.fromkeys(("subset", "set"), "split"),
}
_HEADER = re.compile(r"""(?im)^.*x[_ ]?min["' ]*([,;\t])""")


class CsvIndex(DatasetIndex):
    @staticmethod
    def find_label_files(tree: FileTree) -> list[str]:
        paths = tree.list_files(".csv", ".tsv")
        return [path for path in paths if re.search(rb"(?i)x[_ ]?min", read_start(path).replace(b"\0", b""))]

    def __post_init__(self) -> None:
        """`splits` holds records, since a column may name each row's split."""
        for path in self.label_files:
            records: dict[tuple[str, str], ImageRecord] = {}
            file_split = self.tree.infer_split(path)
            for location, row in _read_rows(path):
                if not (name := row["filename"]):
                    raise InputError(f"{location}: the filename is empty; fill it in, or delete the row")
                key = name, infer_split(row["split"]) if row.get("split") else file_split
                if key not in records:
                    records[key] = ImageRecord(get_stem(name), f"{path}: {name}", stated_name=name)
                try:
                    _add_row(records[key], row, location)
                except InputError as error:
                    records[key].error_message = str(error)
            self._find_images(list(records.values()), path)
            if not records:
                self.splits.setdefault(file_split, [])
            for (_, split), record in records.items():
                record.is_normalized = are_fractions(annotation.box for annotation in record.annotations)
                self.splits.setdefault(split, []).append(record)

    def read_records(self, items: list[ImageRecord]) -> list[ImageRecord]:
        return items


def _read_rows(path: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row that is not blank, with its location. The header may follow a title."""
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    header = _HEADER.search(text)
    start, delimiter = (header.start(), header[1]) if header else (0, ",")
    reader = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True)
    title_line_count = text.count("\n", 0, start)
    try:
        names = [re.sub(r"[\s_]", "", name.lower()) for name in next(reader, [])]
        columns = [
            name if _COLUMN_ALIASES.get(name) in names else _COLUMN_ALIASES.get(name, name) for name in names
        ]
        for name in ("filename", "class", *_CORNER_COLUMNS):
            if columns.count(name) != 1:
                raise InputError(f"{path}: needs exactly one column named {name}; correct its header")
        for cells in reader:
            location, values = (
                f"{path}: line {title_line_count + reader.line_num}",
                [x.strip() for x in cells],
            )
            if any(values[len(columns) :]):
                raise InputError(
                    f"{location}: has more cells than the header; quote those with a {delimiter!r}"
                )
            if any(values):
                yield location, dict.fromkeys(columns, "") | dict(zip(columns, values, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}: not valid CSV ({error}); export it again") from None


def _add_row(record: ImageRecord, row: dict[str, str], location: str) -> None:
    """A row with only a file name marks an image without objects."""
    height, width = parse_floats([row.get("height") or 0, row.get("width") or 0], location)
    record.declared_hw, corners = (height, width), [row[name] for name in _CORNER_COLUMNS]
    if row["class"]:
        record.annotations.append(Annotation(row["class"], tuple(parse_floats(corners, location))))
    elif any(corners):
        raise InputError(f"{location}: the class is empty; fill it in")
