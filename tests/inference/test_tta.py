import numpy as np
import oracles
import pytest
from PIL import Image
from support import PHOTO

from refinedet_gluon import Detections, Detector
from refinedet_gluon.boxes.suppression import apply_box_voting, apply_soft_nms
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.inference.tta import list_tta_scales

# IoU with the first: 0.8, 1/3, 0; and the same box in another class.
DETECTIONS = Detections.from_rows(
    [
        [0, 0.9, 0, 0, 10, 10],
        [0, 0.6, 0, 0, 10, 8],
        [0, 0.3, 5, 0, 15, 10],
        [0, 0.5, 50, 50, 60, 60],
        [1, 0.4, 0, 0, 10, 10],
    ],
    ("a", "b"),
)


def test_soft_nms_decays_overlapping_scores():
    assert apply_soft_nms(DETECTIONS, score_threshold=0.01).scores == pytest.approx(
        [0.9, 0.5, 0.4, 0.2, 0.12]
    )
    assert len(apply_soft_nms(DETECTIONS, score_threshold=0.15)) == 4


def test_box_voting_averages_each_cluster():
    merged = apply_box_voting(DETECTIONS, score_threshold=0.01)
    assert merged.scores == pytest.approx([0.9, 0.5, 0.4, 0.3]) and merged.boxes[0] == pytest.approx(
        [0, 0, 10, 9.2]
    )
    assert apply_box_voting(DETECTIONS, score_threshold=0.01, keep_voters=True).scores == pytest.approx(
        [0.9, 0.5, 0.4, 0.3, 0.12]
    )


@pytest.mark.parametrize("suppress", [apply_soft_nms, apply_box_voting])
def test_suppression_accepts_no_boxes_and_boxes_without_area(suppress):
    assert suppress(DETECTIONS[:0], 0).boxes.shape == (0, 4)
    points = Detections.from_rows([[0, 0.5, 1, 1, 1, 1], [0, 0.25, 1, 1, 1, 1]], ("a",))
    assert list(suppress(points, 0)) == list(points)


def test_scales_are_those_of_the_authors():
    def list_sizes(name, preset, image_hw):
        return [size for size, _ in list_tta_scales(ModelSpec.from_name(name, ("a",)), preset, image_hw)]

    assert list_sizes("refinedet_320_vgg16", "voc", (300, 500)) == [
        (320, 320),
        (192, 320),
        *((s, s) for s in (192, 384, 448, 512, 576, 704)),
    ]
    assert list_sizes("refinedet_512_vgg16", "coco", (500, 300))[1::7] == [(512, 384), (1152, 1152)]
    assert min(map(min, list_sizes("ssd_300_vgg16", "voc", (300, 500)))) == 300


@pytest.mark.parametrize("options", [{"flip": True}, {"multi_scale": True, "soft_nms": True}])
def test_a_mirrored_image_gets_mirrored_boxes(options):
    image = np.zeros((640, 1280, 3), np.uint8)
    image[40:, 30:542] = Image.open(PHOTO)
    original, mirrored = Detector.load(precision="fp32", **options)([image, image[:, ::-1]])
    assert (
        original.class_names[0] == "person"
        and oracles.compute_iou(original.boxes[0], [40, 60, 540, 640]) > 0.7
    )
    x1, y1, x2, y2 = mirrored.boxes[0]
    np.testing.assert_allclose(original.boxes[0], [1280 - x2, y1, 1280 - x1, y2], atol=1)
