"""Recipes, as their differences from the defaults in `TrainSettings`."""

from typing import Any

_BENCHMARK_OPTIONS = {
    "warmup": 500,
    "background_negatives": 0,
    "max_expand": 4.0,
    "min_crop": 0.3,
    "candidates": 400,
    "keep": 200,
}
_PAPER_OPTIONS: dict[str, Any] = {
    **_BENCHMARK_OPTIONS,
    "network": "vgg16",
    "pretrained": "imagenet",
    "batch_size": 32,
    "optimizer": "sgd",
    "lr": 1e-3,
    "backbone_lr_factor": 1.0,
    "wd": 5e-4,
    "clip_norm": 0.0,
    "average": 0,
}

RECIPES: dict[str, dict[str, Any]] = {
    # `training/plan.py` derives more from the data.
    "finetune": {
        "backbone_lr_factor": 0.4,
        "classifier_lr_factor": 3.0,
        "beta2": 0.99,
        "loss": "aligned",
        "box_weight": 10.0,
        "class_weight": 3.0,
        "metric": "coco",
        "objectness_floor": 0.001,
        "score_floor": 0.001,
        "nms": 0.5,
        "vote": 0.6,
    },
    "coco": {
        **_PAPER_OPTIONS,
        "data_shape": "512",
        "iterations": 400_000,
        "lr_drops": (0.7, 0.9),
        "val_every": 2,
    },
    "voc": {
        **_PAPER_OPTIONS,
        "data_shape": "320",
        "iterations": 120_000,
        "lr_drops": (2 / 3, 5 / 6),
        "val_every": 10,
    },
    # The shipped model's training settings.
    "voc-fast": {
        **_BENCHMARK_OPTIONS,
        "network": "resnet18",
        "pretrained": "imagenet",
        "data_shape": "320",
        "epochs": 350,
        "batch_size": 64,
        "lr": 1e-3,
        "backbone_lr_factor": 0.15,
        "mixup": 0.7,
        "val_every": 25,
    },
}
