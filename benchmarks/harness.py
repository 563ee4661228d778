"""Interleaves workloads, each in its own process, so that timing drift affects all equally."""

import atexit
import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

from refinedet_gluon.runtime.cpu import WAIT_POLICY, count_usable_cores

type Workload = Callable[[], object]  # does one unit of work and waits for it
_ROUNDS = 10


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


def run_interleaved_benchmarks(
    setups: Sequence[Callable[[], Workload]],
    seconds: float,
    threads: int | None = None,
    default_policy_indices: Collection[int] = (),
) -> list[Measurement]:
    """Returns each workload's time per unit: the median over rounds of its mean within a round.

    All get the package's OpenMP wait policy, except those at `default_policy_indices`, which get OpenMP's.
    """
    os.environ["OMP_NUM_THREADS"] = str(threads or count_usable_cores())
    context = multiprocessing.get_context("spawn")
    pipes, processes = [], []
    for index, setup in enumerate(setups):
        os.environ.update(WAIT_POLICY)
        if index in default_policy_indices:
            del os.environ["OMP_WAIT_POLICY"]
            os.environ["GOMP_SPINCOUNT"] = "300000"  # its default; left unset, the package's would apply
        connection, child_connection = context.Pipe()
        processes.append(context.Process(target=_run_benchmark_worker, args=(setup, child_connection)))
        processes[-1].start()
        atexit.register(processes[-1].kill)  # else one worker's failure would leave the others waiting
        child_connection.close()
        connection.recv()  # warmed up
        pipes.append(connection)
    rounds: list[list[Measurement]] = []
    for _ in range(_ROUNDS):
        rounds.append([])
        for pipe in pipes:
            pipe.send(seconds / _ROUNDS)
            rounds[-1].append(pipe.recv())
    for pipe, process in zip(pipes, processes, strict=True):
        pipe.send(None)
        process.join()
    return [
        Measurement(statistics.median(r.seconds for r in results), results[-1].peak_megabytes)
        for results in zip(*rounds, strict=True)
    ]


def compare_in_process(
    total: Callable[[], Workload], part: Callable[[], Workload], seconds: float
) -> tuple[float, float]:
    """The time per unit of `total`, and the difference to `part`, as medians of many short timings.

    The difference is small, so they share this process, and are set up again in each round: where their
    weights happen to lie in memory moves their times by a percent.
    """
    timings = []
    for _ in range(_ROUNDS):
        workloads, end = (total(), part()), time.perf_counter() + 2 * seconds / _ROUNDS
        while time.perf_counter() < end:
            timings.append([timeit(workload, setup=workload, number=10) / 10 for workload in workloads])
    median_seconds = statistics.median(first for first, _ in timings)
    return median_seconds, median_seconds * statistics.median(1 - second / first for first, second in timings)


def _run_benchmark_worker(setup: Callable[[], Workload], pipe: Connection) -> None:
    run_once = setup()
    for _ in range(2):
        run_once()
    pipe.send(None)
    while duration := pipe.recv():
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < duration:
            run_once()
            count += 1
        pipe.send(Measurement(elapsed / count, read_peak_megabytes()))


def read_peak_megabytes(pid: int | str = "self") -> float:
    """Of that process alone: `getrusage` would count what its parent held when it started."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def describe_hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16") if flag in info.split()]
    if limit := os.environ.get("DNNL_MAX_CPU_ISA"):
        features = [f"oneDNN limited to {limit}"]
    return f"{name[1] if name else platform.machine()}, {count_usable_cores()} cores ({' '.join(features)})"
