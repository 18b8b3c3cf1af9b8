"""Filling a distance matrix on the thread pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.inputs import is_plain, memory_map_of
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import split

# Metrics with an exact byte tile, and the queries that repay looking for bytes.
BYTE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming", "inner_product")
MIN_QUERIES_TO_NARROW = 16
# An `out` that the kernels cannot write is filled through a block of this many cells.
STAGING_CELLS = 2**21
# On shorter rows an entry is computed as soon as it is copied from its mirror image.
MIN_MIRRORED_COLUMNS = 64


def fill_matrix(
    queries: NDArray[Any],
    data: NDArray[Any],
    out: NDArray[Any],
    metric: Metric,
    n_threads: int | None,
) -> None:
    (n_queries, n_rows), n_features = out.shape, data.shape[1]
    time = costs.pack(n_rows, n_features) + n_queries * (
        n_rows + 8 * costs.sweep(metric.code, n_rows, n_features)
    )
    kernels, n_threads = _kernels.active, costs.threads_for(time, n_threads)
    if (
        metric.name in BYTE_METRICS
        and n_queries >= MIN_QUERIES_TO_NARROW
        and memory_map_of(queries) is memory_map_of(data) is None
    ):
        narrowed = kernels.as_bytes_if_lossless(queries, n_threads)
        if narrowed.dtype == np.uint8:
            data = narrowed if data is queries else kernels.as_bytes_if_lossless(data, n_threads)
            queries = narrowed
    if is_plain(out):
        mirrored = queries is data and n_features >= MIN_MIRRORED_COLUMNS
        mirrored = mirrored and memory_map_of(out) is None  # writing down columns thrashes a file
        kernels.fill_matrix(queries, data, out, metric.code, metric.p, n_threads, mirrored)
        return
    # Each block codes its own queries and rows, so cut the longer side.
    for cut in split(max(out.shape), 1 + out.size // STAGING_CELLS):
        lines, columns = slice(*cut), slice(None)
        if n_queries < n_rows:
            lines, columns = columns, lines
        staged = np.empty(out[lines, columns].shape, out.dtype.type)
        kernels.fill_matrix(queries[lines], data[columns], staged, metric.code, metric.p, n_threads)
        out[lines, columns] = staged
