"""Fine-tuning's augmentation: windows in which objects have about the size that they have at inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from refinedet_gluon.boxes.overlap import clip_boxes, compute_area
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.augment.color import sample_color_matrix
from refinedet_gluon.data.augment.example import Example, transform_boxes
from refinedet_gluon.data.sample import ImageFile, Sample

_ASPECT_JITTER = 0.06  # of each side, as a logarithm
_MIN_VISIBLE_FRACTION = 0.3
_OBJECT_WINDOW_PROBABILITY = 0.8  # the other windows are uniform, so that all backgrounds are seen


@dataclass(frozen=True)
class WindowAugmentation:
    size_hw: tuple[int, int]  # of the output
    spec: ModelSpec  # its input size and tile size determine the scale
    scale_jitter: float  # as a logarithm
    color: float
    flip: bool
    decode: Callable[[ImageFile], np.ndarray] = ImageFile.decode  # may return the image at a lower resolution

    def __call__(self, sample: Sample, seed: Sequence[int]) -> Example:
        rng, (height, width) = np.random.default_rng(seed), self.size_hw
        boxes, class_ids = sample.boxes[~sample.crowd], sample.class_ids[~sample.crowd]
        log_jitter = rng.uniform(-1, 1) * self.scale_jitter + rng.uniform(-1, 1) * _ASPECT_JITTER * np.array(
            [1, -1]
        )
        sides = np.divide((width, height), self.spec.compute_scale_xy(sample.size_hw)) * np.exp(log_jitter)
        origin = _sample_origin(sides, np.array(sample.size_hw[::-1]), boxes, class_ids, rng)
        window, output = np.concatenate([origin, origin + sides]), np.array([0, 0, width, height])
        pixels = self._render_window(sample, window)
        pixels = cv2.transform(pixels, sample_color_matrix(rng, self.color))
        boxes = transform_boxes(boxes, window, output)
        clipped = clip_boxes(boxes, output)
        # An object that is larger than the window counts by the part of the window that it covers.
        is_visible = compute_area(clipped) > _MIN_VISIBLE_FRACTION * np.minimum(
            compute_area(boxes), width * height
        )
        example = Example(pixels, clipped[is_visible].astype(np.float32), class_ids[is_visible])
        return example.mirror() if self.flip and rng.random() < 0.5 else example

    def _render_window(self, sample: Sample, window: np.ndarray) -> np.ndarray:
        image = self.decode(sample.image)
        window = window * np.tile(np.divide(image.shape[1::-1], sample.size_hw[::-1]), 2)
        step = (window[2:] - window[:2]) / self.size_hw[::-1]
        # OpenCV's coordinates are those of pixel centres.
        matrix = np.column_stack([np.diag(step), window[:2] + (step - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, self.size_hw[::-1], flags=flags, borderValue=self.spec.mean)


def _sample_origin(
    sides: np.ndarray,
    image_sides: np.ndarray,
    boxes: np.ndarray,
    class_ids: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the top left corner (2,) of a window with the least padding, usually around one of `boxes`."""
    limits = np.sort([np.zeros(2), image_sides - sides], axis=0)
    if len(boxes) and rng.random() < _OBJECT_WINDOW_PROBABILITY:
        # Choosing the class first favours the rare ones.
        box = rng.choice(boxes[class_ids == rng.choice(np.unique(class_ids))])
        limits = np.clip(np.sort([box[2:] - sides, box[:2]], axis=0), *limits)
    return rng.uniform(limits[0], limits[1], 2)
