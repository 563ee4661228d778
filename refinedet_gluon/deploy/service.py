"""Detection for a batch of the model server's requests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from refinedet_gluon.backends.devices import get_default_batch_size
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.data.images import decode_image
from refinedet_gluon.deploy.replies import make_error_reply
from refinedet_gluon.deploy.request_fields import parse_request
from refinedet_gluon.deploy.worker_options import MODEL_PREFIX, WorkerOptions
from refinedet_gluon.inference.preprocess import detect_batches, resize_image
from refinedet_gluon.inference.tile_search import detect_in_tiles, select_tile_size
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.exported import read_exported


class Service:
    def __init__(self, directory: str, options: WorkerOptions) -> None:
        graph, self._spec, _ = read_exported(os.path.join(directory, MODEL_PREFIX))
        use_gpu = options.gpu_id is not None and mx.runtime.Features().is_enabled("CUDA")
        devices = [mx.gpu(options.gpu_id) if use_gpu else mx.cpu()]
        self._runner, self._batch_size = GraphRunner(graph, devices), get_default_batch_size(devices)
        self._score_threshold = options.score_threshold
        # The first pass compiles the graph. It should fail, or be slow, before any request waits for it.
        next(self._detect([np.zeros((*self._spec.size_hw, 3), np.uint8)], 1))

    def process_requests(self, requests: list[dict[str, Any]]) -> list[tuple[int, Any]]:
        """Returns an HTTP status and a JSON value for each request. An invalid one fails only itself."""
        replies: dict[int, tuple[int, Any]] = {}
        images, thresholds, spec = {}, {}, self._spec
        for index, request in enumerate(requests):
            try:
                content, threshold = parse_request(request, self._score_threshold)
                image = decode_image(content, "the upload")
            except InputError as error:
                replies[index] = make_error_reply(400, str(error))
                continue
            if tile_hw := select_tile_size(spec, image.shape[:2]):
                replies[index] = (
                    200,
                    detect_in_tiles(self._detect, image, spec, tile_hw, threshold).to_json(),
                )
            else:
                images[index], thresholds[index] = resize_image(image, spec), threshold
        min_threshold = min(thresholds.values(), default=0)
        results = detect_batches(self._runner, images.values(), spec, min_threshold, self._batch_size)
        for index, detections in zip(images, results):
            replies[index] = (200, detections[detections.scores >= thresholds[index]].to_json())
        return [replies[index] for index in range(len(requests))]

    def _detect(self, images: Iterable[np.ndarray], score_threshold: float) -> Iterator[Detections]:
        resized = (resize_image(image, self._spec) for image in images)
        return detect_batches(self._runner, resized, self._spec, score_threshold, self._batch_size)
