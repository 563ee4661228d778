"""Where a result's image came from, and its pixels for as long as they are available."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.inference.sources import load_rgb_image
from refinedet_gluon.runtime.errors import InputError


@dataclass(eq=False)
class Origin:
    """A file is read again when needed.

    An image in memory is held only until `release_image`, so that results do not keep every frame of a video.
    """

    source: str | None = None
    size: tuple[int, int] | None = None  # width, height
    frame: int | None = None
    time: float | None = None
    error: InputError | None = None
    image: Any = None
    _get_released_image: Callable[[], Any] | None = None

    def load_pixels(self) -> np.ndarray:
        image = self._get_released_image() if self._get_released_image else self.image
        if image is None:
            raise self.error or InputError(
                "this result no longer holds its image; pass it as `image`, "
                "or use it inside the loop over `stream`"
            )
        return load_rgb_image(image)

    def release_image(self, *, is_reusable: bool = False) -> None:
        """The image stays available while the caller holds it, unless it may be a reused buffer."""
        image = self.image
        if image is not None and not isinstance(image, ImageFile):
            with suppress(TypeError):  # bytes have no weak references
                self._get_released_image = None if is_reusable else weakref.ref(image)
            self.image = None

    def __getstate__(self) -> dict[str, Any]:
        image = self.image if isinstance(self.image, ImageFile) else None
        return vars(self) | {"image": image, "_get_released_image": None}


def read_input(item: Any, *, skip_errors: bool, must_copy: bool) -> tuple[Origin, np.ndarray | None]:
    """Returns the origin and pixels of any input. With `skip_errors`, an unreadable path has no pixels."""
    is_path = isinstance(item, str | os.PathLike)
    image = ImageFile(os.fspath(item)) if is_path else item
    origin = (
        item
        if isinstance(item, Origin)
        else Origin(str(image) if isinstance(image, ImageFile) else None, image=image)
    )
    try:
        pixels = origin.load_pixels()
    except InputError as error:
        if not (origin.error or (is_path and skip_errors)):
            raise
        origin.error = InputError(str(error))  # its traceback would keep the file's bytes alive
        return origin, None
    origin.size = pixels.shape[1], pixels.shape[0]
    if is_path:  # the working directory may change
        origin.image = ImageFile(os.path.abspath(item))
    elif must_copy and origin.source is None:
        origin.image = pixels.copy()
    return origin, pixels
