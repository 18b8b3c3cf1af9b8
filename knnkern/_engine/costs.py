"""Rough times in nanoseconds on one core. They choose routes, and never change an answer."""

from typing import Any

from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import resolve_threads

# The least work that repays bringing in a helper thread.
HAND_OFF = 6_000
CACHE_BYTES = _kernels.cpu.l2_bytes()
# Taking up a stretch of queries.
STRETCH = 500
# The queries that an index is built for. It adapts if many more come, or with a larger k.
EXPECTED_QUERIES, EXPECTED_K = 1000, 10


def read(n_bytes: float) -> float:
    return n_bytes / 30


def copy(n_cells: int) -> float:
    return n_cells * 0.1


def pack(n_rows: float, n_features: int) -> float:
    return n_rows * (min(4, 1.5 + n_features / 16) + 0.2 * n_features)


def sweep_of_a_byte() -> float:
    return 0.15 / _kernels.active.ROW_MULTIPLE


def sweep_of_a_second_byte() -> float:
    """What 16-bit codes add. It is less where bytes have no instruction of their own."""
    return sweep_of_a_byte() * (0.6 if _kernels.active.NARROWS_QUERIES else 1)


def sweep(metric: Metric, n_rows: float, n_features: int) -> float:
    """One query against packed rows."""
    if metric.name == "minkowski":
        return n_rows * (1 + 0.1 * n_features)
    return 7 * n_rows**0.5 + n_rows * (21 + n_features) * sweep_of_a_byte()


def select(metric: Metric, k: int, n_features: int) -> float:
    """Finding and verifying one query's neighbours among its hits."""
    per_cell = 3 if metric.name == "minkowski" else 0.15
    return 250 + k * (25 + per_cell * n_features)


def abreast(metric: Metric, n_rows: int, n_features: int, k: int, n_queries: int) -> float:
    """One of so many queries that are ranked side by side, with its selection."""
    lanes = _kernels.active.QUERIES_A_VECTOR
    ranking = n_rows * (1.6 * n_features + 2.25 * k + 7) * 0.115 * (1 / lanes + 1 / n_queries)
    return 80 + ranking + k * verify_one(metric, n_features)


def verify_one(metric: Metric, n_features: int) -> float:
    """A row that is in the cache."""
    return 10 + n_features * (0.11 if metric.name == "cosine" else 0.07)


def verify(metric: Metric, n_rows: float, n_features: int, itemsize: int) -> float:
    """Rows that a loose screen lets through, with the hits that come with them."""
    per_cell = 0.04 * itemsize + (0.4 if metric.name == "cosine" else 0.1 * (itemsize > 1))
    return n_rows * (25 + n_features * per_cell)


def verify_among(metric: Metric, rows: NDArray[Any]) -> float:
    """One of these rows, from wherever they fit."""
    if rows.nbytes <= CACHE_BYTES:
        return verify_one(metric, rows.shape[1])
    return verify(metric, 1, rows.shape[1], rows.itemsize)


def project(n_rows: float, n_features: int, width: int) -> float:
    per_row = n_features * width * 0.8 / _kernels.active.ROW_MULTIPLE
    return pack(n_rows, n_features) + n_rows * per_row


def plant(n_rows: int, n_features: int) -> float:
    return 3000 + n_rows * (2 + n_rows.bit_length() * (0.1 + 0.2 * n_features))


def walk(rows_visited: float, n_features: int, k: int = 10) -> float:
    """One query in a tree, where about ten neighbours take `rows_visited`."""
    return rows_visited * (k / 10) ** 0.45 * (2 + 0.08 * n_features)


def threads_for(time: float, n_threads: int | None) -> int:
    """Few enough threads that each has more to do than joining in costs."""
    if time < 2 * HAND_OFF:
        return 1
    # The caller wakes the helpers one by one, so each has to repay the delay to all the others.
    return min(resolve_threads(n_threads), 1 + int((time / HAND_OFF) ** 0.5))
