"""SSD's augmentation of a sample into one training example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from refinedet_gluon.boxes.overlap import clip_boxes, compute_area
from refinedet_gluon.data.augment.color import sample_color_matrix
from refinedet_gluon.data.augment.example import Example, transform_boxes
from refinedet_gluon.data.augment.geometry import sample_window
from refinedet_gluon.data.sample import ImageFile, Sample

# Caffe also samples Lanczos, which would take longer than all the rest of an example.
_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_CUBIC)


@dataclass(frozen=True)
class Augmentation:
    """The defaults are SSD's."""

    size_hw: tuple[int, int]
    fill: tuple[float, ...]  # the colour of the padding
    max_expand: float = 4.0
    min_crop: float = 0.3
    color: float = 1.0
    flip: bool = True
    decode: Callable[[ImageFile], np.ndarray] = ImageFile.decode

    def __call__(self, sample: Sample, seed: Sequence[int]) -> Example:
        rng = np.random.default_rng(seed)
        image = self.decode(sample.image)
        boxes, class_ids = sample.boxes[~sample.crowd], sample.class_ids[~sample.crowd]
        window = sample_window(
            image.shape[:2], boxes, rng, max_expand=self.max_expand, min_crop=self.min_crop
        )
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_inside = np.all((centers >= window[:2]) & (centers <= window[2:]), axis=1)
        pixels, boxes = self._render_window(image, window, boxes[is_inside], rng)
        is_visible = compute_area(boxes) > 0
        example = Example(pixels, boxes[is_visible], class_ids[is_inside][is_visible])
        example = example.mirror() if self.flip and rng.random() < 0.5 else example
        return example._replace(boxes=example.boxes.astype(np.float32))

    def _render_window(
        self, image: np.ndarray, window: np.ndarray, boxes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Resizes the part of `image` in `window` into the output, without allocating a padded canvas."""
        height, width = self.size_hw
        source = np.rint(clip_boxes(window, np.array([0, 0, image.shape[1], image.shape[0]]))).astype(int)
        output = np.array([0, 0, width, height])
        target = np.rint(clip_boxes(transform_boxes(source, window, output), output)).astype(int)

        pixels = np.empty((height, width, 3), np.uint8)
        if not np.array_equal(target, output):
            cv2.rectangle(pixels, (0, 0), (width, height), self.fill, cv2.FILLED)
        if compute_area(source) == 0 or compute_area(target) == 0:
            return pixels, np.zeros_like(boxes)
        x1, y1, x2, y2 = target
        interpolation = _INTERPOLATIONS[rng.integers(len(_INTERPOLATIONS))]
        patch = cv2.resize(
            image[source[1] : source[3], source[0] : source[2]], (x2 - x1, y2 - y1), None, 0, 0, interpolation
        )
        pixels[y1:y2, x1:x2] = cv2.transform(patch, sample_color_matrix(rng, self.color))
        # Using the rounded rectangles keeps the boxes aligned with the pixels.
        return pixels, clip_boxes(transform_boxes(boxes, source, target), target)
