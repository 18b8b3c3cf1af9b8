"""What fits in memory, and how an array lies in it."""

import functools
import mmap
import os
from typing import Any

from numpy.typing import NDArray

from knnkern._engine.threads import read_cgroup


@functools.cache
def total_memory() -> int:
    limits = read_cgroup("memory.max") or read_cgroup("memory/memory.limit_in_bytes")
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=2**63)


def check_fits(n_bytes: float, what: str, mend: str) -> None:
    """Refuse early, since the system may promise memory and then kill the process."""
    if n_bytes > total_memory():
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and there are "
            f"{total_memory() / 1e9:,.1f} GB of memory; {mend}"
        )


def is_plain(rows: NDArray[Any]) -> bool:
    """Whether kernels can read and write the rows as they lie."""
    return rows.dtype.isnative and rows.flags.aligned and rows.strides[1] == rows.itemsize


def memory_map_of(array: NDArray[Any]) -> mmap.mmap | None:
    owner: Any = array.base
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = getattr(owner, "base", None)
    return owner


def is_read_only_map(array: NDArray[Any]) -> bool:
    mapping = memory_map_of(array)
    return mapping is not None and memoryview(mapping).readonly
