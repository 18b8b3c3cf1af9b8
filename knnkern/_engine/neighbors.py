"""Search results: their size, joining them, and the one merge by (distance, index)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine.memory import check_fits

NEIGHBOR_BYTES = 16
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


def join(parts: list[Any]) -> Any:
    """Pairs of arrays or Flats for consecutive stretches, as one."""
    if len(parts) == 1:
        return parts[0]
    if len(parts[0]) == 2:
        return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    check_result_fits(sum(len(part[0]) for part in parts))
    return concatenate(parts)


def check_nearest_fit(n_queries: int, k: int) -> None:
    check_fits(n_queries * k * NEIGHBOR_BYTES, "the result", "lower k, or search in pieces")


def check_result_fits(n_found: float) -> None:
    # Joining the parts holds the result twice.
    check_fits(
        2 * n_found * NEIGHBOR_BYTES,
        f"about {n_found:,.0f} neighbours",
        "lower the radius, set max_neighbors, or use search",
    )
