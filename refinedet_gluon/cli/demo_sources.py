"""Expanding the demo's sources into pairs of an input and an output path."""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.inference.drawing import SAMPLE_IMAGE_PATH
from refinedet_gluon.inference.media_files import MEDIA_SUFFIXES
from refinedet_gluon.inference.video import VIDEO_SUFFIXES
from refinedet_gluon.runtime.errors import InputError

_OUTPUT_TAG = "_boxes"


class Job(NamedTuple):
    source: Path | int  # a file, or a camera's index
    output_path: Path
    relative_path: Path  # below the directory that was named

    @property
    def is_video(self) -> bool:
        return self.output_path.suffix == ".mp4"

    @property
    def name(self) -> str:
        return f"camera:{self.source}" if isinstance(self.source, int) else str(self.source)


def plan_jobs(sources: Sequence[str], output_directory: Path) -> tuple[list[Job], list[Path]]:
    """Assigns each input a distinct output path that is not an input. Also returns files of other types."""
    sources, other_paths = sources or [str(SAMPLE_IMAGE_PATH)], list[Path]()
    inputs = dict(
        pair for source in sources for pair in _expand_source(source, output_directory, other_paths)
    )
    used_paths = {os.path.realpath(source) for source in inputs if isinstance(source, Path)}
    counters: dict[Path, Iterator[int]] = {}
    jobs = []
    for source, name in inputs.items():
        is_video = isinstance(source, int) or source.suffix.lower() in VIDEO_SUFFIXES
        suffix = ".mp4" if is_video else ".png" if name.suffix.lower() == ".png" else ".jpg"
        for count in counters.setdefault(name, itertools.count(1)):
            output_path = output_directory / name.with_name(
                f"{name.stem}{f'-{count}' if count > 1 else ''}{_OUTPUT_TAG}{suffix}"
            )
            if (real_path := os.path.realpath(output_path)) not in used_paths:
                break
        used_paths.add(real_path)
        jobs.append(Job(source, output_path, name))
    return jobs, other_paths


def _expand_source(
    source: str, output_directory: Path, other_paths: list[Path]
) -> list[tuple[Path | int, Path]]:
    """Returns the inputs that `source` matches, each with the relative path that names its output."""
    if os.path.isdir(source):
        tree = FileTree(source)
        names_by_path = {
            Path(source, name): Path(name)
            for name in map(tree.get_relative_path, tree.list_files(*tree.paths_by_suffix))
        }
    elif not os.path.exists(source) and (
        camera := re.fullmatch(r"(?:camera:|webcam:)?([0-9]{1,2})|camera|webcam", source)
    ):
        return [(int(camera[1] or 0), Path(f"camera{camera[1] or 0}"))]
    elif not os.path.exists(source) and re.search(r"[*?[]", source):
        matches = map(Path, sorted(glob.glob(os.path.expanduser(source), recursive=True)))
        names_by_path = {path: Path(path.name) for path in matches if not path.is_dir()}
    else:
        return [(Path(source), Path(Path(source).name or "image"))]  # if it is missing, reading it fails
    other_paths += (path for path in names_by_path if path.suffix.lower() not in MEDIA_SUFFIXES)
    names_by_path = {
        path: name for path, name in names_by_path.items() if path.suffix.lower() in MEDIA_SUFFIXES
    }
    # Outputs of an earlier run are not inputs.
    earlier_outputs = {
        path
        for path in names_by_path
        if path.stem.endswith(_OUTPUT_TAG) and path.resolve().is_relative_to(output_directory.resolve())
    }
    if len(earlier_outputs) == len(names_by_path):
        raise InputError(f"{source}: no images or videos there; check the path")
    return [(path, name) for path, name in names_by_path.items() if path not in earlier_outputs]
