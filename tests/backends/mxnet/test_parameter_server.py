"""A scheduler, a server and two workers on loopback."""

import os
import signal
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from support import (
    PLUGIN,
    STEADY,
    compute_relative_error,
    compute_weight_delta,
    find_free_ports,
    launch_training,
    wait_until,
)
from training_steps import create_test_backend

from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.checkpoint import Checkpoint
from refinedet_gluon.training.step import TrainingStep
from refinedet_gluon.weights.model_file import read_model


@contextmanager
def start_job(*flags, kind="dist_sync"):
    """The same command for every role."""
    environment = {
        **os.environ,
        **dict.fromkeys(("DMLC_PS_ROOT_URI", "DMLC_NODE_HOST"), "127.0.0.1"),
        **{
            "DMLC_INTERFACE": "lo",
            "DMLC_PS_ROOT_PORT": str(next(find_free_ports())),
            "DMLC_NUM_SERVER": "1",
            "DMLC_NUM_WORKER": "2",
        },
        **{"OMP_NUM_THREADS": "1", "PS_HEARTBEAT_TIMEOUT": "4"},
    }
    processes = [
        launch_training(*flags, "--kv-store", kind, env={**environment, "DMLC_ROLE": role})
        for role in ("scheduler", "server", "worker", "worker")
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def wait_for_exit(processes):
    errors = [process.communicate(timeout=60)[1] for process in processes]
    return [process.returncode for process in processes], errors


def test_two_workers_with_a_resume_get_the_weights_of_one_process(script, shapes, small_model):
    # With the workers' shards and threads, so that no near tie in mining falls the other way by rounding.
    flags = ("--data", shapes, *STEADY, "--gpus", "cpu0,cpu1", "--iterations", 5, "--out", "one")
    script("train_refinedet.py", *flags, env={**os.environ, "OMP_NUM_THREADS": "1"}).assert_success()
    with start_job("--data", shapes, *STEADY, "--iterations", 2, "--out", "two") as processes:
        assert wait_for_exit(processes) == ([0] * 4, [""] * 4)
    with start_job(
        "--resume", *PLUGIN, "--iterations", 5, "--out", "two", kind="dist_device_sync"
    ) as processes:
        assert wait_for_exit(processes) == ([0] * 4, [""] * 4)
    actual, expected = (
        compute_weight_delta(read_model(f"{run}/last.params").weights, small_model.weights)
        for run in ("two", "one")
    )
    assert compute_relative_error(actual, expected) < 1e-6
    assert Path("two/train.log").read_text().count("in 2 processes") == 2


def test_a_signal_to_one_worker_saves_and_ends_the_job(shapes):
    with start_job(
        "--data", shapes, *STEADY, "--iterations", 9999, "--val-every", 1, "--out", "run"
    ) as processes:
        wait_until(Path("run/checkpoint.params").exists, processes[2])
        processes[3].send_signal(signal.SIGTERM)
        _, errors = wait_for_exit(processes[2:])
    iteration = Checkpoint.read(Path("run/checkpoint.params")).state.iteration
    assert all(f"stopped and saved after iteration {iteration};" in error for error in errors)


def test_a_killed_worker_ends_every_process_with_an_error(shapes):
    with start_job(
        "--data", shapes, *STEADY, "--iterations", 9999, "--val-every", 9999, "--out", "run"
    ) as processes:
        wait_until(Path("run/settings.yaml").exists, processes[2])
        processes[3].kill()
        statuses, errors = wait_for_exit(processes[:3])
    assert statuses == [1] * 3 and all("silent" in error and len(error.splitlines()) == 1 for error in errors)


def test_missing_environment_variable_is_named(script, shapes):
    script("train_refinedet.py", "--data", shapes, "--kv-store", "dist_sync").assert_error("DMLC_ROLE")


def test_pushes_of_one_key_use_one_array(small_model, make_test_batch):
    """The engine orders operators by array, and the server adds up any two pushes of a key as they arrive."""
    backend, arrays_by_key = create_test_backend(), defaultdict(list)
    store = backend.process_group.store = mx.kv.create("local")

    def record_pushpull(keys, values, out=None):
        for key, value in zip(keys, values, strict=True):
            arrays_by_key[key].append(value[0] if isinstance(value, list) else value)

    store.pushpull = record_pushpull
    step = TrainingStep(small_model, resolve_settings({"accumulate": 2}), backend)
    for iteration in range(2):
        step(make_test_batch(4), 0, iteration)
    assert len(arrays_by_key["stop_request_count"]) == 4
    for key, (first, *others) in arrays_by_key.items():
        first[:] = 7
        assert all((array.asnumpy() == 7).all() for array in others), key
