"""The ladder: one distance matrix, computed seven ways, from Python loops to the tuned engine.

`RUNGS` maps each rung's name to a function ``f(queries, data, metric="euclidean")`` that returns
the float64 matrix of L2 (``"euclidean"``) or L1 (``"manhattan"``) distances, a row for each query.

Examples
--------
>>> from knnkern.loops import RUNGS
>>> RUNGS["numpy_one_loop"]([[0, 0]], [[3, 4], [1, 0]], "manhattan")
array([[7., 1.]])
"""

from knnkern.loops._inputs import Rung
from knnkern.loops.cython_rungs import cython_plain, engine
from knnkern.loops.numba_rungs import numba_prange, numba_serial
from knnkern.loops.numpy_rungs import numpy_no_loops, numpy_one_loop, numpy_two_loops

RUNGS: dict[str, Rung] = {
    "numpy_two_loops": numpy_two_loops,
    "numpy_one_loop": numpy_one_loop,
    "numpy_no_loops": numpy_no_loops,
    "numba_serial": numba_serial,
    "numba_prange": numba_prange,
    "cython_plain": cython_plain,
    "engine": engine,
}

__all__ = ["RUNGS", "Rung"]
