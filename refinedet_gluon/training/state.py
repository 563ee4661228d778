"""The counters of a run that checkpoints store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class LossMeter:
    """The `StepOutputs` of any number of steps, summed."""

    loss_sums: Any = 0.0  # (T,) float64, once a step has been added
    positive_counts: Any = 0.0  # (T,)
    filtered_fraction_sum: float = 0.0
    image_count: int = 0

    def __add__(self, other: LossMeter) -> LossMeter:
        return LossMeter(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def compute_means(self, terms: Sequence[str]) -> dict[str, float]:
        """Returns each loss per positive, and each stage's positives and the filtered fraction per image."""
        means = dict(zip(terms, (self.loss_sums / np.maximum(self.positive_counts, 1)).tolist(), strict=True))
        for term, count in zip(terms, self.positive_counts.tolist(), strict=True):
            if term.endswith("_box"):
                means[term.replace("_box", "_positives")] = count / self.image_count
        return (
            {**means, "filtered": self.filtered_fraction_sum / self.image_count}
            if "arm_box" in terms
            else means
        )


@dataclass
class TrainerState:
    iteration: int = 0  # the number of updates so far
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)  # the rows of metrics.csv
    losses: LossMeter = field(default_factory=LossMeter)  # since the last row
    # For a run that `minutes` limits: the current estimate of its length, and the minutes that it is for.
    timed_iterations: int | None = None
    timed_minutes: float | None = None

    def get_best_row(self, tolerance: float) -> dict[str, float]:
        """Returns the latest row whose mAP is within `tolerance` of the highest.

        On a small validation split the highest score is often luck, and a longer-trained model is better.
        """
        min_score = max(row["map"] for row in self.history) - tolerance
        return next(row for row in reversed(self.history) if row["map"] >= min_score)


def has_stopped_improving(scores: Sequence[float], validation_count: int) -> bool:
    """Whether none of the last `validation_count` scores exceeds all earlier ones. 0 means never."""
    return 0 < validation_count < len(scores) - int(np.argmax(scores or [0]))
