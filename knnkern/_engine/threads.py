"""How many threads to use, and how to cut work up for them."""

import functools
import itertools
import os
from pathlib import Path

from knnkern._kernels.cpu import openmp_threads


def read_cgroup(*names: str) -> list[int]:
    """The container's limits in these files; empty where there is no limit."""
    try:
        words = [
            word for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()
        ]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


@functools.cache
def _quota() -> int:
    share = read_cgroup("cpu.max") or read_cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return -(-share[0] // share[1]) if share else os.cpu_count() or 1


def resolve_threads(n_threads: int | None = None) -> int:
    """The threads to use: as asked, else the cores that this process is entitled to."""
    if n_threads is not None:
        return n_threads
    cores = _quota()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return min(cores, openmp_threads() or cores)


def split(total: int, n_parts: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut range(total) into at most `n_parts` even stretches that start on a multiple."""
    units = -(-total // multiple)
    n_parts = max(1, min(n_parts, units))
    cuts = [min(total, units * part // n_parts * multiple) for part in range(n_parts + 1)]
    return list(itertools.pairwise(cuts))
