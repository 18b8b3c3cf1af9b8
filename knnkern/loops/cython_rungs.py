"""The Cython rungs: the explicit loops compiled ahead of time, and then the tuned engine."""

from numpy.typing import ArrayLike

from knnkern.loops import plain_loops
from knnkern.loops._inputs import Matrix, as_float64, is_manhattan
from knnkern.pairwise import pairwise_distances


def cython_plain(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """The three loops of the Numba rungs, compiled at install time: see ``plain_loops.pyx``.

    Examples
    --------
    >>> cython_plain([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    manhattan = is_manhattan(metric)
    queries, data = as_float64(queries, data)
    return plain_loops.distances(queries, data, manhattan)


def engine(queries: ArrayLike, data: ArrayLike, metric: str = "euclidean") -> Matrix:
    """`knnkern.pairwise_distances`: SIMD tiles held in registers, cache blocking and threads.

    Examples
    --------
    >>> engine([[0, 0]], [[3, 4], [1, 0]])
    array([[5., 1.]])
    """
    name = "manhattan" if is_manhattan(metric) else "euclidean"
    return pairwise_distances(queries, data, metric=name)
