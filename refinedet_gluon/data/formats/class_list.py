"""Class names for the formats that only number their classes."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath

from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import PathLike, read_lines


class ClassLists:
    """A `classes.txt`, `.names` or `.labels` file applies to its own directory and those below it."""

    def __init__(
        self, tree: FileTree, given_names: list[str] | None, declared_names: Mapping[str, list[str]]
    ) -> None:
        """`given_names` are the user's. `declared_names` are those of configuration files, by their paths."""
        self._given_names, self._declared_names = given_names, declared_names
        self._config_paths = {os.path.dirname(path): path for path in declared_names}
        paths = [*filter(is_class_list, tree.list_files(".txt")), *tree.list_files(".names", ".labels")]
        self._list_paths = {os.path.dirname(path): path for path in reversed(paths)}
        self._read_list = cache(read_class_list)
        self.notes: list[str] = []

    def find_names(self, *directories: str) -> list[str] | None:
        """Returns the names for labels in the first of `directories`; the second holds their images."""
        ancestors = sorted({x for path in directories for x in list_ancestors(path)}, key=len, reverse=True)
        ancestors.sort(key=lambda path: path != directories[0])
        list_path = next((self._list_paths[x] for x in ancestors if x in self._list_paths), None)
        configs = self._config_paths
        config_path = next((configs[x] for x in [*ancestors, *configs] if x in configs), "")
        if not (names := self._given_names or self._declared_names.get(config_path)):
            return self._read_list(list_path) if list_path else self._find_common_names(directories[0])
        with suppress(InputError):  # an invalid list cannot contradict `names`
            if list_path and (listed := self._read_list(list_path)) != names[: len(listed)]:
                # Below a configuration file, the same names in another order are labelImg's own numbering.
                is_below = os.path.dirname(list_path) not in list_ancestors(os.path.dirname(config_path))
                if config_path and is_below and set(listed) <= set(names):
                    self.notes.append(f"{list_path}: orders the classes unlike {config_path}, and is used")
                    return listed
                source = config_path or format_option("class_names")
                self.notes.append(f"{list_path}: differs from {source}, which is used")
        return names

    def _find_common_names(self, directory: str) -> list[str] | None:
        """A list elsewhere in the data set applies if there is no different one."""
        paths = {tuple(self._read_list(path)): path for path in self._list_paths.values()}
        if len(paths) > 1:
            first, second, *_ = paths.values()
            raise InputError(
                f"{directory}: has no class list, and {first} and {second} differ; copy one there"
            )
        return next(map(list, paths), None)


def is_class_list(path: str) -> bool:
    return os.path.basename(path).lower() == "classes.txt"


def list_ancestors(directory: str) -> list[str]:
    """Returns `directory` and its ancestors, nearest first."""
    return [directory, *map(str, PurePath(directory).parents)]


def read_class_list(source: PathLike | Iterable[str]) -> list[str]:
    """`source` is a file with one name on each line, a string such as "cat,dog", or a list of names."""
    if isinstance(source, os.PathLike) or (
        isinstance(source, str) and (os.path.isfile(source) or source.lower().endswith((".txt", ".names")))
    ):
        return validate_class_names(read_lines(source), os.fspath(source))
    if isinstance(source, dict | set) or not isinstance(source, Iterable):
        raise InputError(f"{format_option('class_names', source)}: expected a list of names, or a path")
    names = source.split(",") if isinstance(source, str) else source
    return validate_class_names(names, format_option("class_names"))


def validate_class_names(names: Iterable[str], location: str) -> list[str]:
    """Returns `names` stripped. Raises `InputError` unless they are non-empty and unique."""
    counts = Counter(str(name).strip() for name in names)
    if not counts or "" in counts:
        raise InputError(f"{location}: a class name is missing; list one for every class")
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise InputError(f"{location}: the class {name!r} is listed twice; give each class its own name")
    return list(counts)


def get_class_name(class_id: float, names: Sequence[str] | None, location: str) -> str:
    """Returns `names[class_id]`, or without `names` the id as text."""
    if not class_id.is_integer() or class_id < 0 or (names is not None and class_id >= len(names)):
        valid_range = "from 0" if names is None else f"from 0 to {len(names) - 1}"
        raise InputError(
            f"{location}: class {class_id:g} is not an integer {valid_range}; correct it or the class list"
        )
    return str(int(class_id)) if names is None else names[int(class_id)]
