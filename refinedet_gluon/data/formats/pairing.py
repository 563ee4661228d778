"""Pairing images with label files, in the formats that have one such file for each image."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from refinedet_gluon.data.formats.file_names import get_name_key
from refinedet_gluon.data.formats.file_tree import get_stem
from refinedet_gluon.data.formats.resolver import (
    FileResolver,
    are_identical,
    describe_ambiguity,
    rank_name,
    select_best,
)
from refinedet_gluon.data.grouping import group_by


class Pairing:
    """Each label file ends in `image_by_label`, `superseded_labels` or `orphan_labels`."""

    def __init__(
        self,
        resolver: FileResolver,
        label_paths: list[str],
        image_paths: Iterable[str],
        read_stated_name: Callable[[str], str],
    ) -> None:
        """`read_stated_name` returns the image's name or path in a label file, or an empty string."""
        self._resolver, self._compare_directories = resolver, cache(resolver.compare_directories)
        self.image_by_label: dict[str, str] = {}
        self.superseded_labels: dict[str, str] = {}  # to a message that names the label file in use
        self.orphan_labels: dict[str, str | None] = {}  # to a message, or None if no image has the name
        self.notes: list[str] = []
        self._disputed_images: dict[str, str] = {}  # to a label file that may be theirs

        candidates = self._resolve_names({path: get_stem(path) for path in label_paths})
        # Stated names are stale after files are renamed, so they can only select an image without labels.
        if unlabelled := set(image_paths) - {paths[0] for paths in candidates.values() if len(paths) == 1}:
            names = {path: name for path in label_paths if (name := read_stated_name(path))}
            self._apply_stated_names(candidates, self._resolve_names(names), unlabelled)
        self._assign_images(candidates)
        self.label_by_image = {image: label for label, image in self.image_by_label.items()}

    def find_possible_labels(self, image_paths: Iterable[str], orphans: list[str]) -> dict[str, str]:
        """Returns for unlabelled images a label file that may be theirs. Only the others are background."""
        image_directories = {
            label_directory: {os.path.dirname(self.image_by_label[label]) for label in labels}
            for label_directory, labels in group_by(self.image_by_label, os.path.dirname).items()
        }
        # An orphan may belong to any image beside those of its neighbours; without neighbours, to any at all.
        orphan_by_directory = {
            directory: labels[0]
            for label_directory, labels in group_by(orphans, os.path.dirname).items()
            for directory in image_directories.get(label_directory, [""])
        }
        orphan_by_key = {get_name_key(get_stem(label)): label for label in orphans}
        label_by_stem = {_get_stem_key(image): label for image, label in self.label_by_image.items()}
        return {
            path: label
            for path in image_paths
            if path not in self.label_by_image
            if (
                label := self._disputed_images.get(path)
                or label_by_stem.get(_get_stem_key(path))
                or orphan_by_key.get(get_name_key(path))
                or orphan_by_directory.get(os.path.dirname(path), orphan_by_directory.get(""))
            )
        }

    def _resolve_names(self, name_by_label: dict[str, str]) -> dict[str, list[str]]:
        return {
            label: paths
            for directory, labels in group_by(name_by_label, os.path.dirname).items()
            for label, paths in zip(
                labels,
                self._resolver.resolve_names([name_by_label[x] for x in labels], directory),
                strict=True,
            )
        }

    def _apply_stated_names(
        self, candidates: dict[str, list[str]], stated: dict[str, list[str]], unlabelled: set[str]
    ) -> None:
        claim_counts = Counter(paths[0] for paths in stated.values() if len(paths) == 1)
        for label, paths in stated.items():
            if len(paths) != 1 or paths[0] not in unlabelled:
                continue
            if len(candidates[label]) == 1:
                image, namesake = paths[0], candidates[label][0]
                if claim_counts[image] > 1 or not self._is_stated_image_better(label, image, namesake):
                    continue
                self.notes.append(f"{label}: named after {namesake}, but states {image}, which is used")
            self._disputed_images.update(dict.fromkeys(candidates[label], label))
            candidates[label] = paths

    def _is_stated_image_better(self, label: str, image: str, namesake: str) -> bool:
        """A stated image in another directory is often the original, from before a copy was resized."""
        label_directory, directory = os.path.dirname(label), os.path.dirname(namesake)
        return os.path.dirname(image) == directory or (
            get_name_key(image) == get_name_key(namesake)
            and not self._compare_directories(label_directory, directory).is_parallel
        )

    def _assign_images(self, candidates: dict[str, list[str]]) -> None:
        for label, paths in candidates.items():
            if len(paths) != 1:
                self.orphan_labels[label] = describe_ambiguity(label, paths) if paths else None
                self._disputed_images.update(dict.fromkeys(paths, label))
        claims = [label for label, paths in candidates.items() if len(paths) == 1]
        claim_counts = Counter(map(os.path.dirname, claims))
        pair_counts = Counter((os.path.dirname(x), os.path.dirname(candidates[x][0])) for x in claims)

        def is_typical(label: str) -> bool:
            """Whether the label's image is where those of most of its neighbours are."""
            pair = os.path.dirname(label), os.path.dirname(candidates[label][0])
            return (
                2 * pair_counts[pair] > claim_counts[pair[0]] or self._compare_directories(*pair).is_parallel
            )

        for image, labels in group_by(claims, lambda label: candidates[label][0]).items():
            best = labels
            if len(labels) > 1 and (rivals := list(filter(is_typical, labels))):
                best = select_best({label: self._rank_claim(label, image) for label in rivals})
            if are_identical(best):
                self.image_by_label[best[0]] = image
                self.superseded_labels |= {
                    x: f"{x}: {image} has the labels in {best[0]}" for x in labels if x != best[0]
                }
            else:
                self._disputed_images[image] = best[0]
                message = f"{image}: {best[0]} and {best[1]} label it differently; remove one"
                self.orphan_labels |= dict.fromkeys(labels, message)
        self._review_superseded(claims)

    def _review_superseded(self, claims: list[str]) -> None:
        for directory, labels in group_by(claims, os.path.dirname).items():
            superseded = [label for label in labels if label in self.superseded_labels]
            if 2 * len(superseded) > len(labels):  # a backup, or a model's predictions
                for label in filter(self.image_by_label.__contains__, labels):
                    self._disputed_images[self.image_by_label.pop(label)] = label
                    self.superseded_labels[label] = f"{label}: other labels replace most of {directory}"
            else:  # their own images are missing, and they matched namesakes
                for label in superseded:
                    del self.superseded_labels[label]
                    self.orphan_labels[label] = None

    def _rank_claim(self, label: str, image: str) -> tuple:
        label_directory, directory = os.path.dirname(label), os.path.dirname(image)
        similarity = self._compare_directories(label_directory, directory)
        # As in other trainers, a `labels` directory takes precedence over files beside the images.
        return similarity, rank_name(get_stem(label), image), label_directory != directory


def _get_stem_key(path: str) -> tuple[str, str]:
    return os.path.dirname(path), get_name_key(path)
