"""The NumPy rungs: each hands one more Python loop over to NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knnkern.loops._inputs import Matrix, as_float64, is_manhattan

# A block of differences is 1 MB, so that it stays in the cache between NumPy's passes.
BLOCK_CELLS = 2**17


def _norm(differences: Matrix, manhattan: bool) -> Any:
    """The L1 or L2 length along the last axis."""
    if manhattan:
        return np.abs(differences).sum(axis=-1)
    return np.sqrt(np.square(differences).sum(axis=-1))


def numpy_two_loops(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """Loop over queries and rows in Python, paying for the interpreter on every pair.

    Examples
    --------
    >>> numpy_two_loops([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    distances = np.empty((len(queries), len(data)))
    for i, query in enumerate(queries):
        for j, row in enumerate(data):
            distances[i, j] = _norm(row - query, manhattan)
    return distances


def numpy_one_loop(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """Loop over queries, and broadcast each against all the rows.

    Every query makes temporaries as large as the data. Once they outgrow the cache, this can be
    slower than two loops.

    Examples
    --------
    >>> numpy_one_loop([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    distances = np.empty((len(queries), len(data)))
    for i, query in enumerate(queries):
        distances[i] = _norm(data - query, manhattan)
    return distances


def numpy_no_loops(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """L2 from one matrix product, by ``|q - x|² = |q|² - 2 q·x + |x|²``; L1 by broadcasting.

    The expansion subtracts large, nearly equal numbers. Its error in the squared distance is about
    1e-16 times ``|q|² + |x|²``, so distances below 1e-8 of the rows' own length are noise: equal
    rows may not be at 0, neighbours far from the origin come out in the wrong order, and a square
    can fall below 0, where it is clipped. L1 has no such expansion, and loses nothing.

    Examples
    --------
    >>> numpy_no_loops([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])

    These two points are 1 apart:

    >>> numpy_no_loops([[2.0**30]], [[2.0**30 + 1]])
    array([[0.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    return _broadcast_in_blocks(queries, data) if manhattan else expand_norms(queries, data)


def expand_norms(queries: NDArray[Any], data: NDArray[Any]) -> NDArray[Any]:
    """L2 by the textbook formula, in the precision of the float arrays given.

    Examples
    --------
    >>> expand_norms(np.float32([[0, 0]]), np.float32([[3, 4]]))
    array([[5.]], dtype=float32)
    """
    squares = -2 * (queries @ data.T)
    squares += np.einsum("ij,ij->i", queries, queries)[:, None]
    squares += np.einsum("ij,ij->i", data, data)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _broadcast_in_blocks(queries: Matrix, data: Matrix) -> Matrix:
    """L1 in blocks, since a single broadcast would hold queries x rows x columns numbers."""
    block_rows = min(len(data), max(1, BLOCK_CELLS // data.shape[1]))
    block_queries = max(1, BLOCK_CELLS // (block_rows * data.shape[1]))
    distances = np.empty((len(queries), len(data)))
    for j in range(0, len(data), block_rows):
        for i in range(0, len(queries), block_queries):
            differences = queries[i : i + block_queries, None] - data[j : j + block_rows]
            np.abs(differences, out=differences)
            distances[i : i + block_queries, j : j + block_rows] = differences.sum(axis=2)
    return distances
