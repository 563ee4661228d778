"""The Python API for inference."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import batched, islice
from typing import Any, cast, overload

import numpy as np

from refinedet_gluon.backends.devices import get_default_batch_size
from refinedet_gluon.boxes import detections as base
from refinedet_gluon.boxes.suppression import apply_soft_nms
from refinedet_gluon.config.class_names import resolve_class_ids
from refinedet_gluon.config.fields import (
    list_options,
    make_choice_parser,
    make_float_parser,
    make_int_parser,
    parse_argument,
)
from refinedet_gluon.config.keywords import validate_keyword_names
from refinedet_gluon.config.model_spec import format_size, parse_size
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.data.sample import ImageFile
from refinedet_gluon.graph.model import Model
from refinedet_gluon.inference.detections import Detections
from refinedet_gluon.inference.media_files import is_image_sequence, iterate_media, logger
from refinedet_gluon.inference.origin import Origin, read_input
from refinedet_gluon.inference.pipeline import (
    CALIBRATION_IMAGE_COUNT,
    Pipeline,
    open_pipeline,
    resolve_model_overrides,
)
from refinedet_gluon.inference.preprocess import ResizedImage, detect_batches, resize_image
from refinedet_gluon.inference.sources import ImageLike, load_rgb_image
from refinedet_gluon.inference.tile_search import detect_in_tiles, search_tile_sizes, select_tile_size
from refinedet_gluon.inference.tta import detect_with_tta
from refinedet_gluon.models.backbones.registry import load_plugin
from refinedet_gluon.runtime.errors import InputError, format_option, format_value
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.runtime.framework import HybridBlock
from refinedet_gluon.runtime.parallel import map_in_threads
from refinedet_gluon.weights.blocks import copy_model
from refinedet_gluon.weights.exported import is_export

type Size = int | str | tuple[int, int]  # a side, "WIDTHxHEIGHT" or (width, height)


class Detector:
    """Detects objects in images. Thread-safe."""

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        thresh: float | None = None,
        batch_size: int | None = None,
        classes: str | Iterable[str] | None = None,
        tile: bool | Size = False,
        flip: bool = False,
        multi_scale: bool | str = False,
        soft_nms: bool = False,
        open_at_size: Callable[[str], Pipeline] | None = None,
    ) -> None:
        """See `load`. `open_at_size` returns the same model at another input size."""
        self.spec, self.precision = pipeline.spec, pipeline.backend.precision
        self._runner = pipeline.runner
        self.thresh = parse_argument(
            "thresh", self.spec.score_threshold if thresh is None else thresh, make_float_parser(0, 1)
        )
        self._batch_size = parse_argument(
            "batch_size",
            get_default_batch_size(pipeline.backend.devices) if batch_size is None else batch_size,
            make_int_parser(1),
        )
        self._tile = parse_argument("tile", tile, parse_size) if tile and tile is not True else bool(tile)
        self._class_ids = None if classes is None else resolve_class_ids(classes, self.classes)
        self._thread_state = threading.local()  # the latest call's results, which hold their images
        self._load_arguments: dict[str, Any] = {}
        preset = "voc" if multi_scale is True else multi_scale
        self._tta_preset = (
            parse_argument("multi_scale", preset, make_choice_parser(("voc", "coco"))) if preset else None
        )
        self._uses_tta, self._uses_soft_nms = flip or bool(preset), soft_nms
        self._get_pipeline = cache(
            lambda hw: open_at_size(format_size(hw)) if open_at_size and hw != self.spec.size_hw else pipeline
        )

    @classmethod
    def load(
        cls,
        model: PathLike | HybridBlock | None = None,
        *,
        thresh: float | None = None,
        gpus: str | int | Sequence[int] | None = None,
        engine: str = "mxnet",
        precision: str | None = None,
        data_shape: Size | None = None,
        size: Size | None = None,
        released_limits: bool = False,
        plugin: PathLike | None = None,
        batch_size: int | None = None,
        classes: str | Iterable[str] | None = None,
        tile: bool | Size = False,
        flip: bool = False,
        multi_scale: bool | str = False,
        soft_nms: bool = False,
        calibration: Iterable[ImageLike | ImageFile] = (),
        **postprocess: Any,
    ) -> Detector:
        """Loads a model file, a run directory, an export or a network; by default, the shipped model.

        The keywords are the demo's flags. `thresh` defaults to the threshold that the model records.
        `data_shape`, or its alias `size`, overrides the input size. `tile` adds tiles of that size in the
        image's pixels, or if True of a size that suits its objects. Both take 512, "640x384" or (640, 384).
        `flip` adds a mirrored pass, and `multi_scale` (True, or "coco") all of RefineDet+'s.
        `classes` limits the results to those names.
        `precision` defaults to "auto"; for "int8", `calibration` supplies up to 32 representative images.
        Other keywords, such as `nms=0.3`, override fields of the model's `PostprocessConfig`.
        """
        validate_keyword_names(cls.load, postprocess, list_options(PostprocessConfig))
        source = model if isinstance(model, str | os.PathLike | Model | None) else copy_model(model)
        if multi_scale and ((not isinstance(source, Model) and is_export(source)) or precision == "int8"):
            raise InputError(
                f"{format_option('multi_scale')} changes the input size, so it needs a .params model "
                "and a precision other than int8"
            )
        if size is not None and data_shape is not None:
            raise InputError("size is an alias of data_shape; pass only one")
        overrides = resolve_model_overrides(data_shape, released_limits, size=size, **postprocess)
        hardware = HardwareSettings(
            gpus="" if gpus is None else format_value(gpus), engine=engine, precision=precision or "auto"
        )
        load_plugin(plugin)
        calibration = list(islice(calibration, CALIBRATION_IMAGE_COUNT)) if precision == "int8" else []
        options: dict[str, Any] = {
            **{"thresh": thresh, "batch_size": batch_size, "tile": tile, "flip": flip},
            **{"multi_scale": multi_scale, "soft_nms": soft_nms},
            "classes": classes if isinstance(classes, str | None) else list(classes),
        }

        def open_at_size(size: int | str | None) -> Pipeline:
            return open_pipeline(
                source, hardware, map(load_rgb_image, calibration), **{**overrides, "size": size}
            )

        detector = cls(open_at_size(overrides["size"]), open_at_size=open_at_size, **options)
        detector._load_arguments = {
            "model": os.path.abspath(source) if isinstance(source, str | os.PathLike) else source,
            "plugin": plugin and os.path.abspath(plugin),
            **{"gpus": gpus, "engine": engine, "precision": precision, "calibration": calibration},
            **options,
            **overrides,
        }
        return detector

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @overload
    def __call__(self, images: ImageLike) -> Detections: ...
    @overload
    def __call__(self, images: list | tuple) -> list[Detections]: ...
    def __call__(self, images: ImageLike | list | tuple) -> Detections | list[Detections]:
        """Takes a path, encoded bytes, a Pillow image, or an RGB array or NDArray (H, W, 3).

        A list, a directory or a video gives a list.
        """
        if is_image_sequence(images):
            return list(self.stream(cast(PathLike, images)))
        for result in getattr(self._thread_state, "results", ()):
            result.origin.release_image()
        is_list = isinstance(images, list | tuple)
        results = list(self._detect_items(cast(Sequence, images) if is_list else [images], skip_errors=False))
        self._thread_state.results = list(results)
        return results if is_list else results[0]

    def stream(self, images: Iterable[ImageLike | ImageFile] | PathLike) -> Iterator[Detections]:
        """Yields one result for each image of an iterable, a directory or a video, in constant memory.

        A file that cannot be read is logged, and gives a result that has an `error` and no detections.
        """
        items = iterate_media(os.fspath(images)) if isinstance(images, str | os.PathLike) else images
        for result in self._detect_items(items, skip_errors=True):
            if result.error:
                logger.warning("%s", result.error)
            yield result
            result.origin.release_image(is_reusable=not isinstance(images, Sequence))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the arguments of `load`, so a model file must exist where it is unpickled."""
        return _restore_detector, (type(self), self._load_arguments, self.thresh)

    def _detect_items(self, items: Iterable[Any], *, skip_errors: bool) -> Iterator[Detections]:
        # An iterator may reuse one buffer, so each of its images is resized before the next is read.
        is_sequence, is_multi_pass = isinstance(items, Sequence), self._tile or self._uses_tta
        read_ahead = self._batch_size if is_sequence and not is_multi_pass else 1
        prepare = partial(
            self._prepare_item, skip_errors=skip_errors, must_copy=self._batch_size > 1 and not is_sequence
        )
        for batch in batched(map_in_threads(prepare, items, read_ahead), self._batch_size):
            resized = (item for _, item in batch if isinstance(item, ResizedImage))
            results = detect_batches(self._runner, resized, self.spec, self.thresh, self._batch_size)
            for origin, item in batch:
                yield self._finish_result(next(results) if isinstance(item, ResizedImage) else item, origin)

    def _prepare_item(
        self, item: Any, *, skip_errors: bool, must_copy: bool
    ) -> tuple[Origin, ResizedImage | base.Detections]:
        """Returns the network's input, or the detections of an image that needs no single pass."""
        origin, pixels = read_input(item, skip_errors=skip_errors, must_copy=must_copy)
        if pixels is None:
            return origin, base.Detections.from_rows([], self.classes)
        if self._tile is True and not self.spec.tile_hw:
            return origin, search_tile_sizes(self._detect_arrays, pixels, self.spec, self.thresh)
        if (
            tile_hw := self._tile
            if isinstance(self._tile, tuple)
            else select_tile_size(self.spec, pixels.shape[:2])
        ):
            return origin, detect_in_tiles(self._detect_arrays, pixels, self.spec, tile_hw, self.thresh)
        return origin, next(self._detect_arrays([pixels], self.thresh)) if self._uses_tta else resize_image(
            pixels, self.spec
        )

    def _detect_arrays(
        self, images: Iterable[np.ndarray], score_threshold: float
    ) -> Iterator[base.Detections]:
        if self._uses_tta:
            results = (
                detect_with_tta(image, self.spec, self._tta_preset, self._get_pipeline) for image in images
            )
            return (detections[detections.scores >= score_threshold] for detections in results)
        inputs = (resize_image(image, self.spec) for image in images)
        return detect_batches(self._runner, inputs, self.spec, score_threshold, self._batch_size)

    def _finish_result(self, detections: base.Detections, origin: Origin) -> Detections:
        if self._uses_soft_nms:
            detections = apply_soft_nms(detections, self.spec.postprocess.score_floor)
            detections = detections[detections.scores >= self.thresh]
        if self._class_ids is not None:
            detections = detections[np.isin(detections.class_ids, self._class_ids)]
        return Detections(**vars(detections), origin=origin)


def _restore_detector(cls: type[Detector], arguments: dict[str, Any], thresh: float) -> Detector:
    arguments["thresh"] = thresh
    return cls.load(**arguments)
