"""Choosing a search's route and threads."""

from typing import NamedTuple

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.segments import Segment, Settings

NEIGHBOR_BYTES = 16
# Threads that share out the rows each hold a whole result, up to this size in all.
MAX_PARTS_BYTES = 2**26
# A stretch of queries should take this many times as long as its pass over the rows.
PASSES_A_STRETCH = 8
# Stretches of the first length repay any pass. The second bounds a radius search's scratch.
AMPLE_STRETCH, LONGEST_STRETCH = 252, 4096
# From this many columns on, a stretch of queries that want the same rows verifies them together.
SHARED_COLUMNS = 64


class Plan(NamedTuple):
    """The first arguments of the kernels' `Search.run`."""

    route: int
    n_threads: int = 1
    split_rows: bool = False
    shortest: int = LONGEST_STRETCH
    longest: int = LONGEST_STRETCH


def plan(segments: tuple[Segment, ...], settings: Settings, n_queries: int, k: int) -> Plan:
    """Choose between tree and scan, and between sharing out the queries or the rows."""
    metric, routes = settings.metric, _kernels.active.Route
    per_pass = per_query = per_walk = 0.0
    for segment in segments:
        rows, components = segment.store.rows, segment.components
        n_rows, n_features = rows.shape
        width = len(components.basis) if components else n_features
        if segment.rows_visited:
            per_walk += costs.walk(segment.rows_visited, n_features, k)
        if components:
            per_query += costs.verify(metric, components.n_survivors, n_features, rows.itemsize)
        code_bytes = width if components else width * segment.store.code_size
        per_query += costs.sweep(metric, n_rows, code_bytes)
        if components or segment.store.codes is not None:
            per_pass += costs.read(n_rows * (code_bytes + 4))
        else:
            per_pass += costs.pack(n_rows, width)
    route = routes.PREFER_SCAN
    if per_walk and (
        segments[0].store.codes is None or per_walk * n_queries < per_pass + per_query * n_queries
    ):
        route, per_pass, per_query = routes.PREFER_TREE, 0, per_walk
    selecting = costs.select(metric, k, n_features) * n_queries
    total = per_pass + per_query * n_queries + selecting
    n_threads = costs.threads_for(total, settings.n_threads)
    if n_threads == 1 or not n_queries:
        return Plan(route)
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    by_queries = per_pass + (total - per_pass) / min(n_threads, n_queries)
    by_rows = (total - selecting) / n_threads + selecting
    few = n_queries * k * n_threads * NEIGHBOR_BYTES < MAX_PARTS_BYTES
    shortest = PASSES_A_STRETCH * (per_pass + costs.STRETCH) * n_queries / (total - per_pass)
    if n_features >= SHARED_COLUMNS and k * AMPLE_STRETCH > len(segments[0].rows):
        shortest = AMPLE_STRETCH
    split_rows = per_pass > 0 and few and by_rows < by_queries
    return Plan(route, n_threads, split_rows, min(1 + int(shortest), AMPLE_STRETCH))
