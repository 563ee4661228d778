"""One process's part of a run, from the caller's options to the result."""

import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.option_parsers import parse_optional_size
from refinedet_gluon.config.overrides import format_settings, resolve_settings, translate_port_options
from refinedet_gluon.config.settings_access import flatten_settings, replace_options
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.config.train_spec import build_spec
from refinedet_gluon.data.problems import summarize_warnings
from refinedet_gluon.data.splits import TrainingData
from refinedet_gluon.data.training_data import read_training_data
from refinedet_gluon.runtime.errors import (
    InputError,
    RunError,
    escape_text,
    format_option,
    format_value,
    uses_flags,
)
from refinedet_gluon.runtime.files import write_text
from refinedet_gluon.runtime.signals import defer_signals
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.distillation import read_teacher
from refinedet_gluon.training.events import CallbackList, TrainingResult
from refinedet_gluon.training.hardware_plan import check_batch_size, describe_hardware
from refinedet_gluon.training.log import logger
from refinedet_gluon.training.model_setup import (
    build_initial_model,
    complete_model_settings,
    describe_classes,
    resolve_detection_limits,
)
from refinedet_gluon.training.plan import describe_plan, plan_settings
from refinedet_gluon.training.run_directory import RunDirectory
from refinedet_gluon.training.schedule import Schedule
from refinedet_gluon.training.trainer import Trainer
from refinedet_gluon.weights.imagenet import is_download

# The options that may differ between the machines of one job.
_LOCAL_OPTIONS = ("data", "val_data", "class_names", "teacher", "gpus", "workers")


class TrainingJob:
    """Rank 0's part. Nothing is written until every input has been validated."""

    def __init__(self, overrides: Mapping[str, Any], *, resume: bool) -> None:
        self._start_time = time.monotonic()
        overrides = translate_port_options(overrides)
        existing = RunDirectory.find_resumable(overrides) if resume else None
        if resume and not existing and not overrides.get("data"):
            raise InputError(
                f"{overrides.get('out') or 'runs'}: no run to resume there; "
                f"name its directory with {format_option('out')}"
            )
        overrides = existing.merge_saved_settings(overrides) if existing else overrides
        self._given_names = {name for name, value in overrides.items() if value not in (None, ())}
        settings = resolve_settings(
            overrides, is_resumed=bool(existing and existing.checkpoint_path.exists())
        )
        self._resume, self._directory = resume, existing or RunDirectory.choose_new(settings)
        # Once there is a checkpoint, the model that the run started from need not exist.
        self._has_checkpoint = self._directory.checkpoint_path.exists()
        settings = settings if self._has_checkpoint else complete_model_settings(settings)
        self.settings = replace_options(settings, out=str(self._directory.path))

    def log_plan(self) -> TrainingResult:
        """Logs the settings and the schedule. It downloads and writes nothing, and needs no GPU."""
        schedule, lines = self.settings.schedule, list[object]()
        needs_download = not self._has_checkpoint and is_download(self.settings.model.pretrained)
        if self.settings.dataset.data:
            data = self._load_data()
            spec = (
                build_spec(self.settings, data.classes) if needs_download else self._load_start(data)[0].spec
            )
            if teacher_path := self.settings.objective.teacher:
                read_teacher(teacher_path, spec)
            lines = [
                data.description,
                *summarize_warnings(data.problems),
                *self._describe_classes(spec.classes),
                *describe_plan(self.settings, data),
                Schedule.from_settings(self.settings.schedule, len(data.train)),
            ]
        elif schedule.iterations and not schedule.lr_steps:
            lines = [Schedule.from_settings(schedule, 1)]
        lines += describe_hardware(self.settings)
        logger.info(format_settings(self.settings) + "\n".join(f"# {escape_text(line)}" for line in lines))
        return self._make_result([])

    def run_main_process(self, backend: Backend, callbacks: CallbackList) -> TrainingResult:
        """Trains to the end. Raises `RunError` if the run is interrupted."""
        data = self._load_data()
        settings, directory, world_size = self.settings, self._directory, backend.process_group.world_size
        check_batch_size(settings, len(backend.listed_devices), world_size)
        start, data = self._load_start(data)
        backend.process_group.broadcast_state(
            {**start.encode_header(), "settings": flatten_settings(settings)}, start.arrays
        )
        trainer = Trainer(settings, data, start, backend, directory, callbacks, self._start_time)
        spec = start.spec
        del start  # the devices have their own copies
        with directory.lock(), defer_signals() as is_interrupted:
            if not self._resume:
                directory.check_unused()  # again, now that no other run can start here
            directory.write_settings(settings)
            self._log_start(spec, data, backend, trainer)
            if data.problems:
                write_text(
                    directory.path / "problems.txt", "\n".join(summarize_warnings(data.problems, None)) + "\n"
                )
            _run_trainer(trainer, backend.process_group, is_interrupted, settings)
            if settings.schedule.minutes and trainer.state.iteration >= trainer.schedule.iterations:
                # The length is now known, and it marks the run as finished.
                directory.write_settings(
                    replace_options(settings, minutes=None, iterations=trainer.state.iteration)
                )
            assert trainer.validator
            trainer.validator.plot_best_model(trainer.state)
        return self._make_result(trainer.state.history)

    def _log_start(self, spec: ModelSpec, data: TrainingData, backend: Backend, trainer: Trainer) -> None:
        model, objective, path = self.settings.model, self.settings.objective, self._directory.path
        world_size, devices = backend.process_group.world_size, ", ".join(map(str, backend.listed_devices))
        if self._has_checkpoint:
            logger.info(f"resuming {path} after iteration {trainer.state.iteration}")
        else:
            reason = " (it has no checkpoint to resume from)" if self._resume else ""
            logger.info(f"starting {path}{reason}; initial weights: {model.finetune or model.pretrained}")
        for line in (
            data.description,
            *summarize_warnings(data.problems),
            f"{spec.name}, {len(spec.classes)} classes, {backend.precision} on {devices}"
            + (f" in {world_size} processes" if world_size > 1 else ""),
            f"{objective.loss} loss" + (f", distilling {objective.teacher}" if objective.teacher else ""),
            *self._describe_classes(spec.classes),
            *describe_plan(self.settings, data),
            trainer.schedule,
        ):
            logger.info(line)

    def _describe_classes(self, classes: tuple[str, ...]) -> list[str]:
        return [] if self._has_checkpoint else describe_classes(self.settings, classes)

    def _load_data(self) -> TrainingData:
        """Also resolves the settings that depend on the data."""
        data = _load_data(self.settings)
        if self.settings.recipe == "finetune" and not self._has_checkpoint:
            self.settings = plan_settings(self.settings, data, self._given_names)
        if parse_optional_size(self.settings.model.tile) and not self.settings.augmentation.window_hw:
            raise InputError(
                f"{format_option('tile')} needs training windows; add {format_option('window', 256)}"
            )
        self.settings = resolve_detection_limits(self.settings, data.train)
        return data

    def _load_start(self, data: TrainingData) -> tuple[Checkpoint, TrainingData]:
        if not self._has_checkpoint:
            model = build_initial_model(self.settings, data)
            return Checkpoint.from_model(model, data.compute_fingerprint()), data
        start = Checkpoint.read(self._directory.checkpoint_path)
        # A run keeps any class without boxes that it started with.
        data = data.extend_classes(start.spec.classes)
        fingerprint = data.compute_fingerprint()
        # Scores on other validation images could not be compared with the best model's.
        for purpose, expected, actual in zip(
            ("training", "validation"), start.data_fingerprint, fingerprint, strict=True
        ):
            if expected not in (None, actual):
                path = self.settings.dataset.val_data if purpose == "validation" else None
                raise InputError(
                    f"{format_value(path or self.settings.dataset.data)}: "
                    f"the {purpose} labels have changed since "
                    f"{self._directory.path} started; restore them, or start a new run with "
                    f"{format_option('finetune', self._directory.last_model_path)}"
                )
        return replace(start, data_fingerprint=fingerprint), data

    def _make_result(self, history: list[dict[str, float]]) -> TrainingResult:
        run = self._directory
        return TrainingResult(
            run.path, run.best_model_path, run.last_model_path, history, flatten_settings(self.settings)
        )


