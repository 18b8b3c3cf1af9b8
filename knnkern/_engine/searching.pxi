# Running one search: ordering its queries, bounding its memory, and streaming a file.

cdef enum:
    # Ordering queries by leaf pays once the tree no longer fits in the cache.
    MIN_ROWS_TO_ORDER = 1 << 15
    MIN_QUERIES_TO_ORDER = 1 << 10
    # This bounds the memory for the queries' principal components.
    MAX_PROJECTED_QUERIES = 1 << 15
    # A result of this size needs no look at the memory. A radius search that could return more
    # is first tried on a few queries.
    SAFE_RESULT_BYTES = 1 << 26
    RADIUS_TRIAL_QUERIES = 16
    STRETCH_NEIGHBORS = 1 << 19  # that a stretch of its queries should then find


cdef find_in(tuple segments, Settings settings, Request request):
    """With radii, a Flat of up to k rows within them. Otherwise a Nearest: k must be allowed."""
    cdef Segment first = segments[0]
    cdef Py_ssize_t n_queries = request.n_queries, most = count_alive(segments)
    if request.k is not None and request.k < most:
        most = request.k
    cdef double most_bytes = <double>n_queries * most * NEIGHBOR_BYTES
    cdef bint is_large = most_bytes > SAFE_RESULT_BYTES
    if is_large and request.radii is None:
        check_nearest_fit(n_queries, most)
    if len(segments) > 1 and not first.store.is_checked:
        return stream(segments, settings, request)
    if first.components is not None and n_queries > MAX_PROJECTED_QUERIES:
        cuts = split(n_queries, ceil_divide(n_queries, MAX_PROJECTED_QUERIES))
        return join([find_in(segments, settings, request.part(slice(*cut))) for cut in cuts])
    cdef Plan chosen = plan(segments, settings, n_queries, request.n_wanted)
    if chosen.route == PREFER_SCAN and (finer := sharpened(first, settings, request)) is not first:
        segments = with_first(segments, finer)
        chosen = plan(segments, settings, n_queries, request.n_wanted)
    cdef bint may_overflow = False
    if is_large and request.radii is not None:
        keep_within_memory(chosen, segments, request, most)
        may_overflow = 2 * most_bytes > memory.total_memory()  # else `report` could refuse nothing
    # A batch starts at its first query's leaf, which in a long one is far from its last query's.
    if request.advance is not None or first.components is not None:
        chosen.longest = min(chosen.longest, AMPLE_STRETCH)
    if may_overflow or request.advance is not None:
        return run(segments, request, chosen, functools.partial(report, request.advance))
    return run(segments, request, chosen, None)


def report(advance, n_done, n_found):
    check_result_fits(n_found)
    if advance:
        advance(n_done)


cdef run(tuple segments, Request request, Plan chosen, on_progress):
    cdef Segment first = segments[0]
    order = projections = None
    if first.components is not None:
        projections = first.components.for_kernels(request.queries, chosen.n_threads)
        if projections:
            order = in_order_of(projections[len(projections) - 1])
    elif (
        chosen.route == PREFER_TREE and first.rows_visited
        and MIN_QUERIES_TO_ORDER <= request.n_queries < 2.0**32
        and first.rows.shape[0] >= MIN_ROWS_TO_ORDER
    ):
        if request.queries is first.rows:
            order = first.store.tree_order.astype(np.int64)
        else:
            order = in_order_of(first.store.find_leaves(request.queries, chosen.n_threads))
    return request.new_search(segments).run(
        chosen.route, chosen.n_threads, chosen.split_rows, chosen.shortest, chosen.longest, order,
        projections, on_progress,
    )


cdef in_order_of(leaves):
    """An order in which each query finds the cache warmed by the one before."""
    # Sorting numbers that hold the leaf and the query is several times faster than argsort.
    keys = leaves << 32
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


cdef int keep_within_memory(Plan chosen, tuple segments, Request request, double most) except -1:
    """Refuse a result that a trial shows to be too large, and size stretches to bound scratch."""
    cdef Request trial
    cdef double mean, n_queries = request.n_queries
    # Even a stretch whose queries find every row must fit.
    cdef double longest = max(
        32, <double>memory.total_memory() / (8.0 * chosen.n_threads * NEIGHBOR_BYTES * most)
    )
    if n_queries > 4 * RADIUS_TRIAL_QUERIES:
        trial = request.spaced(request.n_queries // RADIUS_TRIAL_QUERIES)
        mean = <double>len(run(segments, trial, chosen, None)[0]) / trial.n_queries
        check_result_fits(mean * n_queries)
        longest = max(1, min(longest, STRETCH_NEIGHBORS / (mean + 1)))
    if longest < n_queries:
        chosen.split_rows, chosen.longest = False, min(<Py_ssize_t>longest, chosen.longest)
    return 0


cdef stream(tuple segments, Settings settings, Request request):
    """Take one slice at a time through all the queries, so that a file is read only once."""
    k, radii, advance = request.k, request.radii, None
    if radii is None:
        radii = np.full(request.n_queries, np.inf)
    if request.advance is not None:
        advance = functools.partial(advance_by_share, request.advance, 1.0 / len(segments))
    found = find_in(segments[:1], settings, request.within(radii, advance))
    for segment in segments[1:]:
        distances, _, offsets = found
        if k is not None and len(distances) == k * request.n_queries:
            radii = distances[offsets[1:] - 1]
        more = find_in((segment,), settings, request.within(radii, advance))
        found = _kernels.active.merge([found, more], k)
        check_result_fits(len(found[0]))
    return as_lines(found, k) if request.radii is None else found


def advance_by_share(advance, share, n_done):
    advance(n_done * share)
