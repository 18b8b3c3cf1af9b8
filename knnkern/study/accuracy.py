"""What makes the answers better or worse: k, the metric, irrelevant columns and rounding."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold

import knnkern
from knnkern._engine.voting import nearest_in_matrix
from knnkern.datasets import Dataset
from knnkern.loops.numpy_rungs import expand_norms
from knnkern.study.ladder import count_agreeing
from knnkern.study.methods import count_correct
from knnkern.study.plan import Study, head
from knnkern.study.timing import Record, grow

_FOLDS = 5
_K_VALUES = (1, 3, 5, 8, 10, 12, 15, 20, 50, 100)
_IRIS_K_VALUES = (*range(1, 16), 20, 30, 50, 75, 100)
_METRICS = {"L1": "manhattan", "L2": "euclidean", "Cosine": "cosine", "Hamming": "hamming"}
# Irrelevant columns for each real one.
_NOISE_MULTIPLES = (0, 1, 2, 4, 8, 16)
_NORM_EXAMPLE = ([0.25, 0.25, 0.25, 0.25], [1, 0, 0, 0])
_OFFSETS = tuple(10**power for power in range(12))
_SHIFTED_QUERIES, _SHIFTED_ROWS, _SHIFTED_COLUMNS, _SHIFTED_K = 200, 2000, 32, 10


@functools.cache
def _iris() -> Dataset:
    """All 150 flowers as training rows. They are too few to hold any out."""
    iris = load_iris()
    rows = (iris.data, iris.target)
    return Dataset("iris", *rows, *rows, (4,), tuple(iris.target_names))


def _accuracy(data: Dataset, k: int, metric: str = "euclidean") -> float:
    _, indices = knnkern.search(data.X_test, data.X_train, k, metric=metric)
    return count_correct(data, indices, data.y_test) / len(indices)


def measure_k(study: Study) -> Record:
    """Choose k by cross-validation on the training rows, and only then look at the test rows."""
    data, seconds = study.data, 15 * study.budget.point_seconds

    def validate(n_rows: int) -> Record:
        limit = n_rows * (_FOLDS - 1) // _FOLDS
        return _k_curve(head(data, n_rows), [k for k in _K_VALUES if k <= limit], KFold(_FOLDS))

    _, (_, curve) = grow(validate, len(data.X_train), seconds, step=250, power=2)
    n_tested, tested = grow(
        lambda count: _accuracy(head(data, curve["rows"], count), curve["best_k"]),
        len(data.X_test),
        seconds / 3,
        step=100,
    )
    curve |= {"test_accuracy": tested.result, "test_rows": n_tested}
    return {"data": curve, "iris": _k_curve(_iris(), _IRIS_K_VALUES, 10)}


def _k_curve(data: Dataset, k_values: Sequence[int], folds: Any) -> Record:
    X, y = data.X_train, data.y_train
    chosen = knnkern.select_k(X, y, k_values, cv=folds, task="classification")
    _, indices = knnkern.search(X, X, max(k_values))
    return {
        "rows": len(X),
        "k_values": list(k_values),
        "fold_accuracy": chosen.fold_scores.tolist(),
        "validation_accuracy": chosen.mean_scores.tolist(),
        "training_accuracy": [count_correct(data, indices[:, :k], y) / len(X) for k in k_values],
        "best_k": int(chosen.best_k),
    }


def measure_metrics(study: Study) -> Record:
    sample = study.sample

    def compare(count: int) -> dict[str, float]:
        data = head(sample, len(sample.X_train), count)
        scores = {title: _accuracy(data, study.k, metric) for title, metric in _METRICS.items()}
        if study.facts["dominant_column"]:
            scores["L2, standardised"] = _accuracy(data.standardized(), study.k)
        return scores

    n_compared, compared = grow(
        compare, len(sample.X_test), 10 * study.budget.point_seconds, step=100
    )
    norms = {
        title: knnkern.pairwise_distances([[0] * 4], _NORM_EXAMPLE, metric=_METRICS[title])
        for title in ("L1", "L2")
    }
    return {
        "rows": len(sample.X_train),
        "queries": n_compared,
        "accuracy": compared.result,
        "norm_example": {"points": _NORM_EXAMPLE} | {t: d[0].tolist() for t, d in norms.items()},
    }


def measure_noise(study: Study) -> Record:
    """Accuracy as columns that say nothing of the class are added: real ones, shuffled."""
    sample, iris = study.sample, _iris()
    n_rows, n_columns = len(sample.X_train) + len(sample.X_test), sample.X_train.shape[1]
    fitting = 2 * study.budget.sample_cells // (n_rows * (1 + _NOISE_MULTIPLES[-1]))
    kept = np.random.default_rng(0).permutation(n_columns)[: max(1, fitting)]
    data = dataclasses.replace(
        sample, X_train=sample.X_train[:, kept], X_test=sample.X_test[:, kept]
    )
    even, odd = (iris.X_train[::2], iris.y_train[::2]), (iris.X_test[1::2], iris.y_test[1::2])
    halves = Dataset("iris", *even, *odd, iris.sample_shape, iris.class_names)
    return {
        "multiples": _NOISE_MULTIPLES,
        "data": _noise_curve(data, study.k),
        "iris": _noise_curve(halves, 5),
    }


def _noise_curve(data: Dataset, k: int) -> Record:
    rows, n_train = np.concatenate([data.X_train, data.X_test]), len(data.X_train)
    rng = np.random.default_rng(0)
    wide = np.hstack([rows, *(rng.permuted(rows, axis=0) for _ in range(_NOISE_MULTIPLES[-1]))])
    accuracy = []
    for multiple in _NOISE_MULTIPLES:
        train, test = np.split(wide[:, : rows.shape[1] * (1 + multiple)], [n_train])
        accuracy.append(_accuracy(dataclasses.replace(data, X_train=train, X_test=test), k))
    return {"shape": (len(data.X_test), *data.X_train.shape), "k": k, "accuracy": accuracy}


def measure_rounding(study: Study) -> Record:
    """The share of queries with wrong neighbours, as whole-numbered data leave the origin.

    A shift changes no distance, and a dtype is tried only while it holds every value exactly, so
    each error is the formula's own.
    """
    shape = (_SHIFTED_QUERIES + _SHIFTED_ROWS, _SHIFTED_COLUMNS)
    values = np.random.default_rng(0).integers(-128, 128, shape)
    exact = cdist(*np.split(values, [_SHIFTED_QUERIES]))

    def by_expansion(queries: NDArray[Any], data: NDArray[Any]) -> Any:
        return nearest_in_matrix(expand_norms(queries, data), _SHIFTED_K)

    ways: dict[str, tuple[type, Callable[..., Any]]] = {
        "float32": (np.float32, by_expansion),
        "float64": (np.float64, by_expansion),
        "engine": (np.float64, functools.partial(knnkern.search, k=_SHIFTED_K)),
    }
    wrong: dict[str, list[float]] = {name: [] for name in ways}
    for name, (dtype, find) in ways.items():
        for offset in _OFFSETS:
            shifted = (values + offset).astype(dtype)
            if np.array_equal(shifted, values + offset):
                _, indices = find(*np.split(shifted, [_SHIFTED_QUERIES]))
                wrong[name].append(1 - count_agreeing(indices, exact) / _SHIFTED_QUERIES)
    first_wrong = {
        name: next((offset for offset, share in zip(_OFFSETS, shares, strict=False) if share), None)
        for name, shares in wrong.items()
    }
    return {
        "shape": (_SHIFTED_QUERIES, _SHIFTED_ROWS, _SHIFTED_COLUMNS),
        "k": _SHIFTED_K,
        "offsets": _OFFSETS,
        "wrong": wrong,
        "first_wrong_offset": first_wrong,
    }
