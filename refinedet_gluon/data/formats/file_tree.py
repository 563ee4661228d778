"""The files under a data set's directory."""

import os
from collections.abc import Iterator
from functools import cached_property

from refinedet_gluon.data.formats.file_names import get_name_key, remove_upload_prefix
from refinedet_gluon.data.formats.split_names import infer_split
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.images import IMAGE_SUFFIXES

_MAX_DEPTH = 16
RUN_MARKER = "train.log"


class FileTree:
    """Lists a directory once. Paths are plain strings, because a data set can hold a million of them."""

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)
        self.unread_directories: list[str] = []  # messages; complete once any files have been listed

    def list_files(self, *suffixes: str) -> list[str]:
        """Returns the sorted paths that have one of the lower-case `suffixes`, ignoring their own case."""
        return sorted(path for suffix in suffixes for path in self.paths_by_suffix.get(suffix, ()))

    def list_images(self) -> list[str]:
        return self.list_files(*IMAGE_SUFFIXES)

    def add_directory(self, directory: str) -> None:
        """Adds the files of a directory that the labels refer to, which may be outside the root."""
        for suffix, paths in group_by(self._walk(directory, ()), get_suffix).items():
            self.paths_by_suffix[suffix] = list({*self.paths_by_suffix.get(suffix, ()), *paths})
        vars(self).pop("images_by_key", None)

    def is_named_for_image(self, label_path: str) -> bool:
        key = get_name_key(get_stem(label_path))
        return key in self.images_by_key or remove_upload_prefix(key) in self.images_by_key

    def get_relative_path(self, path: str) -> str:
        """A path outside the root stays absolute."""
        return "" if path == self.root else path.removeprefix(os.path.join(self.root, ""))

    def infer_split(self, path: str) -> str:
        """Only the part of `path` below the root can name the split."""
        return infer_split(self.get_relative_path(path))

    @cached_property
    def paths_by_suffix(self) -> dict[str, list[str]]:
        return group_by(self._walk(self.root, ()), get_suffix)

    @cached_property
    def images_by_key(self) -> dict[str, list[str]]:
        return group_by(self.list_images(), get_name_key)

    def _walk(self, directory: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        """Follows symbolic links but not cycles, and skips hidden files and run directories."""
        real_path = os.path.realpath(directory)
        if real_path in ancestors or (ancestors and _is_run_directory(directory)):
            return
        if len(ancestors) > _MAX_DEPTH:
            self.unread_directories.append(f"{directory}: nested over {_MAX_DEPTH} levels deep; move it up")
            return
        try:
            entries = [
                entry for entry in os.scandir(directory) if not entry.name.startswith((".", "__MACOSX"))
            ]
        except OSError as error:
            self.unread_directories.append(f"{directory}: cannot list it ({error.strerror})")
            return
        for entry in entries:
            # `os.path` returns False for a link to itself, where `entry` raises.
            if entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path):
                yield entry.path
            elif os.path.isdir(entry.path):
                yield from self._walk(entry.path, (*ancestors, real_path))
            elif entry.is_symlink() and not os.path.exists(entry.path):
                yield entry.path  # reading it reports the broken link


def get_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def get_suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _is_run_directory(directory: str) -> bool:
    return all(os.path.exists(os.path.join(directory, name)) for name in (RUN_MARKER, "settings.yaml"))
