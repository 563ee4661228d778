"""GluonCV's SSD512 MobileNet as a model server handler, with the pre-processing of its own tutorials."""

import json
from functools import cache
from typing import Any

import cv2
import numpy as np

from benchmarks.baselines import build_ssd, import_gluoncv
from refinedet_gluon.runtime.framework import mx


@cache
def _load_model() -> tuple[Any, Any]:
    net = build_ssd("ssd_512_mobilenet1.0_voc")
    net.hybridize(static_alloc=True, static_shape=True)
    return net, import_gluoncv().data.transforms.presets.ssd.SSDDefaultValTransform(512, 512)


def handle(requests: list[dict[str, Any]] | None, context: Any) -> list[str]:
    net, transform = _load_model()
    replies = []
    for request in requests or []:
        pixels = cv2.imdecode(np.frombuffer(request["body"], np.uint8), cv2.IMREAD_COLOR_RGB)
        image = transform(mx.nd.array(pixels, dtype=np.uint8), np.zeros((1, 5)))[0].expand_dims(0)
        rows = np.concatenate([output.asnumpy()[0] for output in net(image)], axis=1)
        replies.append(json.dumps(rows[rows[:, 1] > 0.5].tolist()))
    return replies
