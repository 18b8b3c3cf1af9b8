"""`kneighbors` and `radius_neighbors`: by the engine where it can, else by the parent."""

import itertools
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from knnkern.estimators._base import EngineEstimator, raise_in_both_wordings, refuse_masked
from knnkern.estimators._routing import check_fallback


def _needs_no_check(model: Any, X: Any) -> NDArray[Any] | None:
    """`X` as an array if validate_data, which takes longer than a small search, would pass it."""
    columns = getattr(X, "columns", None)
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        if type(X) not in (np.ndarray, list):
            return None
    elif columns is None or list(columns) != names.tolist():
        return None
    queries = np.asarray(X)
    fits = queries.shape[1:] == (getattr(model, "n_features_in_", None),) and len(queries)
    return queries if fits and queries.dtype.kind in "fiub" else None


def _ask_engine(model: Any, method: str, X: Any, reach: Any) -> Any:
    """Call a method of the model's Index, or return None where the parent has to search."""
    refuse_masked(X)
    if model._index_settings is None:
        if hasattr(model, "n_samples_fit_"):
            check_fallback(model, "the input or metric that this model was fitted with")
        return None
    queries = None if X is None else _needs_no_check(model, X)
    if queries is None and X is not None:
        queries = validate_data(model, X, accept_sparse="csr", reset=False, ensure_all_finite=False)
        if hasattr(queries, "tocsr"):
            check_fallback(model, "sparse input")
            if model.algorithm.endswith("_tree"):
                raise ValueError(
                    f"{model.algorithm} does not work with sparse matrices; "
                    "pass X.toarray(), or algorithm='auto'"
                )
            return None
    try:
        return getattr(model._index(), method)(queries, reach)
    except ValueError as error:
        raise_in_both_wordings(error, model, queries)


class KSearch(EngineEstimator):
    def kneighbors(
        self: Any, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest fitted rows, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            None asks for each fitted row's neighbours among the others.
        n_neighbors : int, default=None
            Overrides the estimator's own.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        # The parent refuses a bad k, or an unfitted model, before it searches.
        if isinstance(k, Integral) and 0 < int(k) <= vars(self).get("n_samples_fit_", 0) - (
            X is None
        ):
            found = _ask_engine(self, "search", X, k)
            if found is not None:
                return found if return_distance else found[1]
        return super().kneighbors(X, k, return_distance)  # type: ignore[misc]


def _stretches(values: NDArray[Any], offsets: NDArray[np.int64]) -> NDArray[np.object_]:
    parts = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(parts, dtype=object, count=len(offsets) - 1)


class RadiusSearch(EngineEstimator):
    def radius_neighbors(
        self: Any,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted rows within a radius, its edge included.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            None asks for each fitted row's neighbours among the others.
        radius : float or array-like of shape (n_queries,), default=None
            Overrides the estimator's own.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Order each query's rows by distance and then by index, not by index alone.

        Returns
        -------
        distances : ndarray of shape (n_queries,), holding an array for each query
            Only with `return_distance`.
        indices : ndarray of shape (n_queries,), holding an array for each query
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        found = _ask_engine(self, "search_radius", X, self.radius if radius is None else radius)
        if found is None:
            return super().radius_neighbors(X, radius, return_distance, sort_results)  # type: ignore[misc]
        distances, indices, offsets = found
        if not sort_results:
            # scikit-learn's brute force gives index order, and programs have come to rely on it.
            starts = np.repeat(np.arange(len(offsets) - 1) * self.n_samples_fit_, np.diff(offsets))
            if return_distance:
                order = (starts + indices).argsort()
                distances, indices = distances[order], indices[order]
            else:
                indices = np.sort(starts + indices) - starts
        neighbors = _stretches(indices, offsets)
        return (_stretches(distances, offsets), neighbors) if return_distance else neighbors
