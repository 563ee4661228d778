"""The interface of the format readers: labels as their files state them, not yet validated against images."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.data.formats.masks import find_masks
from refinedet_gluon.data.formats.resolver import FileResolver, describe_ambiguity
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.data.problems import DataWarning, WarningCategory
from refinedet_gluon.data.sample import ImageFile


class Annotation(NamedTuple):
    class_name: str
    box: Sequence[float]  # continuous x1, y1, x2, y2
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(eq=False, slots=True)
class ImageRecord:
    """One image and its annotations."""

    image_id: int | str
    location: str  # the label file and the position in it, for messages
    image: ImageFile | None = None
    annotations: list[Annotation] = field(default_factory=list)
    is_normalized: bool = False  # coordinates are fractions of the image's size
    declared_hw: tuple[float, float] | None = None  # the image size in the label file
    stated_name: str = ""  # the image's name or path in the label file
    metric: str = "voc07"  # the default for this kind of data
    error_message: str | None = None  # why the annotations are invalid, which excludes the whole image
    warnings: tuple[DataWarning, ...] = ()

    def add_warning(self, category: WarningCategory, text: str) -> None:
        self.warnings += (DataWarning(category, f"{self.location}: {text}"),)

    def set_image(self, candidates: Sequence[str]) -> None:
        """`candidates` are one result of `FileResolver.resolve_names`."""
        if len(candidates) > 1:
            self.error_message = describe_ambiguity(self.location, candidates)
        elif candidates:
            self.image = ImageFile(candidates[0])


@dataclass
class DatasetIndex(ABC):
    """A data set's files by split, in one label format."""

    tree: FileTree
    label_files: list[str]  # the result of `find_label_files`, or the one file that the user named
    class_names: list[str] | None  # the user's, which take precedence
    splits: dict[str, list[Any]] = field(default_factory=dict)  # the `items` for `read_records`
    classes: dict[str, Any] = field(default_factory=dict)  # declared names, in order, to their ids
    class_by_category: dict[Any, str] = field(default_factory=dict)  # every id that the labels declare
    parent_classes: set[str] = field(default_factory=set)  # declared names that group other classes
    image_aliases: dict[int | str, int | str] = field(default_factory=dict)  # second ids of an image
    problems: list[DataWarning] = field(default_factory=list)

    @staticmethod
    @abstractmethod
    def find_label_files(tree: FileTree) -> list[str]:
        """Returns an empty list if `tree` has no labels in this format."""

    def __post_init__(self) -> None:
        """Sets `splits`. By default, each label file's path names one."""
        self.splits = group_by(self.label_files, self.tree.infer_split)

    @abstractmethod
    def read_records(self, items: list[Any]) -> Iterable[ImageRecord]:
        """Reads one split, which may add to the classes and `problems`."""

    def explain_unused_image(self, path: str) -> str:
        return "a segmentation mask" if path in self._masks else "no label file refers to it"

    def _add_note(self, message: str) -> None:
        self.problems.append(DataWarning(WarningCategory.NOTE, message))

    def _find_images(self, records: Sequence[ImageRecord], label_path: str) -> None:
        """Sets each record's image from its `stated_name`."""
        matches = self._image_resolver.resolve_names([record.stated_name for record in records], label_path)
        for record, candidates in zip(records, matches, strict=True):
            record.set_image(candidates)

    @cached_property
    def _masks(self) -> set[str]:
        return find_masks(self.tree)

    @cached_property
    def _image_resolver(self) -> FileResolver:
        paths_by_key = self.tree.images_by_key
        if self._masks:
            paths_by_key = {
                key: [path for path in paths if path not in self._masks]
                for key, paths in paths_by_key.items()
            }
        return FileResolver(self.tree, paths_by_key)
