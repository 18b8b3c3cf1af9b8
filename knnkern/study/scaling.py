"""How time grows with rows, columns, k and threads, and what that projects to. All under L2."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from knnkern._engine.threads import resolve_threads
from knnkern.datasets import Dataset
from knnkern.index import Index
from knnkern.study.methods import methods, time_test
from knnkern.study.plan import Study, head
from knnkern.study.timing import Record, repeat

# The engine goes first, since BLAS's threads keep spinning for a while after NumPy's turn.
_SWEPT = ("engine_search", "numpy_no_loops")
_COMPARED = (*_SWEPT, "numpy_two_loops")
# Below this shape a call's overhead hides how the work grows, so random bytes stand in.
_LEAST_ROWS, _LEAST_COLUMNS, _STAND_IN_COLUMNS = 1000, 256, 1024
PROJECTIONS = {
    "All of CIFAR-10": (10_000, 50_000, 3072),
    "A million rows": (10_000, 1_000_000, 3072),
}


def _doublings(top: int, bottom: int = 1) -> list[int]:
    """Up to five sizes that end at `top`."""
    return sorted({max(bottom, top >> halvings) for halvings in range(5)})


def _test_time(study: Study, name: str, data: Dataset, k: int, threads: int | None) -> Record:
    method = methods()[name]
    train = method.train if method.rung else functools.partial(Index, n_threads=threads)
    model = train(data.X_train, "euclidean")
    with threadpool_limits(threads, "blas"):
        return time_test(method, model, data, "euclidean", k, study.budget.point_seconds)[0]


def measure_growth(study: Study) -> Record:
    """Training and test time as the training set grows."""
    sample = study.sample
    sizes = _doublings(len(sample.X_train), study.k)
    test, train = {}, {}
    for name in _COMPARED:
        test[name] = [_test_time(study, name, head(sample, n), study.k, None) for n in sizes]
    for name in _SWEPT:
        runs = [functools.partial(methods()[name].train, sample.X_train[:n], "l2") for n in sizes]
        train[name] = [repeat(run, study.budget.point_seconds / 2)[0] for run in runs]
    return {"rows": sizes, "queries": len(sample.X_test), "train": train, "test": test}


def measure_scaling(study: Study) -> Record:
    sample = study.sample
    random = len(sample.X_train) < _LEAST_ROWS or sample.X_train.shape[1] < _LEAST_COLUMNS
    data = _random_bytes(study) if random else sample
    n_rows, n_columns = data.X_train.shape
    k, n_threads = min(study.k, n_rows), resolve_threads()

    def first_columns(count: int) -> Dataset:
        train, test = data.X_train[:, :count].copy(), data.X_test[:, :count].copy()
        return dataclasses.replace(data, X_train=train, X_test=test)

    sweeps = {
        "rows": _sweep(study, _doublings(n_rows, k), lambda n: (head(data, n), k, None)),
        "columns": _sweep(study, _doublings(n_columns), lambda n: (first_columns(n), k, None)),
        "k": _sweep(study, [1, 4, 16, 64, 256], lambda n: (data, n, None)),
        "threads": _sweep(study, _doublings(n_threads), lambda n: (data, k, n)),
    }
    at_full_size = {name: sweeps["rows"]["times"][name][-1] for name in _SWEPT}
    at_full_size["numpy_two_loops"] = _test_time(study, "numpy_two_loops", data, k, None)
    pairs = len(data.X_test) * n_rows * n_columns
    projections = [
        {
            "name": name,
            "shape": shape,
            "projected_seconds": {
                method: timing["seconds"] * float(np.prod(shape)) / pairs
                for method, timing in at_full_size.items()
            },
        }
        for name, shape in PROJECTIONS.items()
    ]
    shape = (len(data.X_test), n_rows, n_columns)
    return {"random_bytes": random, "shape": shape, "sweeps": sweeps, "projections": projections}


def _sweep(
    study: Study, values: list[int], case: Callable[[int], tuple[Dataset, int, int | None]]
) -> Record:
    times = {name: [_test_time(study, name, *case(value)) for value in values] for name in _SWEPT}
    exponents = {
        name: fit_exponent(values, [timing["seconds"] for timing in series])
        for name, series in times.items()
    }
    return {"values": values, "times": times, "exponents": exponents}


def fit_exponent(sizes: list[int], seconds: list[float]) -> float | None:
    """The e of seconds = c * size ** e, by least squares on the logarithms."""
    return float(np.polyfit(np.log(sizes), np.log(seconds), 1)[0]) if len(sizes) > 1 else None


def _random_bytes(study: Study) -> Dataset:
    n_rows = min(study.budget.sample_rows, study.budget.sample_cells // _STAND_IN_COLUMNS)
    shape = (n_rows + study.budget.sample_queries, _STAND_IN_COLUMNS)
    rows = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    labels = np.arange(len(rows)) % 2
    train, test = (rows[:n_rows], labels[:n_rows]), (rows[n_rows:], labels[n_rows:])
    return Dataset("random bytes", *train, *test, shape[1:], ("even", "odd"))
