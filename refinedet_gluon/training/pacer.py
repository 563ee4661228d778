"""Follows the clock: reports a run's expected time, or fits its schedule into `minutes`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.log import logger
from refinedet_gluon.training.plan import compute_validation_cost
from refinedet_gluon.training.schedule import Schedule
from refinedet_gluon.training.time_budget import TimeBudget

_UNTIMED_STEP_COUNT = 2  # these compile the graph and start the loader
_REPORT_STEP_COUNT = 12


class Pacer:
    """Every rank has one, and all follow rank 0's clock."""

    def __init__(
        self, settings: TrainSettings, data: TrainingData, start: Checkpoint, process_group: ProcessGroup
    ) -> None:
        self._state, self._process_group = start.state, process_group
        batch_size = settings.schedule.batch_size
        self._budget = TimeBudget(
            compute_validation_cost(settings, start.spec, data.val) / batch_size,
            settings.validation.val_every * len(data.train) / batch_size,
        )
        self._step_count, self._next_update = 0, start.state.iteration + _UNTIMED_STEP_COUNT + 1
        timed_iterations = start.state.timed_iterations
        if start.state.iteration and start.state.timed_minutes != settings.schedule.minutes:
            timed_iterations = max(timed_iterations or 0, self._next_update)  # enough to time a step
        self.schedule = Schedule.from_settings(settings.schedule, len(data.train), timed_iterations)

    @contextmanager
    def time_step(self) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self._step_count += 1
        if self._step_count > _UNTIMED_STEP_COUNT:
            self._budget.add_step(time.monotonic() - start_time)

    @contextmanager
    def time_validation(self) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self._budget.validation_seconds = time.monotonic() - start_time

    def update_schedule(self, elapsed_seconds: float) -> None:
        """Call it after each step. A timed run's length is estimated again, more often towards its end."""
        state, settings = self._state, self.schedule.settings
        if settings.minutes and state.iteration >= self._next_update:
            remaining_count, _ = self._process_group.broadcast_state(
                self._budget.count_iterations(60 * settings.minutes - elapsed_seconds)
            )
            state.timed_iterations, state.timed_minutes = state.iteration + remaining_count, settings.minutes
            self._next_update = state.iteration + min(self._step_count, remaining_count // 10)
            self.schedule = Schedule.from_settings(
                settings, self.schedule.image_count, state.timed_iterations
            )
        if self._step_count == _REPORT_STEP_COUNT and self._process_group.rank == 0:
            iterations = self.schedule.iterations
            seconds = elapsed_seconds + self._budget.estimate_seconds(iterations - state.iteration)
            logger.info(
                f"expected time {timedelta(seconds=round(seconds))}, for {iterations} iterations "
                f"({self.schedule.count_epochs(iterations):.1f} epochs)"
            )
