"""Sparse neighbour graphs in one call."""

from collections.abc import Callable
from typing import Any

from sklearn import config_context
from sklearn.neighbors import kneighbors_graph as _k_graph
from sklearn.neighbors import radius_neighbors_graph as _radius_graph

from knnkern.estimators._routing import ENGINE_ONLY_METRICS
from knnkern.estimators.unsupervised import NearestNeighbors


def _graph(
    build: Callable[..., Any], X: Any, reach: Any, mode: str, include_self: Any, **search: Any
) -> Any:
    """scikit-learn's functions accept a fitted estimator, and then use its search."""
    model = X if hasattr(X, "get_params") else NearestNeighbors(**search).fit(X)
    # Their check of the parameters would refuse the metrics that only the engine has.
    unchecked = True if search["metric"] in ENGINE_ONLY_METRICS else None
    with config_context(skip_parameter_validation=unchecked):
        return build(model, reach, mode=mode, include_self=include_self, **search)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to its k nearest, in a square CSR matrix.

    The parameters are those of `sklearn.neighbors.kneighbors_graph`.

    Examples
    --------
    >>> from knnkern import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [9]], 1, mode="distance").toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 8., 0.]])
    """
    search = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    return _graph(_k_graph, X, n_neighbors, mode, include_self, **search)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to those within a radius, in a square CSR matrix.

    The parameters are those of `sklearn.neighbors.radius_neighbors_graph`.

    Examples
    --------
    >>> from knnkern import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [9]], 2.0).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    search = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    return _graph(_radius_graph, X, radius, mode, include_self, **search)
