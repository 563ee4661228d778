"""RefineDet+: test-time augmentation by mirroring and rescaling, merged by box voting."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.boxes.suppression import apply_box_voting
from refinedet_gluon.config.model_spec import MAX_SIDE, ModelSpec
from refinedet_gluon.inference.pipeline import Pipeline
from refinedet_gluon.inference.preprocess import detect_batches, resize_image


class TtaScale(NamedTuple):
    """An input size, and exclusive limits on the boxes that it keeps, in pixels of the original image."""

    side: int
    short_side: int | None = None  # for a rectangular input, which has the image's orientation
    min_long_side: float = 0
    max_short_side: float = math.inf


# The authors' scales, by the size that the model was trained at.
_SCALES = {
    320: [
        *(TtaScale(320), TtaScale(320, 192), TtaScale(192, min_long_side=32)),
        *(
            TtaScale(side, max_short_side=limit)
            for side, limit in {384: 160, 448: 128, 512: 96, 576: 64, 640: 48, 704: 32}.items()
        ),
    ],
    512: [
        *(TtaScale(512), TtaScale(512, 384), TtaScale(256), TtaScale(384)),
        *(
            TtaScale(side, max_short_side=limit)
            for side, limit in {640: 224, 768: 192, 896: 128, 1024: 96, 1152: 64}.items()
        ),
    ],
}
_COCO_ONLY_SIDES = (640, 1024, 1152)


def list_tta_scales(
    spec: ModelSpec, preset: str | None, image_hw: tuple[int, ...]
) -> list[tuple[tuple[int, int], TtaScale]]:
    """Returns each input size with its scale. `preset` is "voc", "coco", or None for the model's size."""
    if preset is None:
        return [(spec.size_hw, TtaScale(0))]
    base_side = min(_SCALES, key=lambda side: abs(side - max(spec.size_hw)))
    scales = []
    for scale in _SCALES[base_side]:
        sides = (scale.short_side or scale.side, scale.side)[:: 1 if image_hw[0] <= image_hw[1] else -1]
        height, width = (round(a * b / base_side) for a, b in zip(sides, spec.size_hw, strict=True))
        if (
            spec.detector_config.min_side <= min(height, width)
            and max(height, width) <= MAX_SIDE
            and (preset == "coco" or scale.side not in _COCO_ONLY_SIDES)
        ):
            scales.append(((height, width), scale))
    return scales


def detect_with_tta(
    image: np.ndarray,
    spec: ModelSpec,
    preset: str | None,
    get_pipeline: Callable[[tuple[int, int]], Pipeline],
) -> Detections:
    """Runs `image` (H, W, 3) and its mirror image at each scale of `preset`."""
    tables = []
    for size_hw, scale in list_tta_scales(spec, preset, image.shape[:2]):
        pipeline = get_pipeline(size_hw)
        resized = resize_image(image, pipeline.spec)
        inputs = [resized, resized._replace(pixels=resized.pixels[..., ::-1])]
        original, mirrored = map(np.asarray, detect_batches(pipeline.runner, inputs, pipeline.spec, 0, 1))
        mirrored[:, [2, 4]] = image.shape[1] - mirrored[:, [4, 2]]
        rows = np.concatenate([original, mirrored])
        sides = rows[:, 4:] - rows[:, 2:4]
        tables.append(
            rows[(sides.max(axis=1) > scale.min_long_side) & (sides.min(axis=1) < scale.max_short_side)]
        )
    candidates = Detections.from_rows(np.concatenate(tables), spec.classes)
    merged = apply_box_voting(candidates, spec.postprocess.score_floor, keep_voters=preset == "coco")
    return merged[: spec.postprocess.keep]
