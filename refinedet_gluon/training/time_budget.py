"""Estimates from the clock how long a run takes, or how many iterations fit into its minutes."""

from bisect import bisect_right
from collections import deque
from statistics import fmean

_MEASURED_STEP_COUNT = 200
_EXIT_SECONDS = 4  # for the last checkpoint and the plots, and the process's own start and exit
_VALIDATION_OVERHEAD_SECONDS = 3  # compiling the model, scoring, and saving the run
_FINAL_VALIDATION_FACTOR = 1.3  # a margin, since the last validation cannot be shortened


class TimeBudget:
    def __init__(self, validation_cost: float, validation_interval: float) -> None:
        """Both are in iterations. `validation_cost` is an estimate, used until a validation is timed."""
        self._validation_cost, self._validation_interval = validation_cost, validation_interval
        self._step_seconds = deque[float](maxlen=_MEASURED_STEP_COUNT)
        self.validation_seconds: float | None = None

    def add_step(self, seconds: float) -> None:
        self._step_seconds.append(seconds)

    def estimate_seconds(self, iteration_count: int) -> float:
        """Returns the time for that many more iterations, with their validations."""
        step_seconds = fmean(self._step_seconds)
        validation_seconds = (
            self.validation_seconds or self._validation_cost * step_seconds + _VALIDATION_OVERHEAD_SECONDS
        )
        # A timed run skips a validation that is less than half an interval before its end.
        validation_count = _FINAL_VALIDATION_FACTOR + max(
            0, iteration_count / self._validation_interval - 0.5
        )
        return iteration_count * step_seconds + validation_count * validation_seconds + _EXIT_SECONDS

    def count_iterations(self, seconds: float) -> int:
        """The inverse of `estimate_seconds`: returns how many more iterations fit into `seconds`."""
        counts = range(1, int(seconds / min(self._step_seconds)) + 1)
        return bisect_right(counts, seconds, key=self.estimate_seconds)
