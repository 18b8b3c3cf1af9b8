"""Search results, and the one merge by (distance, index)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels

Nearest = tuple[NDArray[np.float64], NDArray[np.int64]]
# Distances, indices and offsets: query i owns offsets[i]:offsets[i + 1].
Flat = tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]


def merge_nearest(parts: Sequence[Nearest], k: int) -> Nearest:
    """The best k of each line of several (m, width) results, or all if there are fewer."""
    k = min(k, sum(distances.shape[1] for distances, _ in parts))
    flat = [
        (
            np.ascontiguousarray(distances, np.float64),
            np.ascontiguousarray(indices, np.int64),
            np.arange(len(distances) + 1, dtype=np.int64) * distances.shape[1],
        )
        for distances, indices in parts
    ]
    return as_lines(_kernels.active.merge(flat, k), k)


def as_lines(found: Flat, k: int) -> Nearest:
    distances, indices, offsets = found
    return distances.reshape(len(offsets) - 1, k), indices.reshape(len(offsets) - 1, k)


def concatenate(parts: Sequence[Flat]) -> Flat:
    """Join the results for consecutive stretches of queries."""
    distances, indices, offsets = zip(*parts, strict=True)
    counts = np.concatenate([[0], *map(np.diff, offsets)])
    return np.concatenate(distances), np.concatenate(indices), np.cumsum(counts, dtype=np.int64)
