"""Choosing a search's route and threads."""
from knnkern._engine cimport costs

from collections import namedtuple

from knnkern import _kernels

cdef enum:
    # Threads that share out the rows each hold a whole result, up to this size in all.
    MAX_PARTS_BYTES = 1 << 26
    # A stretch of queries should take this many times as long as its pass over the rows, and as
    # the nanoseconds that it takes to set up.
    PASSES_A_STRETCH = 8
    STRETCH_SETUP = 500
    # This bounds a radius search's scratch.
    LONGEST_STRETCH = 4096
    # Queries share their candidates once each wants this many cells of an average row. Longer
    # rows than the second number do not lower the share that it takes.
    SHARED_CELLS_A_ROW = 8
    MAX_SHARED_COLUMNS = 320
    # Past these cells or this k, the scan of bytes is quicker, since it verifies nothing.
    MAX_ABREAST_BYTES = 1 << 13
    MAX_ABREAST_BYTE_K = 16
    # Ranking abreast has to beat a tree by this factor, as a tree copes better with repeated rows.
    TREE_PREFERENCE = 2
    GATHERING_SETUP = 100_000  # nanoseconds

NEIGHBOR_BYTES = 16
# A stretch of this length repays any pass.
AMPLE_STRETCH = 252
# The neighbours that a radius search is planned for.
TYPICAL_IN_RADIUS = 32

# The first arguments of the kernels' `Search.run`.
Plan = namedtuple("Plan", "route n_threads split_rows shortest longest")

cdef struct Times:
    double per_pass, per_query  # of a scan
    double per_walk  # for one query, in the trees


def plan(tuple segments, settings, double n_queries, k):
    """Choose the route, and whether to share out queries or rows. A radius search has no `k`."""
    metric, routes, store = settings.metric, _kernels.active.Route, segments[0].store
    cdef double n_rows, n_features, n_found = k or min(segments[0].n_alive, TYPICAL_IN_RADIUS)
    n_rows, n_features = store.rows.shape
    cdef Times times = scan_and_walk(segments, metric, n_found)
    cdef double per_pass = times.per_pass, total = per_pass + times.per_query * n_queries
    cdef double selecting = costs.select(metric, n_found, n_features) * n_queries, coding, abreast
    cdef bint is_scanned = n_rows >= <double>_kernels.active.MIN_SCREENED_ROWS
    cdef bint together = is_scanned and shares_rows(n_rows, n_features, n_found)
    route = scan = routes.PREFER_SCAN
    if not is_scanned:
        total += n_queries * n_rows * costs.verify_one(metric, n_features)
    if times.per_walk and (store.codes is None or times.per_walk * n_queries < total):
        route, per_pass, total = routes.PREFER_TREE, 0, times.per_walk * n_queries
    total += selecting
    if k and len(segments) == 1 and not together and suits_abreast(store, metric, n_queries, k):
        coding = costs.pack(n_rows, n_features)
        abreast = coding + costs.abreast(metric, n_rows, n_features, k, n_queries) * n_queries
        if abreast * (TREE_PREFERENCE if times.per_walk else 1) < total:
            route, per_pass, total = routes.PREFER_ABREAST, coding, abreast
    cdef Py_ssize_t n_threads = costs.threads_for(total, settings.n_threads) if n_queries else 1
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    cdef double by_queries = per_pass + (total - per_pass) / min(<double>n_threads, n_queries)
    cdef double by_rows = (total - selecting) / n_threads + selecting
    cdef bint few = n_queries * n_found * n_threads * <double>NEIGHBOR_BYTES < MAX_PARTS_BYTES
    cdef bint split_rows = n_threads > 1 and route is scan and few and by_rows < by_queries
    shortest = LONGEST_STRETCH if n_threads == 1 else AMPLE_STRETCH
    if n_threads > 1 and not together:
        shortest = min(shortest, 1 + int(
            PASSES_A_STRETCH * (per_pass + STRETCH_SETUP) * n_queries / (total - per_pass)
        ))
    return tuple.__new__(Plan, (route, n_threads, split_rows, shortest, LONGEST_STRETCH))


def gathering_pays(tuple segments, settings, double n_queries, k, double share):
    """Whether to copy out the share of the rows that a mask allows, and search just those."""
    cdef double n_rows = sum([segment.n_alive for segment in segments])
    cdef double n_features = segments[0].rows.shape[1], n_allowed = share * n_rows
    cdef Times times = scan_and_walk(segments, settings.metric, k or TYPICAL_IN_RADIUS)
    cdef double in_place = times.per_walk / share if times.per_walk else times.per_query
    # Gathering counts for more than its time, since it runs on one thread.
    cdef double gathering = GATHERING_SETUP + 3 * n_rows + 5 * costs.pack(n_allowed, n_features)
    return gathering < n_queries * (in_place - costs.sweep(settings.metric, n_allowed, n_features))


cdef bint shares_rows(double n_rows, double n_features, double k) noexcept:
    """Roughly, whether a long stretch of queries would verify its candidates together."""
    return min(n_features, <double>MAX_SHARED_COLUMNS) * k > SHARED_CELLS_A_ROW * n_rows


cdef bint suits_abreast(store, metric, double n_queries, k):
    kernels, rows = _kernels.active, store.rows
    if n_queries < max(8, kernels.QUERIES_A_VECTOR) or not kernels.allows_abreast(store, k):
        return False
    if 2 * (k + 1) >= len(rows):  # most rows would be verified in any case
        return False
    return rows.itemsize > 1 or not (
        metric.name == "cosine" or rows.size > MAX_ABREAST_BYTES or k > MAX_ABREAST_BYTE_K
    )


cdef Times scan_and_walk(tuple segments, metric, double k) except *:
    cdef Times times = Times(0, 0, 0)
    cdef double n_rows, n_features, code_bytes
    for segment in segments:
        store, components = segment.store, segment.components
        n_rows, n_features = store.rows.shape
        code_bytes = n_features * <int>store.code_size
        if segment.rows_visited:
            times.per_walk += costs.walk(segment.rows_visited, n_features, k)
        if components:
            code_bytes = len(components.basis)
            times.per_query += costs.verify(
                metric, components.n_survivors, n_features, store.rows.itemsize
            )
        times.per_query += costs.sweep(metric, n_rows, code_bytes)
        if components or store.uses_codes:
            times.per_pass += costs.read(n_rows * (code_bytes + 4))
        else:
            times.per_pass += costs.pack(n_rows, n_features)
    return times
