"""A run's output directory, and the rules that keep one run from overwriting another."""

from __future__ import annotations

import csv
import fcntl
import io
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from refinedet_gluon.config.keywords import list_data_paths, parse_data_paths
from refinedet_gluon.config.overrides import format_settings, merge_overrides, read_settings
from refinedet_gluon.config.settings_access import flatten_settings, replace_options
from refinedet_gluon.config.train_settings import TRAIN_OPTIONS, HardwareSettings, TrainSettings
from refinedet_gluon.data.formats.file_tree import RUN_MARKER
from refinedet_gluon.runtime.errors import InputError, RunError, format_option, format_value
from refinedet_gluon.runtime.files import TEMPORARY_PREFIX, read_lines, wrap_write_errors, write_text
from refinedet_gluon.training.log import logger
from refinedet_gluon.training.run_backup import RunBackup
from refinedet_gluon.training.schedule import is_schedule_complete
from refinedet_gluon.training.state import has_stopped_improving

RUNS_DIRECTORY = Path("runs")
# The options that take a path, each with the keywords that it takes in place of one.
_PATH_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("out", "data", "val_data", "class_names", "teacher"), ()),
    "finetune": ("shipped",),
    "pretrained": ("imagenet", "none"),
}
# These may change on resuming: they say where and how long the run continues, not what it trains.
_MUTABLE_OPTIONS = {
    *_PATH_OPTIONS,
    *vars(HardwareSettings()),
    *("accumulate", "val_every", "early_stopping", "epochs", "iterations", "minutes", "lr"),
    "anchor_range",  # saved as the resulting anchor_sizes
}


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path, self.log_path = path, path / RUN_MARKER
        self.settings_path, self.metrics_path = path / "settings.yaml", path / "metrics.csv"
        self.checkpoint_path = path / "checkpoint.params"
        self.last_model_path, self.best_model_path = path / "last.params", path / "best.params"
        self._lock_stack = ExitStack()

    @classmethod
    def choose_new(cls, settings: TrainSettings) -> RunDirectory:
        if settings.out is not None:
            (directory := cls(Path(settings.out))).check_unused()
            return directory
        name = Path(list_data_paths(settings.dataset.data or "run")[0]).resolve().stem
        paths = (RUNS_DIRECTORY / (name if index == 1 else f"{name}-{index}") for index in itertools.count(1))
        return cls(next(path for path in paths if not path.exists()))

    @classmethod
    def find_resumable(cls, overrides: Mapping[str, Any]) -> RunDirectory | None:
        """Returns the run in `out`, or else the unfinished one under runs/ on `data`, or None."""
        if overrides.get("out"):
            directory = cls(Path(overrides["out"]))
            # A settings.yaml with neither of these beside it is the user's own file.
            has_started = directory.checkpoint_path.exists() or directory.log_path.exists()
            return directory if has_started and directory.settings_path.exists() else None
        logs = sorted(RUNS_DIRECTORY.glob(f"*/{RUN_MARKER}"), key=os.path.getmtime, reverse=True)
        data = overrides.get("data") and _make_absolute(overrides["data"])
        matches = [
            run
            for run in (cls(log.parent) for log in logs)
            if run.settings_path.exists() and data in (None, read_settings(run.settings_path)["data"])
        ]
        unfinished = [run for run in matches if not run.is_finished()]
        if len(unfinished) > 1:
            raise InputError(
                f"{format_option('resume', True)} could mean any of "
                f"{', '.join(str(run.path) for run in unfinished)}; choose one with {format_option('out')}"
            )
        return next(iter(unfinished + matches), None)

    def is_finished(self) -> bool:
        """Whether the last validation was at the end of the saved schedule, or stopped the run early."""
        rows, settings = (
            self._read_metrics(),
            replace_options(TrainSettings(), **read_settings(self.settings_path)),
        )
        try:
            return is_schedule_complete(
                settings.schedule, float(rows[-1]["epoch"]), int(float(rows[-1]["iteration"]))
            ) or has_stopped_improving(
                [float(row["map"]) for row in rows], settings.validation.early_stopping
            )
        except (LookupError, TypeError, ValueError):  # no row yet, or one that another program has rewritten
            return False

    def check_unused(self) -> None:
        if any(
            map(
                Path.exists,
                (self.checkpoint_path, self.last_model_path, self.best_model_path, self.metrics_path),
            )
        ):
            raise InputError(
                f"{self.path}: already contains a run; add {format_option('resume', True)} to continue it, "
                f"or choose another {format_option('out')}"
            )
        if self.settings_path.exists() and not self.log_path.exists():
            raise InputError(
                f"{self.settings_path}: the run would replace this file; "
                f"choose another {format_option('out')}"
            )

    def merge_saved_settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the saved options with `overrides`. Raises `InputError` for a change that a run forbids."""
        fix = f"start a new run with {format_option('finetune', self.last_model_path)}"
        # Without a checkpoint a run restarts, which is correct only if it was killed while writing its first.
        if not self.checkpoint_path.exists() and (len(self._read_metrics()) > 1 or self.is_finished()):
            raise InputError(f"{self.checkpoint_path}: missing; {fix}")
        saved = read_settings(self.settings_path)
        for name, value in overrides.items():
            saved_value = saved.get(name, TRAIN_OPTIONS[name].default)  # an older run lacks newer options
            # A teacher may be replaced but not added, since it brings its own loss terms and weights.
            is_mutable = name in _MUTABLE_OPTIONS and (name != "teacher" or saved_value)
            if not is_mutable and value not in (None, saved_value) and self.checkpoint_path.exists():
                raise InputError(
                    f"{format_option(name)} is {format_value(saved_value)} in {self.path} and cannot change; "
                    f"omit it, or {fix}"
                )
        return merge_overrides(saved, overrides, {"out": str(self.path)})

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other processes, and copies the log into the directory."""
        with self._lock_stack:
            self._open_log()
            try:
                yield
            except (InputError, RunError) as error:
                self._log_handler.handle(logging.makeLogRecord({"msg": f"error: {error}"}))
                raise

    @contextmanager
    def guard_writes(self) -> Iterator[None]:
        """Wraps a locked run's writes. If the directory was moved or deleted, it is first restored whole."""
        assert self._log_handler.stream
        if not self.log_path.exists():
            self._backup.restore_files()
            self._lock_stack.close()
            self._open_log()
            logger.info(f"{self.path} was moved or deleted; the run continues in a new copy of it")
        elif not os.path.samestat(self.log_path.stat(), os.fstat(self._log_handler.stream.fileno())):
            raise RunError(
                f"{self.path}: it was moved or deleted, and now holds another run; "
                f"continue with {format_option('resume', True)} and its new path"
            )
        yield
        self._backup.reopen_files()

    def _open_log(self) -> None:
        with wrap_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            handler = _LogFileHandler(self.log_path, encoding="utf-8", errors="backslashreplace")
        self._lock_stack.callback(handler.close)
        try:
            fcntl.flock(handler.stream or -1, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # other errors mean a cluster file system without locks
            if isinstance(error, BlockingIOError):
                raise InputError(
                    f"{self.path}: another run is using it; "
                    f"stop that one or choose another {format_option('out')}"
                ) from None
        for temporary_path in self.path.glob(f"{TEMPORARY_PREFIX}*"):
            temporary_path.unlink()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._lock_stack.callback(logger.removeHandler, handler)
        logger.addHandler(handler)
        self._log_handler = handler
        self._backup = RunBackup(self.settings_path, self.best_model_path, self.metrics_path, self.log_path)
        self._lock_stack.callback(self._backup.close)
        self._backup.reopen_files()

    def write_settings(self, settings: TrainSettings) -> None:
        """Makes paths absolute, so that the run resumes from any working directory. `out` is not saved."""
        paths = {
            name: _make_absolute(value)
            for name, value in flatten_settings(settings).items()
            if name in _PATH_OPTIONS
            and value
            and value not in _PATH_OPTIONS[name]
            and all(map(os.path.exists, list_data_paths(value)))
        }
        with self.guard_writes():
            write_text(
                self.settings_path,
                format_settings(replace_options(settings, **paths | {"out": None, "kv_store": None})),
            )

    def write_metrics(self, history: Sequence[Mapping[str, float]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in history)
        write_text(self.metrics_path, text.getvalue())

    def _read_metrics(self) -> list[dict[str, str]]:
        return list(csv.DictReader(read_lines(self.metrics_path))) if self.metrics_path.exists() else []


def _make_absolute(paths: str | Sequence[str]) -> str | tuple[str, ...]:
    return parse_data_paths([os.path.abspath(path) for path in list_data_paths(paths)])


class _LogFileHandler(logging.FileHandler):
    """A full disk is reported once, by the next checkpoint, and not with a traceback for every line."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()
