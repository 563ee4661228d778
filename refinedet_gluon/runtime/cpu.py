"""The CPU cores, instruction sets and memory that are available to this process."""

import ctypes
import math
import os
import platform
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

# Waking a blocked thread costs more than most small operators, so OpenMP's threads spin first. The spin count
# is low because, on shared cores, a spinning thread starves the one that it waits for.
WAIT_POLICY = {"OMP_WAIT_POLICY": "active", "GOMP_SPINCOUNT": "1000"}


def count_usable_cores() -> int:
    """Counts the physical cores that this process may run on, within any container limit."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    # Hyper-threads share one core's vector units, so they count once.
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read_system_file(topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    return max(1, int(min(len(cores), _get_cpu_quota())))


def get_thread_count() -> int:
    """Returns OMP_NUM_THREADS if it is set, or else the number of usable cores."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() and int(value) > 0 else count_usable_cores()


@cache
def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 natively; emulating it is slower than float32."""
    return _has_instructions("avx512_bf16", "BF16", "AMX")


@cache
def has_vnni() -> bool:
    """Whether the processor accumulates int8 products in int32."""
    return _has_instructions("vnni", "VNNI", "BF16", "AMX")


@cache
def prefers_float32() -> bool:
    """Whether the processor has wide float32 vectors (AVX2 or later), but no bfloat16."""
    return "avx2" in _read_system_file("/proc/cpuinfo") and not has_bfloat16()


def get_memory_limit() -> int:
    """Returns the physical memory in bytes, within any container limit (cgroups version 2, then 1)."""
    limits = (
        _read_system_file(f"/sys/fs/cgroup/{name}").strip()
        for name in ("memory.max", "memory/memory.limit_in_bytes")
    )
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *(int(limit) for limit in limits if limit.isdecimal())])


def get_available_memory() -> int:
    """Returns the memory limit minus this process's peak resident size, in bytes."""
    return get_memory_limit() - 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def retain_freed_memory() -> None:
    """Makes glibc reuse large blocks. Feature maps and weights are freed often, and `mmap` is slow."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _has_instructions(cpu_flag: str, *isa_suffixes: str) -> bool:
    """Whether the CPU has `cpu_flag`, and DNNL_MAX_CPU_ISA is unset or ends in one of `isa_suffixes`."""
    max_isa = os.environ.get("DNNL_MAX_CPU_ISA", "ALL")
    return cpu_flag in _read_system_file("/proc/cpuinfo") and max_isa.endswith(("ALL", *isa_suffixes))


def _get_cpu_quota() -> float:
    """Returns the CPU quota of cgroups (version 2, then 1), in cores."""
    version_1 = [_read_system_file(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")]
    with suppress(ValueError):  # "max", or no such files
        quota, period = map(int, _read_system_file("/sys/fs/cgroup/cpu.max").split() or version_1)
        if quota > 0:
            return quota / period
    return math.inf


def _read_system_file(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
