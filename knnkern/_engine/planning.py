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
# The neighbours that a radius search is planned for.
TYPICAL_IN_RADIUS = 32


class Plan(NamedTuple):
    """The first arguments of the kernels' `Search.run`."""

    route: int
    n_threads: int = 1
    split_rows: bool = False
    shortest: int = LONGEST_STRETCH
    longest: int = LONGEST_STRETCH


def plan(segments: tuple[Segment, ...], settings: Settings, n_queries: int, k: int | None) -> Plan:
    """Choose the route, and whether to share out queries or rows. A radius search has no `k`."""
    metric, routes, first = settings.metric, _kernels.active.Route, segments[0]
    n_found = k or min(first.n_alive, TYPICAL_IN_RADIUS)
    per_pass, per_query, per_walk = _scan_and_walk(segments, settings, n_found)
    selecting = costs.select(metric, n_found, first.rows.shape[1]) * n_queries
    route, scanning = routes.PREFER_SCAN, per_pass + per_query * n_queries
    if per_walk:
        if first.store.codes is None or per_walk * n_queries < scanning:
            route, per_pass, per_query = routes.PREFER_TREE, 0, per_walk
    elif k and first.store.is_fitted:
        abreast = costs.abreast(metric, first.rows, k, n_queries)
        if abreast * n_queries < scanning + selecting:
            route, per_pass, per_query = routes.PREFER_ABREAST, costs.pack(*first.rows.shape), abreast
            selecting = 0
    total = per_pass + per_query * n_queries + selecting
    n_threads = costs.threads_for(total, settings.n_threads)
    if n_threads == 1 or not n_queries:
        return Plan(route)
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    by_queries = per_pass + (total - per_pass) / min(n_threads, n_queries)
    by_rows = (total - selecting) / n_threads + selecting
    few = n_queries * n_found * n_threads * NEIGHBOR_BYTES < MAX_PARTS_BYTES
    split_rows = route == routes.PREFER_SCAN and few and by_rows < by_queries
    shortest = PASSES_A_STRETCH * (per_pass + costs.STRETCH) * n_queries / (total - per_pass)
    if costs.shares_rows(*first.rows.shape, 2 * n_found):
        shortest = AMPLE_STRETCH
    return Plan(route, n_threads, split_rows, min(1 + int(shortest), AMPLE_STRETCH))


def _scan_and_walk(
    segments: tuple[Segment, ...], settings: Settings, k: int
) -> tuple[float, float, float]:
    """A scan's times for each pass and for each query, and a query's time in the trees."""
    metric, per_pass, per_query, per_walk = settings.metric, 0.0, 0.0, 0.0
    for segment in segments:
        store, components = segment.store, segment.components
        n_rows, n_features = store.rows.shape
        code_bytes = len(components.basis) if components else n_features * store.code_size
        if segment.rows_visited:
            per_walk += costs.walk(segment.rows_visited, n_features, k)
        if components:
            itemsize = store.rows.itemsize
            per_query += costs.verify(metric, components.n_survivors, n_features, itemsize)
        per_query += costs.sweep(metric, n_rows, code_bytes)
        if components or store.codes is not None:
            per_pass += costs.read(n_rows * (code_bytes + 4))
        else:
            per_pass += costs.pack(n_rows, n_features)
    return per_pass, per_query, per_walk
