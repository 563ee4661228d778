"""Training with one process for each device."""

import os
import re
import signal
from pathlib import Path

import pytest
from support import PLUGIN, STEADY, compute_relative_error, compute_weight_delta, launch_training, wait_until

from refinedet_gluon.weights.model_file import read_model

pytest.importorskip("torch")


def test_two_processes_resume_mxnet_run_and_export_it(refinedet, script, shapes, small_model):
    refinedet("train", "--data", shapes, *STEADY, "--iterations", 5, "--out", "mxnet").assert_success()
    refinedet("train", "--data", shapes, *STEADY, "--iterations", 2, "--out", "both").assert_success()
    resume_flags = (
        "--resume",
        "--out",
        "both",
        "--iterations",
        5,
        "--engine",
        "torch",
        "--gpus",
        "cpu0,cpu1",
    )
    assert "in 2 processes" in script("train_refinedet.py", *resume_flags, *PLUGIN).assert_success()
    assert (
        compute_relative_error(
            *(
                compute_weight_delta(read_model(f"{run}/last.params").weights, small_model.weights)
                for run in ("both", "mxnet")
            )
        )
        < 0.02
    )
    refinedet("export", "--model", "both/last.params", "--out", "m").assert_success()


@pytest.mark.parametrize("event", ["signal", "killed worker"])
def test_all_processes_exit_after_signal_or_worker_death(shapes, event):
    flags = (
        "--iterations",
        9999,
        "--val-every",
        9999,
        "--engine",
        "torch",
        "--gpus",
        "cpu0,cpu1",
        "--out",
        "run",
    )
    process = launch_training("--data", shapes, *STEADY, *flags)
    wait_until(Path("run/settings.yaml").exists, process)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(*((process.pid, signal.SIGTERM) if event == "signal" else (int(children[1]), signal.SIGKILL)))
    _, stderr = process.communicate(timeout=60)
    expected = "stopped and saved" if event == "signal" else "a training process died .signal 9."
    assert process.returncode == 1 and re.search(expected, stderr), stderr
