"""select_k: check the request, and run the folds."""

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import _safe_indexing, assert_all_finite, indexable
from sklearn.utils.multiclass import check_classification_targets

from knnkern._engine.inputs import check_k, check_threads
from knnkern._engine.metrics import resolve_metric
from knnkern._engine.voting import encode_labels
from knnkern.estimators import KNeighborsClassifier, KNeighborsRegressor
from knnkern.estimators._routing import uncovered
from knnkern.selection.folds import EstimatorSearch, Fold, IndexSearch
from knnkern.selection.result import KSelection
from knnkern.selection.scoring import ROW_SCORES, predictions, scorer_scores

_MODELS = {"classification": KNeighborsClassifier, "regression": KNeighborsRegressor}
# Whole numbers with more distinct values than this are as likely to be amounts as labels.
_MOST_INFERRED_CLASSES = 100


def select_k(
    X: Any,
    y: Any,
    k_values: Iterable[int],
    cv: Any = 5,
    metric: Any = "euclidean",
    weights: Any = "uniform",
    scoring: Any = None,
    task: str | None = None,
    preprocess: Any = None,
    groups: Any = None,
    *,
    p: float = 2,
    n_threads: int | None = None,
    device: str = "cpu",
) -> KSelection:
    """Cross-validate every k in `k_values` from one search a fold.

    The scores are those of `cross_val_score` on `KNeighborsClassifier` or `KNeighborsRegressor`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    k_values : iterable of int
    cv : int, splitter, iterable of (train, test) or "loo", default=5
        A number gives unshuffled folds, stratified for classification. "loo" leaves out one row
        at a time, from a single search unless there is a `preprocess`.
    metric : str or callable, default="euclidean"
        Any metric of the estimators.
    weights : {"uniform", "distance"} or callable, default="uniform"
    scoring : str or callable, default=None
        A scikit-learn scorer. The default is accuracy, or R² for regression. R² is undefined on
        one row, so leave-one-out regression defaults to "neg_mean_squared_error".
    task : {"classification", "regression"}, default=None
        Inferred from `y`: fractions mean regression, and labels or up to 100 distinct whole
        numbers mean classification.
    preprocess : transformer, default=None
        A scaler, say. It is cloned and fitted on each training fold.
    groups : array-like of shape (n_rows,), default=None
        For a splitter such as `GroupKFold`.
    p : float, default=2
        The power of "minkowski".
    n_threads : int, default=None
        None uses the available cores.
    device : {"cpu", "cuda"}, default="cpu"

    Returns
    -------
    KSelection
        With `best_k`, `k_values`, `mean_scores`, `fold_scores` and `plot()`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from knnkern import select_k
    >>> result = select_k(*load_iris(return_X_y=True), range(1, 16), cv=10)
    >>> result.best_k, round(result.best_score, 2)
    (13, 0.98)
    """
    ks = _check_k_values(k_values)
    targets, task = _read_targets(y, task)
    if np.shape(y) != targets.shape or not hasattr(y, "iloc"):
        y = targets
    if metric == "precomputed" and not hasattr(X, "tocsr"):
        X = np.asarray(X)
    X, y, groups = indexable(X, y, groups)
    splitter = _read_cv(cv, targets, task, groups)
    loo = isinstance(splitter, LeaveOneOut)
    scorer, name = _read_scoring(scoring, task, loo)
    model = _MODELS[task](
        weights=weights, metric=metric, p=p, n_jobs=check_threads(n_threads), device=device
    )
    covered = uncovered(model, X) is None
    if covered:
        resolve_metric(metric, p)

    row_score = None if callable(scoring) or targets.ndim > 1 else ROW_SCORES.get((task, name))
    n_classes = None
    if row_score and task == "classification":
        classes, targets = encode_labels(targets)
        n_classes = len(classes)
    search: IndexSearch | EstimatorSearch
    if row_score and covered and preprocess is None:
        search = IndexSearch(model, X)
    else:
        search = EstimatorSearch(model, X, y, preprocess)

    def score_rows(fold: Fold, train: Any, test: Any) -> NDArray[Any]:
        assert row_score is not None
        return row_score(targets[test], predictions(fold, ks, weights, targets[train], n_classes))

    def score(fold: Fold, train: Any, test: Any) -> Any:
        if row_score:
            return score_rows(fold, train, test).mean(axis=1)
        return scorer_scores(fold, ks, scorer, _safe_indexing(y, test))

    if loo and preprocess is None:
        fold = search.leave_one_out(check_k(max(ks), len(targets) - 1, among="other rows"))
        if row_score:
            scores = score_rows(fold, slice(None), slice(None)).T
        else:
            scores = np.array([score(_one_row(fold, row), None, [row]) for row in range(len(y))])
    else:
        splits = _splits(splitter, X, y, groups, max(ks))
        scores = np.array([score(search.split(*split, max(ks)), *split) for split in splits])
    return _result(ks, scores, task, name)


