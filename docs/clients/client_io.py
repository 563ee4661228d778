"""What a client of an export does before and after the network. `spec` is from the export's header."""

import math

import cv2
import numpy


def prepare_image(image, spec):
    """Converts OpenCV's BGR image (H, W, 3) to the input (1, 3, height, width)."""
    height, width = spec["size_hw"]
    if spec.get("antialias"):  # resize to a multiple of the input size, whose blocks are then averaged
        factor_y, factor_x = math.ceil(image.shape[0] / height / 2), math.ceil(image.shape[1] / width / 2)
        image = cv2.resize(image, (width * factor_x, height * factor_y))
    image = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if spec.get("antialias") else cv2.INTER_LINEAR
    )
    return numpy.ascontiguousarray(image[None, ..., ::-1].transpose(0, 3, 1, 2), "float32")


def list_detections(class_ids, scores, boxes, image, spec):
    """Converts the outputs for one image to detections in its own pixels."""
    height, width = spec["size_hw"]
    boxes = boxes[0] * numpy.tile([image.shape[1] / width, image.shape[0] / height], 2)
    return [
        {
            "class": spec["classes"][int(class_ids[0, row, 0])],
            "score": float(scores[0, row, 0]),
            "box": boxes[row].tolist(),
        }
        for row in numpy.flatnonzero(scores[0] >= spec.get("score_threshold", 0.5))
    ]
