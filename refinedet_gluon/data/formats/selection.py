"""Which format a data set's labels are in."""

import os

from refinedet_gluon.data.formats import coco, csv_table, cvat, im2rec, labelme, voc, yolo
from refinedet_gluon.data.formats.dataset_index import DatasetIndex
from refinedet_gluon.data.formats.file_tree import FileTree, get_suffix
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.runtime.errors import InputError, format_option

_INDEX_BY_FORMAT: dict[str, type[DatasetIndex]] = {
    "voc": voc.VocIndex,
    "coco": coco.CocoIndex,
    "yolo": yolo.YoloIndex,
    "recordio": im2rec.Im2recIndex,
    "labelme": labelme.LabelmeIndex,
    "cvat": cvat.CvatIndex,
    "csv": csv_table.CsvIndex,
}
# A data set that also has one of the others was converted to or from that one, and is read in it.
_SECONDARY_FORMATS = ("labelme", "cvat", "csv")
_CSV_FIX = "a CSV file needs a header with filename, class, xmin, ymin, xmax and ymax"
_FORMAT_BY_SUFFIX = {
    **{".json": "coco", ".xml": "cvat", ".csv": "csv", ".tsv": "csv", ".rec": "recordio", ".lst": "recordio"},
    **dict.fromkeys((".yaml", ".yml", ".data"), "yolo"),
}


def open_index(path: str, data_format: str | None, class_names: list[str] | None) -> tuple[str, DatasetIndex]:
    """Returns the format and the index of `path`, a data set's directory or one label file."""
    if not os.path.exists(path):
        raise InputError(
            f"{path}: no such file or directory; give the data set's directory or its label file"
        )
    if not os.path.isdir(path):
        if (name := _FORMAT_BY_SUFFIX.get(get_suffix(path))) is None:
            raise InputError(
                f"{path}: give the data set's directory, or its {', '.join(_FORMAT_BY_SUFFIX)} file"
            )
        tree = _find_root(FileTree(os.path.dirname(path)))
        return name, _INDEX_BY_FORMAT[name](tree, [os.path.abspath(path)], class_names)

    tree = FileTree(path)
    files_by_format = find_formats(tree, data_format)
    if not files_by_format:
        examples = tree.list_files(".txt", *_FORMAT_BY_SUFFIX)[:1]
        raise InputError(
            f"{path}: no labels here in the format {data_format or ', '.join(_INDEX_BY_FORMAT)}"
            f"{''.join(f', not even {example}' for example in examples)}; "
            + (
                _CSV_FIX
                if examples and get_suffix(examples[0]) == ".csv"
                else "check the directory, or export the labels in such a format"
            )
        )
    name, *rivals = [name for name in files_by_format if name not in _SECONDARY_FORMATS] or files_by_format
    if rivals:
        raise InputError(
            f"{path}: holds {' and '.join([name, *rivals])} labels; "
            f"choose with {format_option('data_format', name)}"
        )
    index = _INDEX_BY_FORMAT[name](_find_root(tree), files_by_format.pop(name), class_names)
    for other_name, label_files in files_by_format.items():
        option = format_option("data_format", other_name)
        message = (
            f"{label_files[0]}: {other_name} labels are not read beside {name} ones; {option} reads them"
        )
        index.problems.append(DataWarning(WarningCategory.UNUSED, message))
    return name, index


def find_formats(tree: FileTree, data_format: str | None = None) -> dict[str, list[str]]:
    """Returns the label files of each format that `tree` has; with `data_format`, only of that one."""
    return {
        name: label_files
        for name, index_class in _INDEX_BY_FORMAT.items()
        if data_format in (None, name) and (label_files := index_class.find_label_files(tree))
    }


def _find_root(tree: FileTree) -> FileTree:
    """The images for a directory that holds only labels are under its parent."""
    parent, name = os.path.split(tree.root)
    return FileTree(parent) if name.lower() in ("annotations", "annotation", "labels") else tree
