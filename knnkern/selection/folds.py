"""Searching each fold once, at the largest k."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from knnkern._engine.inputs import as_matrix
from knnkern._engine.validation import check_values
from knnkern.estimators._routing import index_settings, uncovered
from knnkern.index import Index

# From this width on, copying a fold's rows costs much of what searching them does, and there is no
# tree for a masked-out region to slow.
_WIDE_COLUMNS = 64


class Fold(NamedTuple):
    """The neighbours of a fold's test rows, as positions in its training rows."""

    distances: NDArray[np.float64]
    indices: NDArray[np.int64]
    # The rest is what a scorer needs. `queries` is `X_test` after the fitted `preprocess`.
    model: Any = None
    preprocess: Any = None
    X_test: Any = None
    queries: Any = None


def check_rows(X: Any, metric: str) -> None:
    """Name a bad row by its place in `X`; a fold's Index would give its place in the fold."""
    check_values(as_matrix(X, "X"), "X", bits=metric == "hamming_bits")


class IndexSearch:
    """Searches dense rows as they are, without the cost of fitting an estimator to each fold."""

    def __init__(self, model: Any, X: Any) -> None:
        self.rows = as_matrix(X, "X")
        self.settings = index_settings(model) | {"n_threads": model.n_jobs, "device": model.device}
        self.whole = None
        if self.rows.shape[1] >= _WIDE_COLUMNS:
            self.whole = self._index(self.rows)
        else:
            check_rows(self.rows, model.metric)

    def _index(self, rows: NDArray[Any]) -> Index:
        return Index(rows, copy=False, **self.settings)

    def leave_one_out(self, k: int) -> Fold:
        index = self._index(self.rows) if self.whole is None else self.whole
        return Fold(*index.search(None, k))

    def split(self, train: NDArray[np.intp], test: NDArray[np.intp], k: int) -> Fold:
        # Ties go to the earlier training row, so a mask serves only for rows in their own order.
        if (
            self.whole is not None
            and 2 * len(train) >= len(self.rows)
            and (np.diff(train) > 0).all()
        ):
            mask = np.zeros(len(self.rows), bool)
            mask[train] = True
            if not mask[test].any():
                distances, indices = self.whole.search(None, k, rows=test, mask=mask)
                return Fold(distances, (mask.cumsum() - 1)[indices])
        return Fold(*self._index(self.rows[train]).search(self.rows[test], k))


class EstimatorSearch:
    """Fits `preprocess` and the estimator to each fold, as cross_val_score would."""

    def __init__(self, model: Any, X: Any, y: Any, preprocess: Any) -> None:
        self.model, self.X, self.y, self.preprocess = model, X, y, preprocess
        if preprocess is None and uncovered(model, X) is None:
            check_rows(X, model.metric)

    def leave_one_out(self, k: int) -> Fold:
        model = clone(self.model).fit(self.X, self.y)
        distances, indices = model.kneighbors(None, k)
        return Fold(distances, indices, model, None, self.X, self.X)

    def split(self, train: NDArray[np.intp], test: NDArray[np.intp], k: int) -> Fold:
        rows, X_test = _safe_indexing(self.X, train), _safe_indexing(self.X, test)
        y, queries, preprocess = _safe_indexing(self.y, train), X_test, None
        if self.preprocess is not None:
            preprocess = clone(self.preprocess)
            rows = preprocess.fit_transform(rows, y)
            queries = preprocess.transform(X_test)
        elif self.model.metric == "precomputed":
            rows = _safe_indexing(rows, train, axis=1)
            queries = X_test = _safe_indexing(X_test, train, axis=1)
        model = clone(self.model).fit(rows, y)
        distances, indices = model.kneighbors(queries, k)
        return Fold(distances, indices, model, preprocess, X_test, queries)
