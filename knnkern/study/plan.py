"""What a run studies, and how much time and data each measurement may take."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knnkern._engine.inputs import check_k
from knnkern.datasets import Dataset
from knnkern.study.timing import Record

DEFAULT_K = 10


class Budget(NamedTuple):
    """Seconds bound each measurement. Sizes bound its smallest step, one query on every row."""

    rung_seconds: float
    point_seconds: float
    train_rows: int
    train_cells: int
    test_rows: int
    sample_rows: int  # The sample serves the sections that repeat their work at many points.
    sample_cells: int
    sample_queries: int


# Fashion-MNIST fits the full budget whole, and 5000 CIFAR-10 images fit its sample.
FULL = Budget(4.0, 0.4, 100_000, 50_000_000, 10_000, 20_000, 16_000_000, 500)
QUICK = Budget(0.25, 0.04, 10_000, 16_000_000, 1000, 2000, 3_200_000, 200)


@dataclasses.dataclass(frozen=True)
class Study:
    """The labels of `data` are codes into its `class_names`. `step` reports progress."""

    data: Dataset
    k: int
    budget: Budget
    facts: Record
    step: Callable[[str], None] = lambda _: None

    @property
    def sample(self) -> Dataset:
        n_rows, n_features = self.data.X_train.shape
        limit = min(self.budget.sample_rows, self.budget.sample_cells // n_features)
        return head(self.data, min(n_rows, max(limit, self.k)), self.budget.sample_queries)


def head(data: Dataset, n_train: int, n_test: int | None = None) -> Dataset:
    return dataclasses.replace(
        data,
        X_train=data.X_train[:n_train],
        y_train=data.y_train[:n_train],
        X_test=data.X_test[:n_test],
        y_test=data.y_test[:n_test],
    )


def plan_study(
    dataset: Dataset,
    n_train: int | None = None,
    n_test: int | None = None,
    k: int | None = None,
    standardize: bool = False,
    quick: bool = False,
) -> Study:
    """Take the rows asked for, or else as many as the time limit allows."""
    budget = QUICK if quick else FULL
    all_train, n_features = dataset.X_train.shape
    all_test = len(dataset.X_test)
    fitting = max(DEFAULT_K, budget.train_cells // n_features)
    data = dataset.subset(
        min(all_train, budget.train_rows, fitting) if n_train is None else n_train,
        min(all_test, budget.test_rows, fitting) if n_test is None else n_test,
    )
    if standardize:
        data = data.standardized()
    data = with_label_codes(data)
    rows = len(data.X_train)
    k = min(DEFAULT_K, rows) if k is None else check_k(k, rows, among="training rows")
    facts = {
        "name": data.name,
        "train_rows": rows,
        "test_rows": len(data.X_test),
        "columns": n_features,
        "dtype": str(data.X_train.dtype),
        "classes": len(data.class_names),
        "k": k,
        "standardized": standardize,
        "quick": quick,
        "file_train_rows": all_train,
        "file_test_rows": all_test,
        "cut_for_time": (n_train is None and rows < all_train)
        or (n_test is None and len(data.X_test) < all_test),
        "dominant_column": _dominant_column(data),
    }
    return Study(data, k, budget, facts)


def with_label_codes(data: Dataset) -> Dataset:
    labels, codes = np.unique(np.append(data.y_train, data.y_test), return_inverse=True)
    known = dict(enumerate(data.class_names))
    names = tuple(known.get(label, str(label)) for label in labels.tolist())
    y_train, y_test = np.split(codes, [len(data.y_train)])
    return dataclasses.replace(data, y_train=y_train, y_test=y_test, class_names=names)


def _dominant_column(data: Dataset) -> Record | None:
    """A column's share of the mean squared L2 distance is its share of the variance."""
    if len(data.sample_shape) > 1:
        return None
    variances = data.X_train.var(axis=0, dtype=np.float64)
    column = int(variances.argmax())
    # Among two or three columns, half the total is no more than a fair share.
    fair_share = 1 / max(1, int(np.count_nonzero(variances)))
    if variances[column] <= variances.sum() * (1 + fair_share) / 2:
        return None
    name = data.column_names[column] if data.column_names else str(column)
    return {"name": name, "share": float(variances[column] / variances.sum())}
