"""Checking a run's settings against its devices, which need not be present."""

from refinedet_gluon.backends.devices import is_gpu, parse_devices
from refinedet_gluon.backends.selection import load_backend_class
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.runtime.errors import InputError, format_option


def describe_hardware(settings: TrainSettings) -> list[str]:
    """Raises `InputError` as the run would, except that a missing GPU is only a warning."""
    backend_class, devices = (
        load_backend_class(settings.hardware.engine),
        parse_devices(settings.hardware.gpus),
    )
    precision = backend_class.resolve_precision(settings.hardware.precision, devices[0])
    check_batch_size(settings, len(devices), len(devices) if settings.hardware.engine == "torch" else 1)
    shard_size = settings.schedule.batch_size / len(devices) / settings.update.accumulate
    problems = (backend_class.diagnose_gpu(device.device_id) for device in filter(is_gpu, devices))
    return [
        f"{precision} on {', '.join(map(str, devices))}; {shard_size:g} images per device and pass",
        *(f"warning: on this machine, {problem}" for problem in dict.fromkeys(problems) if problem),
    ]


def check_batch_size(settings: TrainSettings, device_count: int, process_count: int) -> None:
    """Every device needs an image, and every process one for each micro-batch."""
    batch_size = settings.schedule.batch_size
    if batch_size < (minimum := max(device_count, process_count * settings.update.accumulate)):
        raise InputError(
            f"{format_option('batch_size', batch_size)}: too small for "
            f"{max(device_count, process_count)} devices; "
            f"raise it to {minimum} or more"
        )
