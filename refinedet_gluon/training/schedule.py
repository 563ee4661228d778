"""The length of a run, its learning rate, and when it validates."""

from __future__ import annotations

import math
from dataclasses import dataclass

from refinedet_gluon.config.train_settings import ScheduleSettings
from refinedet_gluon.runtime.errors import InputError, format_option

_DEFAULT_EPOCHS, _DEFAULT_MIN_ITERATIONS = 30, 750
_COSINE_FINAL_FACTOR = 0.01


@dataclass(frozen=True)
class Schedule:
    settings: ScheduleSettings
    image_count: int  # in the training split
    batch_size: int
    iterations: int
    peak_lr: float
    warmup: int
    milestones: tuple[int, ...]  # the iterations at which the learning rate drops; none means cosine decay

    @classmethod
    def from_settings(
        cls, settings: ScheduleSettings, image_count: int, timed_iterations: int | None = None
    ) -> Schedule:
        """`timed_iterations` is the current estimate of the length of a run that `minutes` limits."""
        assert settings.lr is not None
        epochs, min_iterations = _get_length(settings)
        iterations = max(math.ceil(epochs * image_count / settings.batch_size), min_iterations)
        if settings.minutes:
            iterations = timed_iterations or 5 * max(settings.warmup, 10)  # until a step has been timed
        epoch_length = image_count / settings.batch_size
        milestones = [round(fraction * iterations) for fraction in settings.lr_drops]
        milestones += [math.ceil(epoch * epoch_length) for epoch in settings.lr_steps]
        if settings.lr_steps and not settings.minutes and min(milestones) > iterations:
            raise InputError(
                f"{format_option('lr_steps')} counts epochs, and this run has only "
                f"{iterations / epoch_length:.0f}; lower them"
            )
        warmup = min(settings.warmup, iterations // 5)
        return cls(
            settings,
            image_count,
            settings.batch_size,
            iterations,
            settings.lr,
            warmup,
            tuple(sorted(milestones)),
        )

    def compute_lr(self, iteration: int) -> float:
        """Returns the learning rate of the update that follows `iteration` earlier ones."""
        if self.milestones:
            decay = self.settings.lr_factor ** sum(iteration >= milestone for milestone in self.milestones)
        else:
            cosine = 1 + math.cos(math.pi * iteration / self.iterations)
            decay = _COSINE_FINAL_FACTOR + (1 - _COSINE_FINAL_FACTOR) * cosine / 2
        return self.peak_lr * decay * min(1, (iteration + 1) / max(self.warmup, 1))

    def count_epochs(self, iteration: int) -> float:
        return iteration * self.batch_size / self.image_count

    def is_validation_due(self, iteration: int, val_every: int) -> bool:
        before, after = (self.count_epochs(i) // val_every for i in (iteration - 1, iteration))
        is_near_end = self.settings.minutes and self.count_epochs(self.iterations - iteration) < val_every / 2
        return (after > before and not is_near_end) or iteration == self.iterations

    def __str__(self) -> str:
        drops = (
            f"{self.peak_lr * self.settings.lr_factor**n:.3g} from {i}"
            for n, i in enumerate(self.milestones, 1)
        )
        minutes = self.settings.minutes
        end = f"within {minutes:g} min" if minutes else f"at iteration {self.iterations}"
        warmup = f"at most {self.settings.warmup}" if minutes else self.warmup  # it depends on the length
        return (
            f"learning rate {self.peak_lr:g} after {warmup} warm-up iterations, "
            f"{', '.join(drops) or 'then cosine decay'}; ends {end}"
        )


def is_schedule_complete(settings: ScheduleSettings, epoch: float, iteration: int) -> bool:
    """Whether a run has reached its end. This needs no data set."""
    epochs, min_iterations = _get_length(settings)
    return not settings.minutes and epoch >= epochs and iteration >= min_iterations


def _get_length(settings: ScheduleSettings) -> tuple[int, int]:
    """Returns the epochs and the iterations that a run must both reach."""
    if settings.epochs or settings.iterations:
        return settings.epochs or 0, settings.iterations or 0
    return _DEFAULT_EPOCHS, _DEFAULT_MIN_ITERATIONS
