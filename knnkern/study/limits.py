"""This machine's arithmetic and memory peaks, and the memory that a search takes."""

import functools
import tracemalloc
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from knnkern._engine.threads import resolve_threads
from knnkern._kernels.pool import release_scratch, run_tasks
from knnkern.study.methods import classify, matrix_queries, methods
from knnkern.study.plan import Study
from knnkern.study.timing import Record, grow, repeat

_CHAINS, _STEPS, _VALUES, _PASSES = 8, 4, 1024, 4000
_PRODUCT_SIDE = 1024
# Larger than a last-level cache.
_STREAM_BYTES = 2**29


@numba.njit(nogil=True, fastmath={"contract"})
def _multiply_add(values: NDArray[Any]) -> None:
    """Independent chains of multiply-adds on values that stay in the first-level cache."""
    for _ in range(_PASSES):
        for i in range(len(values)):
            x = values[i]
            a = x * x + x
            b = a * x + x
            c = b * x + x
            d = c * x + x
            e = d * x + x
            f = e * x + x
            g = f * x + x
            h = g * x + x
            for _ in range(_STEPS - 1):
                a, b, c, d = a * x + h, b * x + a, c * x + b, d * x + c
                e, f, g, h = e * x + d, f * x + e, g * x + f, h * x + g
            values[i] = ((a * b + c) * d + e) * f + (g * h + x)


def measure_peaks(study: Study) -> Record:
    """The best rate seen, on all threads: multiply-adds a second, and bytes read a second."""
    n_threads, seconds = resolve_threads(), study.budget.point_seconds

    def rate(work: float, run: Callable[[], Any]) -> Record:
        run()
        timing, _ = repeat(run, seconds)
        return {"rate": work / timing["fastest"], "timing": timing}

    def on_threads(function: Callable[[Any], Any], parts: Any) -> Callable[[], Any]:
        return functools.partial(run_tasks, function, list(parts), n_threads)

    stream = np.array_split(np.ones(_STREAM_BYTES // 8), n_threads)
    peaks = {"memory": rate(_STREAM_BYTES, on_threads(np.max, stream))}
    del stream
    dtypes = ("float64", "float32")
    work = n_threads * _PASSES * _VALUES * (_CHAINS * _STEPS + 4)
    for dtype in dtypes:
        peaks[dtype] = rate(work, on_threads(_multiply_add, np.zeros((n_threads, _VALUES), dtype)))
    # Numba may use narrower vectors than the CPU has, and BLAS an older kernel: take the better.
    for dtype in dtypes:
        square = np.ones((_PRODUCT_SIDE, _PRODUCT_SIDE), dtype)
        product = rate(_PRODUCT_SIDE**3, functools.partial(np.matmul, square, square))
        peaks[dtype] = max(peaks[dtype], product, key=lambda peak: peak["rate"])
    return peaks


def traced(run: Callable[[], Any]) -> tuple[Any, int, int]:
    """What `run` returns, the bytes that it leaves allocated, and the most that it held."""
    release_scratch()
    tracemalloc.start()
    try:
        return run(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def measure_memory(study: Study) -> Record:
    data = study.data
    record: Record = {"loaded": data.X_train.nbytes}
    count = matrix_queries(data)
    for name in ("numpy_no_loops", "engine_search"):
        method = methods()[name]
        model, stored, _ = traced(functools.partial(method.train, data.X_train, "euclidean"))
        run = functools.partial(classify, method, model, data, "euclidean", study.k)
        if method.rung:
            count, _ = grow(run, count, 5 * study.budget.point_seconds, step=100)
        record[name] = {"stored": stored, "test_peak": traced(functools.partial(run, count))[2]}
    return record | {"queries": count}
