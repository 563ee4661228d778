"""The public result type. Its image is added here, so that `.mar` archives need no drawing code."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from refinedet_gluon.boxes import detections
from refinedet_gluon.config.class_names import resolve_class_ids
from refinedet_gluon.config.fields import make_float_parser, parse_argument
from refinedet_gluon.inference.drawing import draw_detections, write_image
from refinedet_gluon.inference.origin import Origin
from refinedet_gluon.inference.sources import ImageLike, load_rgb_image
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike

_MAX_NOTEBOOK_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Detections(detections.Detections):
    """The detections of one image, by descending score: `boxes`, `scores`, `class_ids` and `class_names`.

    An integer index or iteration yields a `Detection`. A slice, a mask or a list of indices yields a subset.
    Where a method takes an `image`, that is any input of `Detector`; by default, the one of these detections.
    """

    origin: Origin = field(default_factory=Origin)

    @property
    def source(self) -> str | None:
        """The path of the image or video, if it was a file."""
        return self.origin.source

    @property
    def size(self) -> tuple[int, int] | None:
        """The upright image's width and height."""
        return self.origin.size

    @property
    def frame(self) -> int | None:
        return self.origin.frame

    @property
    def time(self) -> float | None:
        """A video frame's time in seconds."""
        return self.origin.time

    @property
    def error(self) -> InputError | None:
        """Why a stream could not read this file, which then has no detections."""
        return self.origin.error

    def filter(self, classes: str | Iterable[str] | None = None, *, thresh: float = 0) -> Self:
        """Returns the detections of the named classes that have a score of at least `thresh`."""
        is_selected = self.scores >= parse_argument("thresh", thresh, make_float_parser(0, 1))
        if classes is not None:
            is_selected &= np.isin(self.class_ids, resolve_class_ids(classes, self.classes))
        return self[is_selected]

    def draw(self, image: ImageLike | None = None, *, scores: bool = True) -> np.ndarray:
        """Returns a uint8 RGB copy (H, W, 3) of the image, with the boxes."""
        return draw_detections(self._load_pixels(image), self, scores=scores)

    def crop(self, image: ImageLike | None = None) -> list[np.ndarray]:
        """Returns a uint8 RGB copy of each box's pixels."""
        pixels = self._load_pixels(image)
        starts = np.clip(np.floor(self.boxes[:, :2]), 0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
        ends = np.maximum(np.ceil(self.boxes[:, 2:]).astype(int), starts + 1)
        return [pixels[y1:y2, x1:x2].copy() for (x1, y1), (x2, y2) in zip(starts, ends, strict=True)]

    def save(self, path: PathLike, image: ImageLike | None = None, *, scores: bool = True) -> Path:
        """Writes the drawn image as JPEG, PNG or WebP, by its suffix. It never replaces the source."""
        if (path := Path(path)).suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp"):
            raise InputError(f"{path}: expected a name that ends in .jpg, .png or .webp")
        if self.source and path.exists() and Path(self.source).exists() and path.samefile(self.source):
            raise InputError(f"{path}: this would replace the source image; name a new file")
        write_image(path, self.draw(image, scores=scores))
        return path

    def _repr_jpeg_(self) -> bytes | None:
        """Notebooks show this, or the text of `repr` if it is None."""
        try:
            picture = Image.fromarray(self.draw())
        except InputError:
            return None
        picture.thumbnail((_MAX_NOTEBOOK_SIDE, _MAX_NOTEBOOK_SIDE))
        picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
        return buffer.getvalue()

    def _load_pixels(self, image: ImageLike | None) -> np.ndarray:
        return self.origin.load_pixels() if image is None else load_rgb_image(image)
