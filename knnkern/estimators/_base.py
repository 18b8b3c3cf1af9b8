"""Fitting and pickling. This is the only file that touches scikit-learn's private attributes."""

import inspect
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import StrOptions

from knnkern._engine.metrics import resolve_metric
from knnkern._engine.voting import encode_labels
from knnkern.estimators import _routing
from knnkern.index import PatientIndex

PICKLE_FORMAT = 1

Estimator = TypeVar("Estimator", bound=type)


def engine_estimator(cls: Estimator) -> Estimator:
    """Give `cls` its scikit-learn parent's parameters, `device`, and the engine's own metrics.

    scikit-learn reads parameters from the signature, so the parent's is extended, not restated.
    """
    parent: Any = cls.__bases__[-1]

    def __init__(self: Any, *args: Any, device: str = "cpu", **kwargs: Any) -> None:
        parent.__init__(self, *args, **kwargs)
        self.device = device

    signature = inspect.signature(parent.__init__)
    extra = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default="cpu")
    vars(__init__)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), extra]
    )
    __init__.__qualname__ = f"{cls.__name__}.__init__"
    constraints = parent._parameter_constraints
    extended: Any = cls
    extended.__init__ = __init__
    extended._parameter_constraints = constraints | {
        "metric": [*constraints["metric"], StrOptions(set(_routing.ENGINE_ONLY_METRICS))],
        "device": [str],
    }
    return cls


