"""Distance matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from knnkern import _kernels
from knnkern._engine.inputs import check_threads, read_rows
from knnkern._engine.matrices import fill_matrix
from knnkern._engine.memory import check_fits
from knnkern._engine.metrics import resolve_metric
from knnkern._engine.rows import check_all
from knnkern._engine.validation import name_bad_value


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
        left = right = read_rows(queries, "queries", resolved.code)
    else:
        right = read_rows(data, "data", resolved.code)
        left = read_rows(queries, "queries", resolved.code, right.shape)
    result = _checked_output(out, dtype, left, right)
    if out is not None:
        # A bad value must not leave the caller's array half overwritten.
        check_all(left, "queries", n_threads)
        check_all(right, "data", n_threads)
    try:
        fill_matrix(left, right, result, resolved, n_threads)
    except _kernels.active.BadValue:
        name_bad_value((left, "queries", 0), (right, "data", 0))
    return result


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
