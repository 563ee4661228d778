"""Finding the file that a name in a label file or a list refers to, whatever the directories are called."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from refinedet_gluon.data.formats.file_names import (
    get_name_key,
    remove_role_names,
    remove_upload_prefix,
    split_path,
)
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.split_names import UNSPLIT
from refinedet_gluon.data.grouping import group_by

_STATES_DIRECTORY = re.compile(r"[/\\]")
_MAX_RANKED_CANDIDATES = 8  # more are first narrowed by directory name, so that time stays linear


class DirectorySimilarity(NamedTuple):
    """How well a directory fits the location of a label. Greater is better."""

    has_no_other_split: bool
    has_same_split: bool
    is_parallel: bool  # the paths differ only in names such as "images" and "labels"
    shared_name_count: int
    shared_suffix_fraction: float


class NameSimilarity(NamedTuple):
    """How well a name fits a file that has the same key. Greater is better."""

    has_same_case: bool
    has_same_suffix: bool
    is_file_name: bool
    is_stem: bool


class FileResolver:
    """The evidence, strongest first: the stated directories, the whole file name, and similar directories."""

    def __init__(self, tree: FileTree, paths_by_key: Mapping[str, list[str]]) -> None:
        self._tree, self._paths_by_key = tree, paths_by_key
        # Only these directories can be confused, since they share a name with another.
        self._confusable_directories = {
            directory
            for paths in paths_by_key.values()
            if len(paths) > 1 and len(directories := set(map(os.path.dirname, paths))) > 1
            for directory in directories
        }
        self._confusable_names = set(
            remove_role_names([split_path(path)[-1] for path in self._confusable_directories])
        )
        self._split_directory = cache(lambda path: split_path(tree.get_relative_path(path)))
        self._group_by_directory_name = cache(self._group_candidates)

    def resolve_names(self, names: Sequence[str], origin: str) -> list[list[str]]:
        """Returns for each name no path, one path, or several between which there is no evidence.

        `origin` is the file that holds `names`, or the directory of the label files that they are taken from.
        """
        unique_names = list(dict.fromkeys(names))
        groups: dict[tuple[str, ...], list[str]] = (
            group_by(unique_names, lambda name: tuple(split_path(name)[:-1]))
            if self._confusable_directories or any(map(_STATES_DIRECTORY.search, unique_names))
            else {(): unique_names}
        )
        matches: dict[str, list[str]] = {}
        for stated_directories, group in groups.items():
            matches |= self._resolve_group(group, list(stated_directories), origin)
        _remove_sibling_matches(matches, groups)
        _remove_conflicts(matches)
        return [matches[name] for name in names]

    def compare_directories(self, origin: str, directory: str) -> DirectorySimilarity:
        origin_split, split = map(self._tree.infer_split, (origin, directory))
        origin_parts, parts = (
            [part for part in remove_role_names(self._split_directory(path)) if part]
            for path in (_get_origin_directory(origin), directory)
        )
        return DirectorySimilarity(
            UNSPLIT in (origin_split, split) or origin_split == split,
            origin_split == split,
            origin_parts == parts,
            len(set(self._list_origin_names(origin)) & set(parts)),
            _count_shared_suffix(origin_parts, parts) / max(len(parts), 1),
        )

    def _resolve_group(self, names: list[str], stated: list[str], origin: str) -> dict[str, list[str]]:
        """`stated` are the directories that all of `names` start with."""
        hints = remove_role_names(stated), self._list_origin_names(origin)
        candidates = {name: self._list_candidates(name, hints) for name in names}
        if not self._confusable_directories and all(len(paths) < 2 for paths in candidates.values()):
            return candidates
        name_counts = Counter(os.path.dirname(path) for paths in candidates.values() for path in paths)
        similarities = {directory: self.compare_directories(origin, directory) for directory in name_counts}
        stated_ranks = {directory: self._rank_stated(stated, origin, directory) for directory in name_counts}

        def rank_path(name: str, path: str) -> tuple:
            directory = os.path.dirname(path)
            has_no_other_split, *similarity = similarities[directory]
            spelling = rank_name(name, path)
            is_photo_directory = re.search(
                "image|img|jpe?g|photo", "/".join(self._split_directory(directory))
            )
            return (
                *(
                    stated_ranks[directory],
                    has_no_other_split,
                    spelling.has_same_suffix,
                    similarity,
                    spelling,
                ),
                *(directory in (origin, os.path.dirname(origin)), name_counts[directory]),
                bool(is_photo_directory),
            )

        matches, home_directories = {}, set[str]()
        for name, paths in candidates.items():
            if len(paths) > 1:
                paths = select_best({path: rank_path(name, path) for path in paths})
                paths = paths[:1] if are_identical(paths) else paths
            if len(self._paths_by_key.get(get_name_key(name), ())) > 1:
                home_directories.update(map(os.path.dirname, paths))
            matches[name] = paths
        # A file that is missing from its own directory must not be replaced by its namesake in another.
        ranks = {directory: (stated_ranks[directory], similarities[directory]) for directory in name_counts}
        home_rank = max(map(ranks.__getitem__, home_directories), default=())
        excluded = {
            directory
            for directory in self._confusable_directories.intersection(ranks)
            if (ranks[directory] < home_rank and directory not in home_directories)
            or (stated and stated[-1] in self._confusable_names and not any(stated_ranks[directory]))
        }
        return {
            name: [path for path in paths if os.path.dirname(path) not in excluded]
            for name, paths in matches.items()
        }

    def _list_candidates(self, name: str, hints: Sequence[Collection[str]]) -> list[str]:
        key = get_name_key(name)
        key = key if key in self._paths_by_key else remove_upload_prefix(key)
        if len(paths := self._paths_by_key.get(key, [])) > _MAX_RANKED_CANDIDATES:
            groups = self._group_by_directory_name(key)
            for directory_names in hints:
                if matching := [groups[part] for part in directory_names if part in groups]:
                    return min(matching, key=len)
        return paths

    def _group_candidates(self, key: str) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for path in self._paths_by_key[key]:
            for part in set(self._split_directory(os.path.dirname(path))):
                groups.setdefault(part, []).append(path)
        return groups

    def _list_origin_names(self, origin: str) -> list[str]:
        *directories, name = self._split_directory(origin)
        return remove_role_names([*directories, name, os.path.splitext(name)[0]])

    def _rank_stated(self, stated: list[str], origin: str, directory: str) -> tuple[bool, int]:
        """Returns whether `stated` leads from the origin to `directory`, and how much of its end matches."""
        parts = split_path(directory)
        is_exact = split_path(os.path.normpath(os.path.join(_get_origin_directory(origin), *stated))) == parts
        return bool(stated) and is_exact, _count_shared_suffix(stated, parts)


def rank_name(name: str, path: str) -> NameSimilarity:
    base_name, file_name = _get_base_name(name), os.path.basename(path)
    return NameSimilarity(
        file_name.startswith(unquote(base_name).partition(".")[0]),
        split_path(name)[-1] == split_path(file_name)[-1],
        base_name == file_name,
        base_name == os.path.splitext(file_name)[0],
    )


def select_best[T](ranks: Mapping[T, tuple]) -> list[T]:
    """Returns every key that has the highest rank."""
    best_rank = max(ranks.values())
    return [key for key, rank in ranks.items() if rank == best_rank]


def are_identical(paths: Sequence[str]) -> bool:
    return all(_have_same_content(paths[0], path) for path in paths[1:])


def describe_ambiguity(location: str, paths: Sequence[str]) -> str:
    return f"{location}: could mean {paths[0]} or {paths[1]}; rename one, or move it away"


def _have_same_content(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and filecmp.cmp(first, second, shallow=False)


def _remove_sibling_matches(
    matches: dict[str, list[str]], groups: Mapping[tuple[str, ...], list[str]]
) -> None:
    """If some names state camera1/ and are found there, one that states camera2/ cannot be there too."""
    get_last_name = cache(lambda path: split_path(path)[-1])
    found = {
        (*stated[:-1], get_last_name(os.path.dirname(path)))
        for stated, names in groups.items()
        for name in names
        for path in matches[name]
        if stated and stated[-1] == get_last_name(os.path.dirname(path))
    }
    for stated, names in groups.items():
        for name in names if stated and found else ():
            siblings = {path: (*stated[:-1], get_last_name(os.path.dirname(path))) for path in matches[name]}
            matches[name] = [
                path for path, sibling in siblings.items() if sibling == stated or sibling not in found
            ]


def _remove_conflicts(matches: dict[str, list[str]]) -> None:
    """Different names mean different files. The name with the best evidence keeps a file."""
    names_by_path = group_by((name for name in matches if len(matches[name]) == 1), lambda n: matches[n][0])
    for path, names in names_by_path.items():
        if len(names) > 1:
            spellings = {
                name: (tuple(split_path(name)[:-1]), unquote(_get_base_name(name))) for name in names
            }
            directories = split_path(path)[:-1]
            best = select_best(
                {
                    x: (_count_shared_suffix(x[0], directories), rank_name(x[1], path))
                    for x in spellings.values()
                }
            )
            matches.update({name: [] for name in names if [spellings[name]] != best})
    for name, paths in matches.items():
        if len(paths) > 1:
            matches[name] = [path for path in paths if path not in names_by_path] or paths


def _get_origin_directory(origin: str) -> str:
    return origin if os.path.isdir(origin) else os.path.dirname(origin)


def _get_base_name(name: str) -> str:
    return re.split(r"[/\\]", name)[-1]


def _count_shared_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
