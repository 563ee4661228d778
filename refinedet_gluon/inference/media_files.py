"""The images and video frames of a directory or a file."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from refinedet_gluon.data.formats.file_tree import FileTree, get_suffix
from refinedet_gluon.data.images import IMAGE_SUFFIXES
from refinedet_gluon.inference.origin import Origin
from refinedet_gluon.inference.video import VIDEO_SUFFIXES, VideoFile
from refinedet_gluon.runtime.errors import InputError

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
logger = logging.getLogger("refinedet_gluon.inference")


def is_image_sequence(source: object) -> bool:
    """Whether `source` is the path of a directory or a video."""
    if not isinstance(source, str | os.PathLike):
        return False
    return get_suffix(os.fspath(source)) in VIDEO_SUFFIXES or os.path.isdir(source)


def iterate_media(source: str) -> Iterator[str | Origin]:
    """Yields image paths and video frames. In a directory, a bad video gives an `Origin` with an error."""
    if not os.path.lexists(source):
        raise InputError(f"{source}: no such file or directory; check the path")
    if not os.path.isdir(source):
        yield from _iterate_frames(source) if is_image_sequence(source) else [source]
        return
    tree = FileTree(source)
    if not (paths := tree.list_files(*MEDIA_SUFFIXES)):
        raise InputError(f"{source}: no images or videos there; check the path")
    for path in (os.path.join(source, tree.get_relative_path(path)) for path in paths):
        try:
            yield from iterate_media(path)
        except InputError as error:
            yield Origin(path, error=error.with_traceback(None))


def _iterate_frames(path: str) -> Iterator[Origin]:
    for index, frame in enumerate(video := VideoFile(Path(path))):
        yield Origin(path, frame=index, time=frame.time, image=frame.pixels)
    if video.damaged_count:
        logger.warning("%s: %d frames are damaged", path, video.damaged_count)
