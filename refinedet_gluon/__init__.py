"""The RefineDet object detector on MXNet Gluon.

Names load on first use, so that `--help`, the label readers and the loader's workers never import MXNet.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refinedet_gluon.boxes.detections import Detection
    from refinedet_gluon.data.epoch_loader import DetectionLoader
    from refinedet_gluon.deploy.exporter import ExportResult, export
    from refinedet_gluon.evaluation.data_report import DataReport, check_data
    from refinedet_gluon.evaluation.evaluate import evaluate
    from refinedet_gluon.evaluation.metric import DetectionMetric
    from refinedet_gluon.evaluation.scores import EvaluationResult
    from refinedet_gluon.inference.detections import Detections
    from refinedet_gluon.inference.detector import Detector
    from refinedet_gluon.models.backbones.registry import register_backbone
    from refinedet_gluon.models.losses import DetectionLoss
    from refinedet_gluon.models.postprocess import Postprocess
    from refinedet_gluon.runtime.errors import InputError, RunError
    from refinedet_gluon.training.events import TrainingEvent, TrainingResult
    from refinedet_gluon.training.train import train
    from refinedet_gluon.weights.blocks import get_model, load_model, save_model

__version__ = "0.1.0"
__all__ = [
    "DataReport",
    "Detection",
    "DetectionLoader",
    "DetectionLoss",
    "DetectionMetric",
    "Detections",
    "Detector",
    "EvaluationResult",
    "ExportResult",
    "InputError",
    "Postprocess",
    "RunError",
    "TrainingEvent",
    "TrainingResult",
    "check_data",
    "evaluate",
    "export",
    "get_model",
    "load_model",
    "register_backbone",
    "save_model",
    "train",
]

_NAMES_BY_MODULE = {
    "boxes.detections": ("Detection",),
    "data.epoch_loader": ("DetectionLoader",),
    "evaluation.metric": ("DetectionMetric",),
    "deploy.exporter": ("ExportResult", "export"),
    "evaluation.data_report": ("DataReport", "check_data"),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.scores": ("EvaluationResult",),
    "inference.detections": ("Detections",),
    "inference.detector": ("Detector",),
    "models.backbones.registry": ("register_backbone",),
    "models.losses": ("DetectionLoss",),
    "models.postprocess": ("Postprocess",),
    "runtime.errors": ("InputError", "RunError"),
    "training.events": ("TrainingEvent", "TrainingResult"),
    "training.train": ("train",),
    "weights.blocks": ("get_model", "load_model", "save_model"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
