"""What a training run reports: events for callbacks, and its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class TrainingEvent:
    kind: Literal["step", "validation"]
    iteration: int  # the number of updates so far
    epoch: float
    metrics: dict[str, float]  # `lr` and the losses, by the column names of metrics.csv; and the scores


@dataclass(frozen=True)
class TrainingResult:
    output_directory: Path
    best_model_path: Path
    last_model_path: Path
    history: list[dict[str, float]]  # the rows of metrics.csv
    settings: dict[str, Any]  # every option's resolved value


type Callback = Callable[[TrainingEvent], object]


@dataclass
class CallbackList:
    """A callback that raises ends the run as if it had returned True, so that the run is saved first."""

    callbacks: Sequence[Callback]
    error: Exception | None = None
    stop_requested: bool = False

    def notify(self, event: TrainingEvent) -> bool:
        """Calls every callback, and returns `stop_requested`."""
        try:
            for callback in () if self.error else self.callbacks:
                # Not any truthy value: a lambda that writes to a file returns a count.
                self.stop_requested |= (result := callback(event)) is True or result is np.True_
        except Exception as error:
            self.error, self.stop_requested = error, True
        return self.stop_requested
