"""Building a kd-tree in parallel, and judging whether it would beat the scan."""

from typing import Any

from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.metrics import Metric
from knnkern._engine.rows import spaced_sample

TREE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine")
# `auto` tries no tree on more columns than this, and needs no trial up to the second number.
MAX_TRIAL_COLUMNS = 48
SURE_COLUMNS = 3
MIN_QUERIES, MIN_ROWS = 32, 256
TRIAL_ROWS, TRIAL_QUERIES, TRIAL_K = 2048, 24, 8


def plant_tree(store: Any, n_threads: int | None) -> None:
    """Give a fitted store its tree."""
    store.plant(costs.threads_for(costs.plant(*store.rows.shape) / 4, n_threads))


def rows_visited(store: Any) -> float:
    """How many rows a search of this store's tree scores, for a query like its rows."""
    if store.tree_order is None:
        return 0
    kernels = _kernels.active
    queries = spaced_sample(store.rows, TRIAL_QUERIES)
    k = min(TRIAL_K, len(store.rows))
    search = kernels.Search(((store, 0, None, None),), queries, k)
    search.run(kernels.Route.PREFER_TREE)
    return search.rows_visited / len(queries)


def tree_pays(rows: NDArray[Any], metric: Metric, n_queries: int) -> bool:
    """Whether building and walking a tree beats the scan, for so many queries."""
    n_rows, n_features = rows.shape
    if n_queries < MIN_QUERIES or n_features > MAX_TRIAL_COLUMNS or metric.name not in TREE_METRICS:
        return False
    if n_features == 1 and metric.name == "cosine":
        return True  # there are three directions, and a tree keeps equal rows together
    if n_rows < MIN_ROWS:
        return False
    scan = costs.sweep(metric, n_rows, n_features) * n_queries + costs.pack(n_rows, n_features)
    planting = costs.plant(n_rows, n_features)
    # Directions can be closer than float32 resolves, and then a tree prunes nothing.
    is_sure = n_features <= SURE_COLUMNS and (metric.name != "cosine" or rows.itemsize == 1)
    if not is_sure:
        planting += 2 * costs.plant(min(n_rows, TRIAL_ROWS), n_features)
    budget = (scan - planting) / n_queries
    if budget < costs.walk(_kernels.active.TREE_LEAF_ROWS * min(n_features, 6), n_features):
        return False
    if is_sure:
        return True
    sample = _kernels.active.Store(spaced_sample(rows, TRIAL_ROWS), metric.code, metric.p)
    sample.fit(sample.rows)
    plant_tree(sample, 1)
    visited = rows_visited(sample)
    # A tree that prunes nothing grows with the rows; one that prunes well hardly does.
    growth = (n_rows / len(sample.rows)) ** (0.9 * visited / len(sample.rows))
    return costs.walk(visited * growth, n_features) < budget