def _check_k_values(k_values: Any) -> list[int]:
    ks = [check_k(k, None) for k in k_values] if np.iterable(k_values) else []
    if not ks:
        raise ValueError(f"k_values must list the k to try, such as range(1, 16); got {k_values!r}")
    return ks


def _read_targets(y: Any, task: str | None) -> tuple[NDArray[Any], str]:
    """`y` as an array, and the task that was asked for or that it implies."""
    if task is not None and task not in _MODELS:
        raise ValueError(f"task must be 'classification' or 'regression'; got {task!r}")
    targets = np.asarray(y)
    if targets.ndim not in (1, 2) or not targets.size:
        raise ValueError(f"y must hold a target for each row of X; got shape {targets.shape}")
    if targets.shape[1:] == (1,):
        targets = targets.ravel()
    if targets.dtype.kind == "O":
        if all(isinstance(value, Real) for value in targets.flat):
            targets = np.array(targets.tolist())
        elif not all(isinstance(value, str) for value in targets.flat):
            raise ValueError("y has missing values or mixed types; drop or convert those rows")
    assert_all_finite(targets, input_name="y")
    if task is None:
        task = _infer_task(targets, str(getattr(y, "dtype", "")) == "category")
    if task == "classification" and targets.dtype.kind == "f":
        check_classification_targets(targets)
    if task == "regression" and targets.dtype.kind not in "fiub":
        raise ValueError(f"regression needs numbers in y, not {targets.dtype}; check task")
    return targets, task


def _infer_task(targets: NDArray[Any], categorical: bool) -> str:
    if categorical or targets.dtype.kind not in "fiu":
        return "classification"
    if (targets % 1).any():
        return "regression"
    n_values = len(np.unique(targets))
    if n_values > _MOST_INFERRED_CLASSES:
        raise ValueError(
            f"y holds {n_values} distinct whole numbers, which could be labels or amounts; "
            "pass task='classification' or task='regression'"
        )
    return "classification"


def _read_cv(cv: Any, targets: NDArray[Any], task: str, groups: Any) -> Any:
    if isinstance(cv, str):
        if cv != "loo":
            raise ValueError(f"cv must be a number of folds, a splitter or 'loo'; got {cv!r}")
        cv = LeaveOneOut()
    if isinstance(cv, LeaveOneOut) and groups is not None:
        raise ValueError("leave-one-out takes no groups; pass cv=LeaveOneGroupOut()")
    return check_cv(cv, targets, classifier=task == "classification")


def _read_scoring(scoring: Any, task: str, loo: bool) -> tuple[Any, str]:
    """The scorer and its name."""
    if scoring is None and task == "classification":
        scoring = "accuracy"
    elif scoring is None:
        scoring = "neg_mean_squared_error" if loo else "r2"
    if callable(scoring):
        return scoring, getattr(scoring, "__name__", None) or repr(scoring)
    if not isinstance(scoring, str):
        raise ValueError(f"scoring must be one scorer, or the name of one; got {scoring!r}")
    return get_scorer(scoring), scoring


def _splits(
    splitter: Any, X: Any, y: Any, groups: Any, k: int
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Each fold's rows as positions, even where they were given as masks or counted backwards."""
    rows = np.arange(len(y))
    for number, (train, test) in enumerate(splitter.split(X, y, groups)):
        if not len(test) or not len(rows[test]):
            raise ValueError(f"fold {number} of cv has no test rows")
        train = rows[train] if len(train) else rows[:0]
        check_k(k, len(train), among=f"training rows in fold {number}")
        yield train, rows[test]


def _one_row(fold: Fold, row: int) -> Fold:
    X_test = _safe_indexing(fold.X_test, [row])
    return Fold(fold.distances[[row]], fold.indices[[row]], fold.model, None, X_test, X_test)


def _result(ks: list[int], scores: NDArray[Any], task: str, scoring: str) -> KSelection:
    if not len(scores):
        raise ValueError("cv gave no folds; a generator of splits can be used only once")
    result = KSelection(np.array(ks), np.ascontiguousarray(scores.T, np.float64), task, scoring)
    if np.isnan(result.mean_scores).all():
        raise ValueError(
            f"{scoring} is NaN on some fold for every k; use larger folds, or another scoring"
        )
    return result
