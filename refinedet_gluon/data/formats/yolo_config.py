"""The files that describe a YOLO data set: Ultralytics' `data.yaml` and Darknet's `obj.data`."""

import math
import os
import re
from dataclasses import dataclass
from typing import Any

from refinedet_gluon.config.yaml_file import read_yaml
from refinedet_gluon.data.formats.class_list import read_class_list, validate_class_names
from refinedet_gluon.data.formats.file_tree import FileTree, get_stem, get_suffix
from refinedet_gluon.data.formats.split_names import infer_split, is_split_name
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_bytes, read_lines, read_start

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")


@dataclass(frozen=True)
class YoloConfig:
    path: str
    values: dict[str, Any]

    @classmethod
    def read(cls, path: str) -> "YoloConfig":
        if get_suffix(path) != ".data":
            return cls(path, read_yaml(path))
        pairs = (line.partition("=") for line in read_lines(path))
        return cls(path, {key.strip(): value.strip() for key, _, value in pairs})

    @property
    def is_darknet(self) -> bool:
        return get_suffix(self.path) == ".data"

    def list_split_paths(self) -> list[tuple[str, str]]:
        """Returns pairs of a split and a stated directory, list file or image."""
        return [
            (infer_split(key), str(path))
            for key, paths in self.values.items()
            if is_split_name(key) and paths not in ("", "null", "~")
            for path in (paths if isinstance(paths, list) else [paths])
        ]

    def resolve_path(self, path: str) -> str | None:
        """Finds a path that may have been written on another machine, by dropping its leading directories."""
        directory, path = os.path.dirname(self.path), path.replace("\\", "/")
        parts = [part for part in path.split("/") if part]
        candidates = (
            os.path.join(base, tail)
            for tail in [path, *("/".join(parts[start:]) for start in range(1, len(parts)))]
            if infer_split(tail) == infer_split(path)  # else "../val/images" could match the training images
            for base in (os.path.join(directory, str(self.values.get("path", ""))), directory)
        )
        return next(map(os.path.abspath, filter(os.path.exists, candidates)), None)

    def read_class_names(self) -> list[str] | None:
        names = self.values.get("names")
        if isinstance(names, str) and (list_path := self.resolve_path(names)) and os.path.isfile(list_path):
            return read_class_list(list_path)
        if self.is_darknet:
            return None
        if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
            names = [names[str(class_id)] for class_id in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"{self.path}: `names` must list the classes, or number them from 0 without gaps"
            )
        if (count := self.values.get("nc", str(len(names)))) != str(len(names)):
            raise InputError(
                f"{self.path}: nc is {count}, but {len(names)} names are listed; make them agree"
            )
        return validate_class_names(names, self.path)

    def count_keypoint_values(self) -> int:
        """Returns how many numbers follow each box."""
        shape = self.values.get("kpt_shape", ["0", "0"])
        if not isinstance(shape, list) or len(shape) != 2 or not all(str(x).isdecimal() for x in shape):
            raise InputError(f"{self.path}: `kpt_shape` must be two integers, such as [17, 3]")
        return math.prod(map(int, shape))


def find_config_files(tree: FileTree) -> list[str]:
    """Returns one file for each data set in `tree`: the nearest to the root, with `data.yaml` first."""
    paths = [path for path in tree.list_files(*CONFIG_SUFFIXES) if _is_config_file(path)]
    groups = group_by(paths, os.path.dirname)
    return [
        min(group, key=lambda path: (get_suffix(path) == ".data", get_stem(path) != "data"))
        for directory, group in groups.items()
        if not any(directory.startswith(os.path.join(other, "")) for other in groups if other != directory)
    ]


def _is_config_file(path: str) -> bool:
    if get_suffix(path) == ".data":
        return bool(re.search(rb"(?i)train\s*=", read_start(path).replace(b"\0", b"")))
    content = read_bytes(path).replace(b"\0", b"") if os.path.isfile(path) else b""
    return bool(re.search(rb"(?<!\w)names[\"']?\s*:", content)) and (
        get_stem(path) == "data" or b"train" in content
    )