def run_worker_process(overrides: Mapping[str, Any], process_group: ProcessGroup) -> TrainingResult:
    """The part of every other rank, which receives the settings and the state from rank 0."""
    header, arrays = process_group.broadcast_state()
    start = Checkpoint.from_header("rank 0", header, arrays)
    options = header["settings"] | {name: overrides[name] for name in _LOCAL_OPTIONS if name in overrides}
    data = _load_data(settings := replace_options(TrainSettings(), **options)).extend_classes(
        start.spec.classes
    )
    if data.compute_fingerprint() != start.data_fingerprint:
        raise InputError(
            f"{format_value(settings.dataset.data)}: its labels differ from rank 0's; copy the data again"
        )
    backend = create_backend(settings.hardware, process_group)
    trainer = Trainer(settings, data, start, backend, None, CallbackList(()), time.monotonic())
    with defer_signals() as is_interrupted:
        _run_trainer(trainer, process_group, is_interrupted, settings)
    run = RunDirectory(Path(options["out"]))
    return TrainingResult(run.path, run.best_model_path, run.last_model_path, [], options)


def _run_trainer(
    trainer: Trainer, process_group: ProcessGroup, is_interrupted: Callable[[], bool], settings: TrainSettings
) -> None:
    # Only rank 0 knows whether a callback or a signal requested a stop.
    is_complete, _ = process_group.broadcast_state(trainer.run(is_interrupted))
    process_group.destroy()
    if not is_complete:
        out = str(settings.out)
        raise RunError(
            f"stopped and saved after iteration {trainer.state.iteration}; "
            f"continue with {format_option('resume', True)} "
            f"{format_option('out', shlex.quote(out) if uses_flags.get() else out)}"
        )


def _load_data(settings: TrainSettings) -> TrainingData:
    return read_training_data(settings.dataset, use_trainval=settings.recipe.startswith("voc"))
