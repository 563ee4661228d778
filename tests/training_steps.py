"""Runs training steps without the loop around them."""

from support import compute_weight_delta

from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.training.step import TrainingStep


def create_test_backend(precision="fp32", **options):
    """Skips the check of `precision` against the processor, for tests that do not execute it natively."""
    backend = create_backend(HardwareSettings(**options))
    backend.precision = precision
    return backend


def create_step(model, *, precision="fp32", engine="mxnet", gpus="", recipe="voc", arrays=None, **options):
    settings = resolve_settings({"recipe": recipe, **options})
    return TrainingStep(model, settings, create_test_backend(precision, engine=engine, gpus=gpus), arrays)


def run_steps(model, batches, learning_rate=1e-4, **options):
    step = create_step(model, **options)
    for iteration, batch in enumerate(batches):
        step(batch, learning_rate, iteration)
    return step


def compute_update(model, *arguments, **options):
    """Returns the change in the weights, as one vector."""
    return compute_weight_delta(run_steps(model, *arguments, **options).get_model().weights, model.weights)
