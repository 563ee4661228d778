"""Evaluates a model on the validation split, and records the result in the run directory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.choices import METRICS
from refinedet_gluon.config.train_settings import ValidationSettings
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.evaluation.plots import write_plots
from refinedet_gluon.evaluation.scores import evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.graph.model import Model
from refinedet_gluon.inference.detector import Detector
from refinedet_gluon.inference.pipeline import compile_model
from refinedet_gluon.runtime.errors import format_option
from refinedet_gluon.training.curves import plot_curves
from refinedet_gluon.training.log import logger
from refinedet_gluon.training.run_directory import RunDirectory
from refinedet_gluon.training.state import TrainerState, has_stopped_improving
from refinedet_gluon.weights.model_file import read_model, read_spec, write_model


@dataclass
class Validator:
    data: TrainingData
    settings: ValidationSettings
    backend: Backend
    directory: RunDirectory
    _best_detections: DetectionTable | None = None  # None if the best model is from before resuming

    def validate_model(
        self, model: Model, state: TrainerState, row: dict[str, float], loss_terms: Sequence[str]
    ) -> None:
        """Adds the model's scores to `row`, appends that to the history, and saves a new best model."""
        data, settings, detections = self.data, self.settings, self._detect(model)
        metric, ground_truth = settings.metric or data.metric, GroundTruthTable.from_samples(data.val)
        result = evaluate_detections(detections, ground_truth, data.classes, metric)
        row.update({"map": result.map}, **({"ap50": result.coco[1]} if result.coco else {}))
        row["threshold"] = result.threshold["best"] or model.spec.score_threshold
        state.history.append(row)
        with self.directory.guard_writes():
            if (best_row := state.get_best_row(settings.best_tolerance)) is row:
                write_model(self.directory.best_model_path, record_threshold(model, state))
                self._best_detections = detections
            self.directory.write_metrics(state.history)
        plot_curves(self.directory.path / "curves.png", state.history, loss_terms, METRICS[metric])
        ap50 = f", AP50 {row['ap50']:.4f}" if result.coco else ""
        logger.info(
            f"epoch {row['epoch']:g}: validation mAP {row['map']:.4f}{ap50} "
            f"(best {best_row['map']:.4f}; {METRICS[metric]})"
        )
        if has_stopped_improving([row["map"] for row in state.history], settings.early_stopping):
            logger.info(f"stopping early: no improvement in {settings.early_stopping} validations")

    def plot_best_model(self, state: TrainerState) -> None:
        if (path := self.directory.best_model_path).exists():
            detections = self._best_detections or self._detect(read_model(path))
            threshold = read_spec(path).score_threshold
            write_plots(self.directory.path, detections, self.data.val, self.data.classes, threshold)
            logger.info(f"done; the best model is {path}, with score threshold {threshold:g}")
            row, metric = (
                state.get_best_row(self.settings.best_tolerance),
                self.settings.metric or self.data.metric,
            )
            logger.info(f"its validation mAP is {row['map']:.4f}, with {format_option('metric', metric)}")

    def _detect(self, model: Model) -> DetectionTable:
        # In float32, as `evaluate` runs by default, so that both give the same score.
        backend = create_backend(replace(self.backend.settings, precision="fp32"), self.backend.process_group)
        detector = Detector(compile_model(model, backend), thresh=0)
        return DetectionTable.from_detections(detector.stream(sample.image for sample in self.data.val))


def record_threshold(model: Model, state: TrainerState) -> Model:
    """Returns `model` with the score threshold that the latest validation chose, if any."""
    threshold = state.history[-1].get("threshold") if state.history else None
    return Model(replace(model.spec, score_threshold=threshold), model.weights) if threshold else model
