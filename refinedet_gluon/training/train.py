"""The `train` function."""

from collections.abc import Sequence
from typing import Any

from refinedet_gluon.backends.selection import create_backend, load_backend_class
from refinedet_gluon.config.keywords import DataPaths, parse_data_paths, parse_keywords
from refinedet_gluon.config.overrides import merge_overrides, read_settings
from refinedet_gluon.config.settings_access import replace_options
from refinedet_gluon.config.train_settings import TRAIN_OPTIONS, HardwareSettings
from refinedet_gluon.models.backbones.registry import load_plugin
from refinedet_gluon.runtime.cpu import retain_freed_memory
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.runtime.framework import disable_numpy_semantics
from refinedet_gluon.training.events import Callback, CallbackList, TrainingResult
from refinedet_gluon.training.job import TrainingJob, run_worker_process
from refinedet_gluon.training.launcher import run_in_processes

_OPTION_PARSERS = {name: field.metadata["parse"] for name, field in TRAIN_OPTIONS.items()}


@disable_numpy_semantics()
def train(
    data: DataPaths | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    resume: bool = False,
    dry_run: bool = False,
    config: PathLike | None = None,
    plugin: PathLike | None = None,
    **options: Any,
) -> TrainingResult:
    """Trains a detector, as `refinedet train` does. `options` are its flags, such as `batch_size=16`.

    Each of `callbacks` is called with a `TrainingEvent` after every step and every validation. If one returns
    True, the run is validated, saved and ended. Progress is logged to `logging.getLogger("refinedet_gluon")`.

    Raises `InputError` for an invalid option or file, and `RunError` if the run diverges or is interrupted.
    """
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InputError(f"callbacks={callbacks!r}: expected a list of functions of one event")
    overrides = merge_overrides(
        read_settings(config) if config else {},
        parse_keywords(train, options, _OPTION_PARSERS),
        {} if data is None else {"data": parse_data_paths(data)},
    )
    load_plugin(plugin)
    if dry_run:
        return TrainingJob(overrides, resume=resume).log_plan()
    retain_freed_memory()
    hardware = replace_options(HardwareSettings(), **overrides)
    process_group = load_backend_class(hardware.engine).join_process_group(hardware)
    if process_group.rank > 0:
        return run_worker_process(overrides, process_group)
    job, callback_list = TrainingJob(overrides, resume=resume), CallbackList(callbacks)
    hardware = job.settings.hardware  # a resumed run has its own
    backend = create_backend(hardware, process_group)
    if environments := backend.list_worker_environments():
        overrides.update(engine=hardware.engine, gpus=hardware.gpus, resume=resume, plugin=plugin)
        result = run_in_processes(overrides, environments, callback_list)
    else:
        result = job.run_main_process(backend, callback_list)
    if callback_list.error:
        raise callback_list.error
    return result
