"""Fast top-k in NumPy, for the peers that only give blocks of scores."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from asv_bench.benchmarks.synthetic import Matrix

Result = TypeVar("Result")
BLOCK_QUERIES = 250


def map_blocks(work: Callable[[Matrix], Result], queries: Matrix, threads: int) -> list[Result]:
    """Run `work` on even blocks of queries, a thread a block."""
    n_blocks = min(len(queries), threads * math.ceil(len(queries) / BLOCK_QUERIES / threads))
    if n_blocks == 1:
        return [work(queries)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, np.array_split(queries, n_blocks)))


def smallest(scores: Matrix, k: int) -> tuple[Matrix, Matrix]:
    """The k smallest of each row and their columns, in no order.

    They all lie in the k strided groups with the smallest minima, so one vectorised pass over
    the scores leaves little for argpartition to do.
    """
    n_queries, n_columns = scores.shape
    depth = math.isqrt(n_columns // (4 * k))
    if depth < 3:
        k = min(k, n_columns)
        columns = np.argpartition(scores, k - 1, axis=1)[:, :k]
        return np.take_along_axis(scores, columns, 1), columns
    n_groups = n_columns // depth
    grouped = depth * n_groups
    minima = scores[:, :grouped].reshape(n_queries, depth, n_groups).min(axis=1)
    groups = np.argpartition(minima, k - 1, axis=1)[:, :k]
    members = (groups[:, None] + np.arange(0, grouped, n_groups)[:, None]).reshape(n_queries, -1)
    rest = np.broadcast_to(np.arange(grouped, n_columns), (n_queries, n_columns - grouped))
    columns = np.hstack([members, rest])
    values = scores.ravel().take(columns + np.arange(n_queries)[:, None] * n_columns)
    best = np.argpartition(values, k - 1, axis=1)[:, :k]
    return np.take_along_axis(values, best, 1), np.take_along_axis(columns, best, 1)


def nearest(
    score: Callable[[Matrix, int], Matrix], starts: range, queries: Matrix, k: int, threads: int
) -> tuple[Matrix, Matrix]:
    """Sorted best scores and rows; `score(block, start)` covers one stretch of rows."""

    def search_block(block: Matrix) -> tuple[Matrix, Matrix]:
        parts = [smallest(score(block, start), k) for start in starts]
        values = np.hstack([part[0] for part in parts])
        rows = np.hstack([part[1] + start for part, start in zip(parts, starts, strict=True)])
        order = np.argsort(values, axis=1)[:, :k]
        return np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)

    values, rows = zip(*map_blocks(search_block, queries, threads), strict=True)
    return np.vstack(values), np.vstack(rows)