def refuse_masked(X: Any) -> None:
    """scikit-learn would drop the mask and use the values under it."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked cells; fill them or drop their rows")


def raise_in_both_wordings(error: ValueError, model: Any, X: Any) -> NoReturn:
    """Programs match scikit-learn's message for NaN and infinity; the engine's names the row."""
    try:
        if X is not None:
            assert_all_finite(X, estimator_name=type(model).__name__, input_name="X")
    except ValueError as familiar:
        raise ValueError(f"{familiar}\nThe first fault: {error}") from None
    raise error


def _is_plain(values: Any, n_axes: int, kinds: str) -> bool:
    is_array = type(values) is np.ndarray and values.ndim == n_axes
    return is_array and values.size > 0 and values.dtype.kind in kinds


class EngineEstimator:
    """Goes before a scikit-learn neighbour estimator in the bases, and keeps an Index for it."""

    # For a subclass whose __init__ was written for scikit-learn, and sets each parameter itself.
    device = "cpu"
    _given_dtype: str | None = None
    # None where scikit-learn's own search is in use, and before fitting.
    _index_settings: dict[str, Any] | None = None
    # The Index, after the (n_jobs, device) that it was built for.
    _built: tuple[Any, PatientIndex] | None = None

    def __init__(self, *args: Any, device: str = "cpu", **kwargs: Any) -> None:
        """What type checkers see; `engine_estimator` supplies each class's own."""

    def _fit(self: Any, X: Any, y: Any = None) -> Any:
        """Every parent's `fit` calls this once it has checked the parameters."""
        before = vars(self).copy()
        try:
            self._index_settings = self._built = None
            refuse_masked(X)
            _routing.warn_of_unused_p(self)
            reason = _routing.uncovered(self, getattr(X, "_fit_X", X))
            if isinstance(getattr(X, "_tree", X), BallTree | KDTree):
                reason = "a tree that scikit-learn built"
            if reason is None:
                self._fit_engine(X, y)
            else:
                _routing.check_fallback(self, reason)
                super()._fit(X, y)  # type: ignore[misc]
        except BaseException:
            # A refused or interrupted fit leaves the earlier one whole.
            self.__dict__ = before
            raise
        return self

    def _fit_engine(self: Any, X: Any, y: Any) -> None:
        settings = _routing.index_settings(self)
        if not self._store_plain_input(X, y):
            self._store_by_parent(X, y)
            # A DataFrame of sparse columns shows itself only once converted.
            if reason := _routing.uncovered(self, self._fit_X):
                _routing.check_fallback(self, reason)
                super()._fit(X, y)  # type: ignore[misc]
                return
        self._index_settings = settings
        try:
            index = self._index(copy=True)
        except ValueError as error:
            raise_in_both_wordings(error, self, self._rows)
        # Share the Index's copy, so that the rows are held once and the caller may edit X.
        self._rows, self._given_dtype = index.rows, self._rows.dtype.str

    def _store_by_parent(self: Any, X: Any, y: Any) -> None:
        if y is not None and not hasattr(y, "tocsr"):
            assert_all_finite(np.asarray(y), input_name="y")
        algorithm, metric = self.algorithm, self.metric
        engine_only = metric in _routing.ENGINE_ONLY_METRICS
        # As brute force the parent builds no tree, and the engine finds NaN as it reads the rows.
        self.algorithm, self.metric = "brute", "euclidean" if engine_only else metric
        with config_context(assume_finite=True):
            super()._fit(X, y)  # type: ignore[misc]
        self.algorithm, self.metric = algorithm, metric
        if engine_only:
            self.effective_metric_ = metric

    def _store_plain_input(self: Any, X: Any, y: Any) -> bool:
        """Set what `_store_by_parent` would, if the parent could have nothing to convert, refuse
        or warn of. Its checks take longer than a small fit and search together."""
        metric, params = self.metric, {}
        if not _is_plain(X, 2, "fiu") or self.metric_params is not None:
            return False
        if metric == "minkowski":
            if not self.p >= 1:
                return False
            metric = resolve_metric(metric, self.p).name
            params = {"p": self.p, "w": None} if metric == "minkowski" else {}
        tags = self.__sklearn_tags__()
        if tags.target_tags.required:
            classifies = tags.estimator_type == "classifier"
            if not _is_plain(y, 1, "iubU" if classifies else "fiu") or len(y) != len(X):
                return False
            if classifies:
                classes, y = encode_labels(y)
                if 2 * len(classes) > len(y):
                    return False
                self.classes_, self.outputs_2d_ = classes, False
            elif not np.isfinite(y).all():
                return False
            self._y = y
        vars(self).pop("feature_names_in_", None)
        self.effective_metric_, self.effective_metric_params_ = metric, params
        self.n_samples_fit_, self.n_features_in_ = X.shape
        self._fit_X, self._fit_method, self._tree = X, "brute", None
        return True

    @property
    def _fit_X(self) -> Any:
        """The rows as the parent stored them; the Index may keep their values in a smaller type."""
        if self._given_dtype is None:
            return self._rows
        return self._rows.astype(self._given_dtype, copy=False)

    @_fit_X.setter
    def _fit_X(self, rows: Any) -> None:
        self._rows = rows
        self._given_dtype = None

    def _index(self: Any, copy: bool = False) -> PatientIndex:
        """The Index, built anew after unpickling or a change of `n_jobs` or `device`."""
        wanted = (self.n_jobs, self.device)
        if self._built is None or self._built[0] != wanted:
            n_threads = _routing.threads_for(self.n_jobs)
            options = {"n_threads": n_threads, "device": self.device, "copy": copy}
            self._built = (wanted, PatientIndex(self._rows, **self._index_settings, **options))
        return self._built[1]

    def _targets(self: Any) -> NDArray[Any]:
        """The fitted targets; for a classifier, positions in `classes_`."""
        return self._y

    def __getstate__(self) -> dict[str, Any]:
        # The Index is left out: its rows are in the state already.
        state = dict(super().__getstate__())  # type: ignore[call-overload]
        state.pop("_built", None)
        return state | {"_knnkern_format": PICKLE_FORMAT}

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        state = dict(state)
        stored = state.pop("_knnkern_format")
        if stored > PICKLE_FORMAT:
            raise ValueError(
                f"this {type(self).__name__} was saved in format {stored}, and this release of "
                f"knnkern reads up to format {PICKLE_FORMAT}; upgrade knnkern"
            )
        super().__setstate__(state)  # type: ignore[misc]
        # A GPU's Index waits for the first search, so that the model opens where there is none.
        if self._index_settings is not None and self.device == "cpu":
            self._index()
