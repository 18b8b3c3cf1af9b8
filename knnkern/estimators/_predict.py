"""Weights and predictions as scikit-learn defines them, from the engine's voting.

Messages that scikit-learn also has keep its words, since programs match and filter them.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern._engine import voting
from knnkern._kernels.votes import majority_vote


class Neighborhoods(NamedTuple):
    """Arrays of shape (m, k), or flat ones in which query i owns offsets[i]:offsets[i + 1]."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64] | None
    offsets: NDArray[np.int64] | None = None


def weigh(found: tuple[NDArray[Any], NDArray[Any]], weights: Any) -> Neighborhoods:
    """Apply the `weights` parameter to what `kneighbors` or `radius_neighbors` returned."""
    distances, indices = found
    ragged = indices.ndim == 1
    offsets = np.cumsum([0, *map(len, indices)]) if ragged else None
    flatten: Any = np.concatenate if ragged else np.asarray
    indices = flatten(indices)
    if callable(weights):
        values = weights(distances)
        if values is not None:
            values = np.broadcast_to(flatten(values), indices.shape).astype(np.float64)
    elif weights == "distance":
        values = voting.inverse_distance_weights(flatten(distances), offsets)
    elif weights in ("uniform", None):
        values = None
    else:
        raise ValueError(f"weights must be 'uniform', 'distance' or a callable; got {weights!r}")
    return Neighborhoods(indices, values, offsets)


def _check_some_weight(near: Neighborhoods) -> None:
    if near.offsets is None and near.weights is not None and not near.weights.any(axis=1).all():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to "
            "avoid this case if you are using a user-defined function."
        )


def winners(near: Neighborhoods, codes: NDArray[Any], n_classes: int) -> NDArray[np.intp]:
    """The winning code for each query among its k neighbours."""
    _check_some_weight(near)
    return majority_vote(codes[near.indices], n_classes, near.weights)


def shares(near: Neighborhoods, codes: NDArray[Any], n_classes: int) -> NDArray[np.float64]:
    """Each class's share of each query's votes; all 0 where there are none."""
    _check_some_weight(near)
    votes = voting.tally(codes[near.indices], n_classes, near.weights, near.offsets)
    totals = votes.sum(axis=1, keepdims=True)
    return votes / np.where(totals == 0, 1, totals)


def means(near: Neighborhoods, targets: NDArray[Any]) -> NDArray[Any]:
    """The mean target of each query's neighbours; NaN, with a warning, where there are none."""
    found = targets[near.indices]
    if found.dtype.kind == "O":
        found = found.astype(np.float64)
    if near.offsets is not None and not np.diff(near.offsets).all():
        warnings.warn(
            "One or more samples have no neighbors within specified radius; predicting NaN.",
            stacklevel=3,
        )
    return voting.mean_target(found, near.weights, near.offsets)
