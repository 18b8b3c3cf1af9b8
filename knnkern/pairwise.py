"""Distance matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.memory import check_fits, memory_map_of
from knnkern._engine.metrics import Metric, resolve_metric
from knnkern._engine.segments import as_bytes_if_lossless
from knnkern._engine.threads import check_threads, resolve_threads, run_tasks, split
from knnkern._engine.validation import check_values, read_rows

# Metrics with an exact byte tile, and the queries that repay looking for bytes.
BYTE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming")
MIN_QUERIES_TO_NARROW = 16
# An `out` that the kernels cannot write is filled through a block of this many cells.
STAGING_CELLS = 2**22


def pairwise_distances(
    queries: ArrayLike,
    data: ArrayLike | None = None,
    metric: str = "euclidean",
    p: float = 2,
    dtype: DTypeLike | None = None,
    out: NDArray[Any] | None = None,
    n_threads: int | None = None,
) -> NDArray[Any]:
    """Compute the distance from every query to every row.

    Entries are within 1e-10 of the distances that a search reports (1e-5 in float32): relative,
    but absolute for cosine, and relative to the two lengths' product for inner product.

    Parameters
    ----------
    queries : array-like of shape (n_queries, n_features)
    data : array-like of shape (n_rows, n_features), optional
        By default the queries themselves, and then the matrix is exactly symmetric.
    metric, p, n_threads
        As for `Index`.
    dtype : float64 or float32, optional
        By default that of `out`, or else float64.
    out : array of shape (n_queries, n_rows), optional
        Where to write. A memory map can be larger than memory.

    Examples
    --------
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    resolved, n_threads = resolve_metric(metric, p), check_threads(n_threads)
    if data is None:
        left = right = read_rows(queries, "queries", resolved.name)
    else:
        right = read_rows(data, "data", resolved.name)
        left = read_rows(queries, "queries", resolved.name, right.shape)
    result = _checked_output(out, dtype, left, right)
    try:
        if out is not None:
            # A bad value must not leave the caller's array half overwritten.
            _kernels.active.check(left)
            _kernels.active.check(right)
        _fill(left, right, result, resolved, n_threads)
        return result
    except _kernels.active.BadValue as error:
        unnamed = error
    check_values(left, "queries")
    check_values(right, "data")
    raise unnamed


def _checked_output(
    out: Any, dtype: DTypeLike | None, queries: NDArray[Any], data: NDArray[Any]
) -> NDArray[Any]:
    shape = (len(queries), len(data))
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array of shape {shape}, got {type(out).__name__}")
    wanted = np.dtype(dtype if dtype is not None else np.float64 if out is None else out.dtype)
    if wanted.type not in (np.float32, np.float64):
        raise ValueError(f"dtype (and that of out) must be float64 or float32, got {wanted}")
    if out is None:
        check_fits(
            shape[0] * shape[1] * wanted.itemsize,
            f"a {shape[0]} x {shape[1]} matrix",
            "use knnkern.search for the nearest rows, or pass a numpy.memmap as out",
        )
        return np.empty(shape, wanted)
    if out.shape != shape or out.dtype != wanted:
        raise ValueError(
            f"out must have shape {shape} and dtype {wanted}, got {out.shape} and {out.dtype}"
        )
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass an array that can be written")
    if np.shares_memory(out, queries) or np.shares_memory(out, data):
        raise ValueError("out overlaps an input, which would be overwritten; pass another array")
    return out


def _fill(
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
    direct = out.dtype.isnative and out.flags.aligned and out.strides[1] == out.itemsize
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
