"""The GPU benchmark runs, here on a CPU."""

import subprocess
import sys

import pytest
from support import ROOT

pytest.importorskip("torch")


def test_gpu_benchmark_runs_at_tiny_size():
    completed_process = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--tiny"], cwd=ROOT, capture_output=True, text=True
    )
    assert (
        completed_process.returncode == 0
        and "images/s" in completed_process.stdout
        and "ms an image" in completed_process.stdout
    ), completed_process.stderr
