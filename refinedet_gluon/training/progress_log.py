"""The progress lines of the training log."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from refinedet_gluon.training.log import logger
from refinedet_gluon.training.state import LossMeter

_INTERVAL_SECONDS = 10


class ProgressLog:
    def __init__(
        self,
        loss_terms: Sequence[str],
        first_iteration: int,
        report_metrics: Callable[[int, dict[str, float]], None],
    ) -> None:
        """`report_metrics` is called with the iteration and the values of each line."""
        self._report_metrics = report_metrics
        self._terms, self._first_iteration = loss_terms, first_iteration
        self._losses = LossMeter()  # since the last line
        self._start_time = self.interval_start_time = time.monotonic()

    def add_step(self, losses: LossMeter, iteration: int, last_iteration: int) -> None:
        self._losses += losses
        if time.monotonic() - self.interval_start_time > _INTERVAL_SECONDS:
            self.write_line(iteration, last_iteration)

    def write_line(self, iteration: int, last_iteration: int) -> None:
        """Logs the means of the steps since the last line, if there are any."""
        if not self._losses.image_count:
            return
        now, means = time.monotonic(), self._losses.compute_means(self._terms)
        stages = [term.removesuffix("_box") for term in self._terms if term.endswith("_box")]
        seconds_per_iteration = (now - self._start_time) / (iteration - self._first_iteration)
        parts = [
            *(
                " ".join(
                    [
                        s.upper(),
                        *(f"{t.partition('_')[2]} {means[t]:.3f}" for t in self._terms if t.startswith(s)),
                    ]
                )
                for s in stages
            ),
            "positives " + " ".join(f"{s.upper()} {means[f'{s}_positives']:.1f}" for s in stages),
            *([f"filtered {means['filtered']:.1%}"] if "filtered" in means else []),
            f"{self._losses.image_count / (now - self.interval_start_time):.1f} images/s",
            f"{timedelta(seconds=round(seconds_per_iteration * (last_iteration - iteration)))} left",
        ]
        logger.info(f"[{iteration}/{last_iteration}] " + "  ".join(parts))
        self._report_metrics(iteration, means)
        self._losses, self.interval_start_time = LossMeter(), now
