"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from refinedet_gluon.backends.backend import Backend, StepOutputs
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.data.batches import Batch
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.graph.model import Model
from refinedet_gluon.runtime.errors import InputError, RunError, format_option
from refinedet_gluon.training.batch_stream import stream_batches
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.events import CallbackList, TrainingEvent
from refinedet_gluon.training.pacer import Pacer
from refinedet_gluon.training.progress_log import ProgressLog
from refinedet_gluon.training.run_directory import RunDirectory
from refinedet_gluon.training.schedule import Schedule
from refinedet_gluon.training.state import LossMeter, has_stopped_improving
from refinedet_gluon.training.step import TrainingStep
from refinedet_gluon.training.tensorboard import TensorBoardLog
from refinedet_gluon.training.validator import Validator, record_threshold
from refinedet_gluon.weights.model_file import write_model

_CHECKPOINT_INTERVAL_SECONDS = 600


class Trainer:
    """Trains from the checkpoint `start`. Only rank 0 has a `directory`, and so validates and saves."""

    def __init__(
        self,
        settings: TrainSettings,
        data: TrainingData,
        start: Checkpoint,
        backend: Backend,
        directory: RunDirectory | None,
        callbacks: CallbackList,
        start_time: float,
    ) -> None:
        """`start_time` is the `time.monotonic()` from which this process's time counts."""
        self.state, self._validation_settings = start.state, settings.validation
        self._pacer = Pacer(settings, data, start, backend.process_group)
        self._step = TrainingStep(start.get_model(), settings, backend, start.arrays)
        self._batches = stream_batches(
            data.train, start.spec, settings, backend, self.state.iteration, lambda: self.schedule.iterations
        )
        self._tensorboard = TensorBoardLog(Path(str(settings.out)), self.state.iteration)
        self._log = ProgressLog(self._step.loss_terms, self.state.iteration, self._write_training_scalars)
        self.validator = Validator(data, settings.validation, backend, directory) if directory else None
        self._directory, self._callbacks = directory, callbacks
        self._data_fingerprint = start.data_fingerprint
        self._is_distributed = backend.process_group.world_size > 1
        self._queued_steps: list[Callable[[], StepOutputs]] = []  # whose outputs have not been read
        self._stop_iteration = math.inf  # set when a process requests a stop
        self._saved_iteration, self._save_time = -1, start_time

    @property
    def schedule(self) -> Schedule:
        return self._pacer.schedule

    def run(self, is_interrupted: Callable[[], bool]) -> bool:
        """Returns True when the schedule, early stopping or a callback ends the run; False if interrupted."""
        with closing(self._tensorboard):
            self._run_steps(is_interrupted)
            if is_ended_early := self._is_ended_early():
                self._validate()
            self._save_checkpoint()
        return is_ended_early or self.state.iteration >= self.schedule.iterations

    def _run_steps(self, is_interrupted: Callable[[], bool]) -> None:
        with closing(self._batches) as batches:
            while self.state.iteration < min(self.schedule.iterations, self._stop_iteration):
                stop_requested = is_interrupted() or self._is_ended_early()
                if stop_requested and not self._is_distributed:
                    break
                with self._pacer.time_step():
                    self._run_step(self._load_batch(batches), stop_requested)
                self._pacer.update_schedule(self._get_elapsed_seconds())
                if self.schedule.is_validation_due(self.state.iteration, self._validation_settings.val_every):
                    with self._pacer.time_validation():
                        self._validate()
                elif time.monotonic() - self._save_time > _CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()

    def _write_training_scalars(self, iteration: int, losses: dict[str, float]) -> None:
        self._tensorboard.write_scalars(
            "train", iteration, {**losses, "lr": self.schedule.compute_lr(iteration - 1)}
        )

    def _is_ended_early(self) -> bool:
        scores = [row["map"] for row in self.state.history]
        return self._callbacks.stop_requested or has_stopped_improving(
            scores, self._validation_settings.early_stopping
        )

    def _get_elapsed_seconds(self) -> float:
        """Includes the time before the run was resumed."""
        return self.state.seconds + time.monotonic() - self._save_time

    def _load_batch(self, batches: Iterator[Batch]) -> Batch:
        try:
            return next(batches)
        except (InputError, RunError) as error:
            self._save_checkpoint()
            raise type(error)(f"{error}; then continue with {format_option('resume', True)}") from None

    def _run_step(self, batch: Batch, stop_requested: bool) -> None:
        iteration = self.state.iteration
        self._queued_steps.append(
            self._step(batch, self.schedule.compute_lr(iteration), iteration, stop_requested)
        )
        self.state.iteration += 1
        # Reading the outputs one step late keeps the devices busy, but a callback must see this step's.
        self._read_step_outputs(keep_queued=0 if self._callbacks.callbacks else 1)

    def _read_step_outputs(self, keep_queued: int = 0) -> None:
        terms = self._step.loss_terms
        while len(self._queued_steps) > keep_queued:
            outputs, iteration = self._queued_steps.pop(0)(), self.state.iteration - len(self._queued_steps)
            if diverged_terms := np.compress(~np.isfinite(outputs.loss_sums), terms).tolist():
                raise self._make_divergence_error(
                    f"the {' and '.join(diverged_terms)} loss at iteration {iteration}"
                )
            # Every rank reads this before it starts the step after next.
            if outputs.stop_request_count.any():
                self._stop_iteration = min(self._stop_iteration, iteration + 1)
            losses = LossMeter(
                outputs.loss_sums,
                outputs.positive_counts,
                outputs.filtered_fraction_sum.item(),
                self.schedule.batch_size,
            )
            self.state.losses += losses
            if self._directory:
                self._log.add_step(losses, iteration, self.schedule.iterations)
                metrics = {"lr": self.schedule.compute_lr(iteration - 1), **losses.compute_means(terms)}
                self._callbacks.notify(
                    TrainingEvent("step", iteration, self.schedule.count_epochs(iteration), metrics)
                )

    def _validate(self) -> None:
        """Adds a row to the history, unless this iteration has one, and saves the run."""
        state, terms = self.state, self._step.loss_terms
        if not self.validator or (state.history and state.history[-1]["iteration"] == state.iteration):
            return
        model, epoch = self._get_model(), self.schedule.count_epochs(state.iteration)
        self._log.write_line(state.iteration, self.schedule.iterations)
        row = {
            "epoch": round(epoch, 2),
            "iteration": state.iteration,
            "lr": self.schedule.compute_lr(state.iteration - 1),
            **state.losses.compute_means(terms),
            "seconds": round(self._get_elapsed_seconds(), 1),
        }
        self.validator.validate_model(model, state, row, terms)
        scores: dict[str, float] = {name: row[name] for name in ("map", "ap50", "threshold") if name in row}
        self._tensorboard.write_scalars("val", state.iteration, scores)
        state.losses = LossMeter()
        self._saved_iteration = -1
        self._save_checkpoint()
        self._callbacks.notify(TrainingEvent("validation", state.iteration, epoch, dict(row)))
        self._log.interval_start_time = time.monotonic()  # the next line's throughput excludes validation

    def _save_checkpoint(self) -> None:
        """The checkpoint is written last: if an earlier write is interrupted, resuming repeats it."""
        if self._directory and self._saved_iteration != self.state.iteration:
            model, now = self._get_model(), time.monotonic()
            self.state.seconds += now - self._save_time
            self._saved_iteration, self._save_time = self.state.iteration, now
            checkpoint = Checkpoint(model.spec, self._data_fingerprint, self.state, self._step.get_arrays())
            with self._directory.guard_writes():
                write_model(self._directory.last_model_path, record_threshold(model, self.state))
                checkpoint.write(self._directory.checkpoint_path)

    def _get_model(self) -> Model:
        """Waits for the devices. Every model that is saved comes from here, and so is finite."""
        self._read_step_outputs()
        model = self._step.get_model()
        for name, weight in model.weights.items():
            if not np.isfinite(weight).all():
                raise self._make_divergence_error(f"the weight {name} after iteration {self.state.iteration}")
        return model

    def _make_divergence_error(self, subject: str) -> RunError:
        fix = "start again"
        if self._directory and self._directory.checkpoint_path.exists():
            fix = f"{self._directory.checkpoint_path} is still valid: use {format_option('resume', True)}"
        return RunError(f"{subject} is not finite; {fix} with a lower {format_option('lr')}")
