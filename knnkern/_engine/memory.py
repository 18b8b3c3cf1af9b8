"""What fits in memory."""

import functools
import os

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
