"""The Numba rungs: the explicit loops, compiled on first use."""

import os
import threading
from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import ArrayLike

from knnkern.loops._inputs import Matrix, as_float64, is_manhattan


def _distances(queries: Matrix, data: Matrix, manhattan: bool) -> Matrix:
    distances = np.empty((len(queries), len(data)))
    for i in numba.prange(len(queries)):  # A plain range unless compiled with parallel=True.
        for j in range(len(data)):
            total = 0.0
            for column in range(data.shape[1]):
                difference = queries[i, column] - data[j, column]
                total += abs(difference) if manhattan else difference * difference
            distances[i, j] = total if manhattan else np.sqrt(total)
    return distances


Kernel = Callable[[Matrix, Matrix, bool], Matrix]
_kernels: dict[bool, Kernel] = {}


def compile_loops(parallel: bool) -> Kernel:
    """Compile the loops afresh, which is what a rung's first call in a process pays for.

    Nothing is cached on disk, so this works where no folder is writable.

    Examples
    --------
    >>> compile_loops(parallel=False)(np.zeros((1, 2)), np.ones((1, 2)), True)
    array([[2.]])
    """
    rows = numba.types.Array(numba.float64, 2, "C", readonly=True)
    jit = numba.njit((rows, rows, numba.boolean), parallel=parallel, nogil=True)
    _kernels[parallel] = jit(_distances)
    return _kernels[parallel]


def _compiled(parallel: bool) -> Kernel:
    return _kernels.get(parallel) or compile_loops(parallel)


def numba_serial(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """Three loops in machine code, with no temporaries, on one core.

    Each addition waits for the one before, since the compiler may not reorder a float sum.

    Examples
    --------
    >>> numba_serial([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    return _compiled(parallel=False)(queries, data, manhattan)


def numba_prange(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """The same loops, with the queries shared among Numba's threads.

    Calls from several threads take turns. In a child forked after Numba started OpenMP, which
    cannot survive a fork, the loops run on one core.

    Examples
    --------
    >>> numba_prange([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    with _one_caller:  # Numba's workqueue layer aborts the process on concurrent calls.
        return _compiled(parallel=_threads_usable)(queries, data, manhattan)


_one_caller = threading.Lock()
_threads_usable = True


def _is_on_openmp() -> bool:
    try:
        return numba.threading_layer() == "omp"
    except ValueError:  # No layer has started.
        return False


def _before_fork() -> None:
    # An OpenMP thread that is ending holds the unwinder's lock. A child forked just then inherits
    # it locked, and would hang in the compiler, so its loops are compiled here.
    if _is_on_openmp():
        _compiled(parallel=False)


def _after_fork() -> None:
    global _one_caller, _threads_usable
    _one_caller = threading.Lock()
    _threads_usable = not _is_on_openmp()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
