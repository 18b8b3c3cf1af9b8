"""The classifiers that the study compares, each as a way to train and a way to test."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from knnkern._engine.cuda.snapshot import check_gpu
from knnkern._engine.voting import nearest_in_matrix
from knnkern._kernels.votes import majority_vote
from knnkern.datasets import Dataset
from knnkern.index import Index
from knnkern.loops import RUNGS, Rung
from knnkern.study.timing import Record, time_queries

# One call's distance matrix stays within 256 MB.
_MATRIX_CELLS = 2**25
# A matrix product or a tile is far slower for each query until it has about this many.
_BATCH = 128
# Each rung's label, and the rung that it sets out to improve on.
_STEPS = {
    "numpy_two_loops": ("NumPy, two loops", None),
    "numpy_one_loop": ("NumPy, one loop", "numpy_two_loops"),
    "numpy_no_loops": ("NumPy, no loops", "numpy_one_loop"),
    "numba_serial": ("Numba, serial", "numpy_two_loops"),
    "numba_prange": ("Numba, prange", "numba_serial"),
    "cython_plain": ("Cython, plain", "numpy_two_loops"),
    "engine": ("Engine, matrix", "cython_plain"),
}


class Method(NamedTuple):
    """With a `rung`, it selects from that rung's matrix. Without, `train` gives an `Index`."""

    label: str
    improves_on: str | None
    train: Callable[[NDArray[Any], str], Any]
    rung: Rung | None = None
    compiles: bool = False  # on its first run, which is therefore not timed


def _store(rows: NDArray[Any], metric: str) -> NDArray[np.float64]:
    return rows.astype(np.float64)


@functools.cache
def methods() -> dict[str, Method]:
    """Every rung that this machine can run, in the order of the table.

    Any other kind of `Index` needs only an entry here to appear in the table and the report.
    """
    found = {name: Method(*_STEPS[name], _store, rung) for name, rung in RUNGS.items()}
    found["engine_search"] = Method("Engine, fused search", "engine", Index)
    with contextlib.suppress(ImportError, RuntimeError):
        label, train = f"Engine, on the {check_gpu()}", functools.partial(Index, device="cuda")
        found["engine_gpu"] = Method(label, "engine_search", train, compiles=True)
    return found


class Answer(NamedTuple):
    indices: NDArray[np.int64]
    correct: int
    stage_seconds: dict[str, float]


def classify(method: Method, model: Any, data: Dataset, metric: str, k: int, count: int) -> Answer:
    """Classify the first `count` test rows, timing each stage."""
    queries = data.X_test[:count]
    marks = {"start": time.perf_counter()}
    if method.rung is None:
        _, indices = model.search(queries, k)
        marks["distances"] = time.perf_counter()
    else:
        matrix = method.rung(queries, model, metric)
        marks["distances"] = time.perf_counter()
        _, indices = nearest_in_matrix(matrix, k)
        marks["selection"] = time.perf_counter()
    correct = count_correct(data, indices, data.y_test[:count])
    marks["vote"] = time.perf_counter()
    stages = dict(zip(list(marks)[1:], np.diff(list(marks.values())).tolist(), strict=True))
    return Answer(indices, correct, stages)


def count_correct(data: Dataset, indices: NDArray[np.int64], truth: NDArray[Any]) -> int:
    predicted = majority_vote(data.y_train[indices], len(data.class_names))
    return int(np.count_nonzero(predicted == truth))


def time_test(
    method: Method, model: Any, data: Dataset, metric: str, k: int, seconds: float
) -> tuple[Record, Answer]:
    """The time to classify every test row, and the answer for those that the budget allowed."""
    most = matrix_queries(data) if method.rung else None
    run = functools.partial(classify, method, model, data, metric, k)
    return time_queries(run, len(data.X_test), seconds, _query_step(method, metric), most)


def matrix_queries(data: Dataset) -> int:
    """How many of the test rows one distance matrix may have."""
    return min(len(data.X_test), max(1, _MATRIX_CELLS // len(data.X_train)))


def _query_step(method: Method, metric: str) -> int:
    """The fewest queries on which the method runs at its true rate."""
    is_product = method.rung is RUNGS["numpy_no_loops"] and metric == "euclidean"
    if is_product or method.rung in (None, RUNGS["engine"]):
        return _BATCH
    return numba.get_num_threads() if method.rung is RUNGS["numba_prange"] else 1
