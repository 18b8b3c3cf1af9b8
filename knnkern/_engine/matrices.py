"""Filling a distance matrix on the thread pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.chunks import as_bytes_if_lossless
from knnkern._engine.memory import is_plain, memory_map_of
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import resolve_threads, run_tasks, split

# Metrics with an exact byte tile, and the queries that repay looking for bytes.
BYTE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming", "inner_product")
MIN_QUERIES_TO_NARROW = 16
# An `out` that the kernels cannot write is filled through a block of this many cells.
STAGING_CELLS = 2**22


def fill_matrix(
    queries: NDArray[Any],
    data: NDArray[Any],
    out: NDArray[Any],
    metric: Metric,
    n_threads: int | None,
) -> None:
    (n_queries, n_rows), n_features = out.shape, data.shape[1]
    time = costs.pack(n_rows, n_features) + n_queries * (
        n_rows + 8 * costs.sweep(metric, n_rows, n_features)
    )
    n_threads = costs.threads_for(time, resolve_threads(n_threads)) if time > costs.HAND_OFF else 1
    in_memory = memory_map_of(queries) is None and memory_map_of(data) is None
    if metric.name in BYTE_METRICS and n_queries >= MIN_QUERIES_TO_NARROW and in_memory:
        narrowed = as_bytes_if_lossless(queries, n_threads)
        if narrowed.dtype == np.uint8:
            data = narrowed if data is queries else as_bytes_if_lossless(data, n_threads)
            queries = narrowed
    direct = is_plain(out)
    matrix = _kernels.active.Matrix(queries, data, metric.code, metric.p)

    def fill(block: tuple[int, int, int, int]) -> None:
        start, stop, first, last = block
        target = out[start:stop, first:last]
        staged = target if direct else np.empty(target.shape, out.dtype.type)
        matrix.fill(staged, start, first)
        if not direct:
            target[...] = staged

    # Each task packs its own queries and rows, so cut the longer side.
    n_blocks = n_threads if direct else max(n_threads, out.size // STAGING_CELLS)
    if n_queries >= n_rows:
        blocks = [(*cut, 0, n_rows) for cut in split(n_queries, n_blocks)]
    else:
        cuts = split(n_rows, n_blocks, _kernels.active.ROW_MULTIPLE)
        blocks = [(0, n_queries, *cut) for cut in cuts]
    run_tasks(fill, blocks, n_threads, matrix.cancel)
