"""Passes over rows, in parallel and a cacheful at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.threads import resolve_threads, run_tasks, split
from knnkern._engine.validation import naming_bad_values

# A task copies this much and packs it while it is still in the cache.
CHUNK_BYTES = 2**22


def for_chunks(function: Callable[[int, int], None], rows: NDArray[Any], n_threads: int) -> None:
    n_threads = costs.threads_for(costs.pack(*rows.shape), n_threads)
    n_chunks = n_threads * (1 + rows.nbytes // (n_threads * CHUNK_BYTES))
    chunks = split(len(rows), n_chunks, _kernels.active.ROW_MULTIPLE)
    run_tasks(lambda chunk: function(*chunk), chunks, n_threads)


def spaced_sample(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """A view of evenly spaced rows: all of them, or from `size` to twice as many."""
    return rows[:: max(1, len(rows) // size)]


def as_bytes_if_lossless(rows: NDArray[Any], n_threads: int) -> NDArray[Any]:
    """Pixels often come as floats. As bytes they are smaller, faster and their own codes."""
    if rows.dtype == np.uint8:
        return rows
    copy_as_bytes = _kernels.active.copy_as_bytes
    sample = spaced_sample(rows, 16)
    if not copy_as_bytes(sample, np.empty(sample.shape, np.uint8)):
        return rows
    narrowed = np.empty(rows.shape, np.uint8)
    lossless = True

    def narrow(start: int, stop: int) -> None:
        nonlocal lossless
        if lossless and not copy_as_bytes(rows[start:stop], narrowed[start:stop]):
            lossless = False

    for_chunks(narrow, rows, n_threads)
    return narrowed if lossless else rows


def check_all(rows: NDArray[Any], name: str, n_threads: int | None) -> None:
    """Raise for the first bad value, at the kernels' speed."""
    with naming_bad_values((rows, name, 0)):
        if rows.nbytes < CHUNK_BYTES:
            _kernels.active.check(rows)
        else:
            check = _kernels.active.check
            for_chunks(
                lambda start, stop: check(rows[start:stop]), rows, resolve_threads(n_threads)
            )
