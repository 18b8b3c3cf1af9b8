"""From neighbours to predictions: selection in a distance matrix, weights, tallies and means.

Neighbourhoods are the rows of an (m, k) array or, where `offsets` is given, the stretches
offsets[i]:offsets[i + 1] of a flat one. Labels are codes from 0 to n_classes - 1, in sorted order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern._engine.inputs import check_k
from knnkern._kernels.votes import encode_small_labels

# Sized so that a block and its temporaries stay in cache.
_BLOCK_CELLS = 2**17


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each label's place among them."""
    small = encode_small_labels(labels) if labels.dtype.kind in "iu" else None
    return small or np.unique(labels, return_inverse=True)


def nearest_in_matrix(matrix: NDArray[Any], k: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The k smallest entries of each row and their columns, ordered by (distance, index)."""
    n_queries, n_rows = matrix.shape
    k = check_k(k, n_rows)
    distances = np.empty((n_queries, k), matrix.dtype)
    indices = np.empty((n_queries, k), np.int64)
    step = max(1, _BLOCK_CELLS // n_rows)
    for start in range(0, n_queries, step):
        block = matrix[start : start + step]
        missing = np.isnan(block.min(axis=1))
        if missing.any():
            raise ValueError(
                f"row {start + missing.argmax()} of the distance matrix contains NaN; "
                "clip squared distances at 0 before the root, and fill missing values"
            )
        columns = _smallest_columns(block, k)
        found = np.take_along_axis(block, columns, axis=1)
        order = found.argsort(axis=1, kind="stable")
        distances[start : start + step] = np.take_along_axis(found, order, axis=1)
        indices[start : start + step] = np.take_along_axis(columns, order, axis=1)
    return distances, indices


def _smallest_columns(block: NDArray[Any], k: int) -> NDArray[np.intp]:
    """Ascending columns of each row's k smallest entries; a tie at the edge goes to the first."""
    edge = np.partition(block, k - 1, axis=1)[:, k - 1 : k]
    kept = block <= edge
    if np.count_nonzero(kept) > k * len(block):
        tied = block == edge
        places = k - np.count_nonzero(block < edge, axis=1, keepdims=True)
        kept &= ~tied | (tied.cumsum(axis=1) <= places)
    return np.flatnonzero(kept).reshape(-1, k) % block.shape[1]


def _owners(neighbors: NDArray[Any], offsets: NDArray[Any] | None) -> NDArray[np.intp]:
    """The query that each neighbour belongs to, in a shape that broadcasts against them."""
    if offsets is None:
        return np.arange(len(neighbors))[:, None]
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def inverse_distance_weights(
    distances: NDArray[Any], offsets: NDArray[Any] | None = None
) -> NDArray[Any]:
    """1 / distance, except that neighbours at distance 0 share all of their query's weight."""
    with np.errstate(divide="ignore", over="ignore"):
        weights = 1.0 / distances
    exact = np.isinf(weights)
    if not exact.any():
        return weights
    if offsets is None:
        decided = exact.any(axis=1, keepdims=True)
    else:
        owners = _owners(distances, offsets)
        decided = np.bincount(owners, exact)[owners] > 0
    return np.where(decided, exact, weights)


def tally(
    codes: NDArray[Any],
    n_classes: int,
    weights: NDArray[Any] | None = None,
    offsets: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """The votes for each class, as (m, n_classes). Weights are added in neighbour order."""
    n_queries = len(codes) if offsets is None else len(offsets) - 1
    cells = (_owners(codes, offsets) * n_classes + codes).ravel()
    votes = np.bincount(cells, None if weights is None else weights.ravel(), n_queries * n_classes)
    return votes.reshape(n_queries, n_classes)


def mean_target(
    targets: NDArray[Any], weights: NDArray[Any] | None = None, offsets: NDArray[Any] | None = None
) -> NDArray[Any]:
    """The mean of the neighbours' targets, which may have a last axis of outputs.

    A query with no neighbours, or with no weight, gets NaN.
    """
    if offsets is None and weights is None:
        return targets.mean(axis=1)
    if weights is None:
        weights = np.ones(len(targets))
    if targets.ndim > weights.ndim:
        outputs = np.moveaxis(targets, -1, 0)
        return np.stack([mean_target(output, weights, offsets) for output in outputs], axis=1)
    one_class = np.zeros(targets.shape, np.intp)
    totals = tally(one_class, 1, targets * weights, offsets)
    with np.errstate(invalid="ignore"):
        return (totals / tally(one_class, 1, weights, offsets)).ravel()
