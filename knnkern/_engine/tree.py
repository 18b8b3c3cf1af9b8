"""Building a kd-tree in parallel, and judging whether it would beat the scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.chunks import spaced_sample
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import run_tasks, split

TREE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine")
MAX_TREE_ROWS = 2**31 - 1
# `auto` tries no tree on more columns than this, and needs no trial up to the second number.
MAX_TRIAL_COLUMNS = 48
SURE_COLUMNS = 3
TRIAL_ROWS, TRIAL_QUERIES, TRIAL_K = 2048, 24, 8
# Longer stretches are split before they become a task, so that Ctrl-C is seen in time.
MAX_SUBTREE_CELLS = 2**22


def plant_tree(store: Any, n_threads: int) -> None:
    """Give a fitted store its tree."""
    n_rows, n_features = store.rows.shape
    n_threads = costs.threads_for(costs.plant(n_rows, n_features) / 4, n_threads)
    multiple = _kernels.active.ROW_MULTIPLE
    records = np.empty((n_rows + multiple, (n_features + 4) // 4 * 4), np.float32)
    records[n_rows:] = 0
    chunks = split(n_rows, max(n_threads, records.size // MAX_SUBTREE_CELLS), multiple)
    boxes = np.array(run_tasks(lambda rows: store.write_records(records, *rows), chunks, n_threads))
    longest = n_rows if n_threads == 1 else n_rows // (3 * n_threads)
    longest = max(min(longest, MAX_SUBTREE_CELLS // records.shape[1]), 1024)
    (nodes,) = _grow(store, records, [(0, n_rows)], longest, 64, n_threads)
    store.allocate_tree(nodes, np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)]))
    run_tasks(lambda rows: store.pack_tree(records, *rows), chunks, n_threads)


def _grow(
    store: Any,
    records: NDArray[np.float32],
    stretches: list[tuple[int, int]],
    longest: int,
    levels_left: int,
    n_threads: int,
) -> list[NDArray[Any]]:
    """Each stretch's nodes. Long stretches are split once, and their halves grown together."""

    def is_last(stretch: tuple[int, int]) -> bool:
        return stretch[1] - stretch[0] <= longest or not levels_left

    def grow(stretch: tuple[int, int]) -> NDArray[Any]:
        return store.grow_tree(records, *stretch, is_last(stretch))

    trees = run_tasks(grow, stretches, n_threads)
    # A node of equal rows has no column, and no children.
    roots = [i for i, tree in enumerate(trees) if not is_last(stretches[i]) and tree[0][0] >= 0]
    if roots:
        halves = []
        for i in roots:
            middle = int(trees[i]["middle"][0])
            halves += [(stretches[i][0], middle), (middle, stretches[i][1])]
        below = _grow(store, records, halves, longest, levels_left - 1, n_threads)
        for i, left, right in zip(roots, below[::2], below[1::2], strict=True):
            trees[i]["right"] = 1 + len(left)
            trees[i] = np.concatenate([trees[i], left, right])
    return trees


def rows_visited(store: Any) -> float:
    """How many rows a search of this store's tree scores, for a query like its rows."""
    kernels = _kernels.active
    queries = spaced_sample(store.rows, TRIAL_QUERIES)
    k = min(TRIAL_K, len(store.rows))
    search = kernels.Search(((store, 0, None, None),), queries, k, kernels.Route.PREFER_TREE)
    search.run_all()
    return search.rows_visited / len(queries)


def tree_pays(rows: NDArray[Any], metric: Metric, n_queries: int) -> bool:
    """Whether building and walking a tree beats the scan, for so many queries."""
    n_rows, n_features = rows.shape
    if metric.name not in TREE_METRICS or n_features > MAX_TRIAL_COLUMNS or n_rows > MAX_TREE_ROWS:
        return False
    scan = costs.sweep(metric, n_rows, n_features) * n_queries + costs.pack(n_rows, n_features)
    planting = costs.plant(n_rows, n_features)
    if n_features > SURE_COLUMNS:
        planting += 2 * costs.plant(min(n_rows, TRIAL_ROWS), n_features)
    budget = (scan - planting) / max(n_queries, 1)
    if budget < costs.walk(_kernels.active.TREE_LEAF_ROWS * min(n_features, 6), n_features):
        return False
    if n_features <= SURE_COLUMNS:
        return True
    sample = _kernels.active.Store(spaced_sample(rows, TRIAL_ROWS), metric.code, metric.p)
    sample.fit(sample.rows)
    plant_tree(sample, 1)
    visited = rows_visited(sample)
    # A tree that prunes nothing grows with the rows; one that prunes well hardly does.
    growth = (n_rows / len(sample.rows)) ** (0.9 * visited / len(sample.rows))
    return costs.walk(visited * growth, n_features) < budget
