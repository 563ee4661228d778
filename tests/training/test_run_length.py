"""Timed runs, early stopping, and the choice of the best model. The clock is simulated."""

from pathlib import Path

import pytest
from support import train_small

from refinedet_gluon import train
from refinedet_gluon.training import job, pacer, trainer
from refinedet_gluon.training.run_directory import RunDirectory
from refinedet_gluon.training.state import TrainerState, has_stopped_improving


class SimulatedClock:
    """Stands in for the `time` module, and advances only when it is called back."""

    def __init__(self, get_step_seconds, validation_seconds):
        self.seconds, self._get_step_seconds, self._validation_seconds = (
            0,
            get_step_seconds,
            validation_seconds,
        )

    def monotonic(self):
        return self.seconds

    def __call__(self, event):
        is_step = event.kind == "step"
        self.seconds += self._get_step_seconds(event.iteration) if is_step else self._validation_seconds


@pytest.fixture
def install_clock(monkeypatch):
    def install(*arguments):
        clock = SimulatedClock(*arguments)
        for module in (job, pacer, trainer):
            monkeypatch.setattr(module, "time", clock)
        return clock

    return install


@pytest.mark.parametrize("later_step_seconds", [3, 5, 2], ids=["steady", "slows down", "speeds up"])
def test_timed_run_completes_its_schedule_within_its_minutes(shapes, install_clock, later_step_seconds):
    clock = install_clock(lambda iteration: 3 if iteration < 15 else later_step_seconds, 5)
    result = train_small(shapes, minutes=3, val_every=5, callbacks=[clock])
    assert 160 < clock.seconds <= 180
    assert result.history[-1]["lr"] < 0.02 * result.settings["lr"]
    assert RunDirectory(result.output_directory).is_finished()
    for options in ({}, {"minutes": 3}):  # a job scheduler repeats the command
        assert train(resume=True, out=result.output_directory, **options).history == result.history


def test_resumed_timed_run_uses_only_the_remaining_time(shapes, install_clock):
    clock = install_clock(lambda _: 4, 5)
    result = train_small(
        shapes, minutes=3, val_every=5, callbacks=[clock, lambda event: event.iteration == 17]
    )
    assert not RunDirectory(result.output_directory).is_finished()
    clock.seconds += 1000  # the pause does not count
    assert train(resume=True, callbacks=[clock]).history[-1]["lr"] < 0.02 * result.settings["lr"]
    assert 160 < clock.seconds - 1000 <= 185
    train(resume=True, minutes=4, callbacks=[clock])
    assert 220 < clock.seconds - 1000 <= 245


def test_run_with_too_little_time_still_saves_a_model(shapes):
    result = train_small(shapes, minutes=0.01)
    assert result.best_model_path.exists() and len(result.history) == 1


def test_processes_of_a_timed_run_end_at_the_same_iteration(shapes):
    pytest.importorskip("torch")
    result = train_small(shapes, minutes=0.15, engine="torch", gpus="cpu0,cpu1")
    assert RunDirectory(result.output_directory).is_finished()


def test_run_that_does_not_improve_stops_early_and_stays_finished(shapes):
    options = {"lr": 0, "freeze_batch_norm": True, "average": 0}
    result = train_small(shapes, epochs=9, early_stopping=2, **options)
    assert [row["epoch"] for row in result.history] == [1, 2, 3]
    assert "stopping early" in Path(result.output_directory, "train.log").read_text()
    assert RunDirectory(result.output_directory).is_finished()
    assert train(resume=True).history == result.history
    assert train(resume=True, early_stopping=3).history[-1]["epoch"] == 4


@pytest.mark.parametrize(
    ("scores", "count", "expected"),
    [([], 1, False), ([3, 2], 2, False), ([3, 2, 3], 2, True), ([3, 2, 4], 2, False), ([3, 2, 1], 0, False)],
)
def test_has_stopped_improving(scores, count, expected):
    assert has_stopped_improving(scores, count) == expected


@pytest.mark.parametrize(
    ("scores", "tolerance", "expected"),
    [
        ([0.3, 0.52, 0.5], 0, 1),
        ([0.3, 0.52, 0.5], 0.03, 2),
        ([0.52, 0.5, 0.48, 0.46], 0.03, 1),
        ([0, 0], 0, 1),
    ],
)
def test_best_model_is_the_latest_within_the_tolerance_of_the_highest_score(scores, tolerance, expected):
    state = TrainerState(history=[{"map": score, "index": index} for index, score in enumerate(scores)])
    assert state.get_best_row(tolerance)["index"] == expected
