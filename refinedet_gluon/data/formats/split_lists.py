"""Text files that list the images of a split."""

import os
import re
from collections.abc import Iterable

from refinedet_gluon.data.formats.file_tree import get_stem
from refinedet_gluon.data.formats.split_names import UNSPLIT, infer_split, is_split_name
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.images import IMAGE_SUFFIXES
from refinedet_gluon.runtime.files import read_lines

_IMAGE_COLUMN = re.compile(
    rf"""(?i)["']?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;].*)?"""
)
_NUMERIC_COLUMN = re.compile(r"(?<=[^\s,;])[\s,;]+-?[\d.]+$")


def find_split_lists(text_paths: Iterable[str]) -> dict[str, list[str]]:
    """Returns the files such as train.txt by split. Without any, it returns VOC's CLASS_train.txt lists."""
    paths = list(text_paths)
    # VOC keeps lists for its other tasks beside those in Main.
    main_paths = [path for path in paths if os.path.basename(os.path.dirname(path)).lower() == "main"]
    lists = (
        [path for path in main_paths if is_split_name(get_stem(path))]
        or [path for path in main_paths if infer_split(get_stem(path)) != UNSPLIT]
        or [path for path in paths if is_split_name(get_stem(path))]
    )
    return group_by(lists, lambda path: infer_split(get_stem(path)))


def read_listed_names(path: str) -> list[str]:
    """Returns the first column of each line, if that ends with an image suffix, and else the whole line."""
    return [match[1] if (match := _IMAGE_COLUMN.fullmatch(line)) else line for line in read_lines(path)]


def remove_numeric_column(name: str) -> str:
    """Converts "000005 -1" to "000005". A name may end with a number too, so try the whole line first."""
    return _NUMERIC_COLUMN.sub("", name)
