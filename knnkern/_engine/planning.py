"""Choosing a search's route and threads."""

from typing import NamedTuple

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.metrics import Metric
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
# Queries share their candidates once each wants this many cells of an average row. Longer rows
# than the second number do not lower the share that it takes.
SHARED_CELLS_A_ROW, MAX_SHARED_COLUMNS = 8, 320
MIN_ABREAST_QUERIES = max(8, _kernels.active.QUERIES_A_VECTOR)
# Past these cells or this k, the scan of bytes is quicker, since it verifies nothing.
MAX_ABREAST_BYTES, MAX_ABREAST_BYTE_K = 2**13, 16
# Ranking abreast has to beat a tree by this factor, since a tree copes better with repeated rows.
TREE_PREFERENCE = 2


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
    n_rows, n_features = first.rows.shape
    n_found = k or min(first.n_alive, TYPICAL_IN_RADIUS)
    per_pass, per_query, per_walk = _scan_and_walk(segments, settings, n_found)
    selecting = costs.select(metric, n_found, n_features) * n_queries
    route, scanning = routes.PREFER_SCAN, per_pass + per_query * n_queries
    if per_walk and (first.store.codes is None or per_walk * n_queries < scanning):
        route, per_pass, per_query = routes.PREFER_TREE, 0, per_walk
    total = per_pass + per_query * n_queries + selecting
    if k and len(segments) == 1 and _suits_abreast(first, metric, n_queries, k):
        coding = costs.pack(n_rows, n_features)
        abreast = coding + costs.abreast(metric, n_rows, n_features, k, n_queries) * n_queries
        if abreast * (TREE_PREFERENCE if per_walk else 1) < total:
            route, per_pass, total = routes.PREFER_ABREAST, coding, abreast
    n_threads = costs.threads_for(total, settings.n_threads)
    if n_threads == 1 or not n_queries:
        return Plan(route)
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    by_queries = per_pass + (total - per_pass) / min(n_threads, n_queries)
    by_rows = (total - selecting) / n_threads + selecting
    few = n_queries * n_found * n_threads * NEIGHBOR_BYTES < MAX_PARTS_BYTES
    split_rows = route == routes.PREFER_SCAN and few and by_rows < by_queries
    shortest = PASSES_A_STRETCH * (per_pass + costs.STRETCH) * n_queries / (total - per_pass)
    if _shares_rows(first, n_found):
        shortest = AMPLE_STRETCH
    return Plan(route, n_threads, split_rows, min(1 + int(shortest), AMPLE_STRETCH))


def _shares_rows(segment: Segment, k: int) -> bool:
    """Roughly, whether a long stretch of queries would verify its candidates together."""
    n_rows, n_features = segment.rows.shape
    return min(n_features, MAX_SHARED_COLUMNS) * k > SHARED_CELLS_A_ROW * n_rows


def _suits_abreast(segment: Segment, metric: Metric, n_queries: int, k: int) -> bool:
    rows = segment.rows
    if n_queries < MIN_ABREAST_QUERIES or not _kernels.active.allows_abreast(segment.store, k):
        return False
    if rows.itemsize == 1 and (
        metric.name == "cosine" or rows.size > MAX_ABREAST_BYTES or k > MAX_ABREAST_BYTE_K
    ):
        return False
    return not _shares_rows(segment, k)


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
        if components or store.uses_codes:
            per_pass += costs.read(n_rows * (code_bytes + 4))
        else:
            per_pass += costs.pack(n_rows, n_features)
    return per_pass, per_query, per_walk
