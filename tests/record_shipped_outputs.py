"""Records `fixtures/shipped_outputs.npz`: the tensors that the shipped model must give on the sample photo.

The package supplies only the weights and the photo. The network and its gradients are a separate float64
implementation in PyTorch; the targets and detections come from `oracles.py`. To record again:

    PYTHONPATH=. python tests/record_shipped_outputs.py
"""

from pathlib import Path

import numpy as np
import oracles
from PIL import Image
from support import PHOTO

from refinedet_gluon.weights.model_file import read_model

OUTPUTS_PATH = Path(__file__).resolve().parent / "fixtures/shipped_outputs.npz"
OUTPUT_NAMES = ("arm_loc", "arm_conf", "odm_loc", "odm_conf")
ANCHOR_STEP = 13  # the raw outputs of every 13th anchor are stored
# The shipped model filters almost no anchor at the default threshold, so this one exercises the filter.
STRICT_OBJECTNESS_THRESHOLD = 0.125
# The first image has padding. The second has a box that no anchor overlaps by 0.5, and two more classes.
BOXES = np.float32([
    [[3.3, 51.7, 313.1, 318.6], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    [[1.6, 25.3, 157.2, 158.9], [163.4, 27.1, 318.3, 157.7], [2.7, 186.2, 155.9, 319.1], [221.3, 242.6, 239.8, 267.1]],
])  # fmt: skip
LABELS = np.float32([[14, -1, -1, -1], [14, 14, 8, 4]])


def make_images(thumbnail):
    """Returns (2, 3, 320, 320) from the photo at (160, 160, 3): an enlargement, and a mosaic of four copies."""
    row = np.hstack([thumbnail, thumbnail[:, ::-1]])
    images = [thumbnail.repeat(2, axis=0).repeat(2, axis=1), np.vstack([row, row[..., ::-1]])]
    return np.stack(images).transpose(0, 3, 1, 2).copy()


def make_anchors():
    anchors = []
    for stride in (8, 16, 32, 64):
        for row, column in np.ndindex(320 // stride, 320 // stride):
            x, y = (column + 0.5) * stride, (row + 0.5) * stride
            for ratio in (1, 2, 0.5):
                half_width, half_height = 2 * stride * ratio**0.5, 2 * stride / ratio**0.5
                anchors.append([x - half_width, y - half_height, x + half_width, y + half_height])
    return np.array(anchors)


def run_network(weights, images):
    """Runs RefineDet on ResNet-18, with batch norm's stored statistics."""
    import torch
    from torch.nn import functional

    def convolve(name, x, stride=1):
        weight = weights[f"{name}.weight"]
        return functional.conv2d(x, weight, weights.get(f"{name}.bias"), stride, weight.shape[-1] // 2)

    def normalize(name, x):
        roles = ("running_mean", "running_var", "gamma", "beta")
        return functional.batch_norm(x, *(weights[f"{name}.{role}"] for role in roles))

    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).double()[..., None, None]
    x = normalize(
        "backbone.bn1", convolve("backbone.conv1", (torch.tensor(images).double() / 255 - mean) / std, 2)
    )
    x, stage_outputs = functional.max_pool2d(x.relu(), 3, 2, 1), []
    for stage in (1, 2, 3, 4):
        for block in (0, 1):
            name, stride = f"backbone.layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            residual = normalize(f"{name}.bn1", convolve(f"{name}.conv1", x, stride)).relu()
            if stride == 2:
                x = normalize(f"{name}.downsample.1", convolve(f"{name}.downsample.0", x, 2))
            x = (x + normalize(f"{name}.bn2", convolve(f"{name}.conv2", residual))).relu()
        stage_outputs.append(x)
    arm_maps = [
        *stage_outputs[1:],
        convolve("backbone.conv6_2", convolve("backbone.conv6_1", x).relu(), 2).relu(),
    ]
    odm_maps = []
    for level in (3, 2, 1, 0):
        name = f"tcb.{level}"
        x = convolve(f"{name}.lateral2", convolve(f"{name}.lateral1", arm_maps[level]).relu())
        if odm_maps:
            x = x + functional.conv_transpose2d(
                odm_maps[0], weights[f"{name}.up.weight"], weights[f"{name}.up.bias"], 2
            )
        odm_maps.insert(0, convolve(f"{name}.out", x.relu()).relu())
    heads = (
        ("arm.loc", arm_maps, 4),
        ("arm.conf", arm_maps, 2),
        ("odm.loc", odm_maps, 4),
        ("odm.conf", odm_maps, 21),
    )
    return [
        torch.cat(
            [
                convolve(f"{head}.{i}", x).permute(0, 2, 3, 1).reshape(len(x), -1, width)
                for i, x in enumerate(maps)
            ],
            1,
        )
        for head, maps, width in heads
    ]


def compute_image_results(arm_loc, arm_conf, odm_loc, odm_conf, boxes, labels):
    """Returns one image's targets and detections."""
    anchors, boxes, labels = make_anchors(), boxes[labels >= 0].astype(float), labels[labels >= 0]
    refined = np.array(list(map(oracles.decode_box, arm_loc, anchors)))
    objectness = oracles.compute_softmax(arm_conf)[:, 1]
    stages = {
        "arm": (anchors, arm_conf, boxes, 0 * labels, objectness >= 0),
        "odm": (refined, odm_conf, boxes, labels, objectness >= 0.01),
        "strict": (refined, odm_conf, boxes, labels, objectness >= STRICT_OBJECTNESS_THRESHOLD),
    }
    results = {}
    for stage, arguments in stages.items():
        results[f"{stage}_class_targets"], results[f"{stage}_box_targets"] = oracles.assign_targets(
            *arguments
        )
    scores = oracles.compute_softmax(odm_conf)[:, 1:] * (objectness >= 0.01)[:, None]
    candidates = [
        (k, scores[i, k], *oracles.decode_box(odm_loc[i], refined[i])) for i, k in np.argwhere(scores > 0.01)
    ]
    rows = oracles.apply_nms(sorted(candidates, key=lambda row: -row[1])[:400], 0.45)[:200]
    results["detections"] = np.vstack([np.clip(rows, 0, 320), np.full((200 - len(rows), 6), -1)])
    return results


def record_outputs():
    import torch
    from torch.nn import functional

    thumbnail = np.asarray(Image.open(PHOTO).resize((160, 160)))
    weights = {
        name: torch.tensor(value, dtype=torch.float64, requires_grad="running" not in name)
        for name, value in read_model().weights.items()
    }
    outputs = dict(zip(OUTPUT_NAMES, run_network(weights, make_images(thumbnail)), strict=True))
    output_arrays = {name: output.detach().numpy() for name, output in outputs.items()}
    results = list(map(compute_image_results, *output_arrays.values(), BOXES, LABELS))
    arrays = {name: np.stack([result[name] for result in results]) for name in results[0]}
    losses = []
    for stage in ("arm", "odm"):
        classes, offsets = (torch.tensor(arrays[f"{stage}_{kind}_targets"]) for kind in ("class", "box"))
        loc, conf, is_positive = outputs[f"{stage}_loc"], outputs[f"{stage}_conf"], classes > 0
        box_loss = functional.smooth_l1_loss(loc[is_positive], offsets[is_positive], reduction="sum")
        class_loss = functional.cross_entropy(conf[classes >= 0], classes[classes >= 0], reduction="sum")
        losses += [box_loss / is_positive.sum(), class_loss / is_positive.sum()]
    sum(losses).backward()
    gradient_norms = {
        name: weight.grad.norm().item() for name, weight in weights.items() if weight.requires_grad
    }
    arrays |= {name: array[:, ::ANCHOR_STEP] for name, array in output_arrays.items()}
    arrays |= {"losses": [loss.item() for loss in losses], "gradient_norms": list(gradient_norms.values())}
    np.savez_compressed(
        OUTPUTS_PATH,
        thumbnail=thumbnail,
        gradient_names=list(gradient_norms),
        **{name: np.float32(array) for name, array in arrays.items()},
    )


if __name__ == "__main__":
    record_outputs()
