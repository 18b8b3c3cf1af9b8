# Choosing a search's route and threads.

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
    AMPLE_STRETCH = 252  # repays any pass
    TYPICAL_IN_RADIUS = 32  # the neighbours that a radius search is planned for

cdef struct Times:
    double per_pass, per_query  # of a scan
    double per_walk  # for one query, in the trees


@cython.final
cdef class Plan:
    """The first arguments of the kernels' `Search.run`."""

    cdef public int route
    cdef public Py_ssize_t n_threads, shortest, longest
    cdef public bint split_rows


def plan(tuple segments, Settings settings, double n_queries, Py_ssize_t k):
    """Choose the route, and whether to share out queries or rows. Within a radius, `k` is 0."""
    cdef Segment first = segments[0]
    cdef Metric metric = settings.code
    cdef double n_rows = first.rows.shape[0], n_features = first.rows.shape[1]
    cdef double n_found = k or min(first.n_alive, TYPICAL_IN_RADIUS)
    cdef Times times = scan_and_walk(segments, metric, n_found)
    cdef double per_pass = times.per_pass, total = per_pass + times.per_query * n_queries
    cdef double selecting = costs.select(metric, n_found, n_features) * n_queries, coding, abreast
    cdef bint is_screened = not has_few_rows(first.rows)
    cdef bint together = is_screened and shares_rows(n_rows, n_features, n_found)
    cdef Plan chosen = Plan.__new__(Plan)
    chosen.route, chosen.shortest, chosen.longest = PREFER_SCAN, LONGEST_STRETCH, LONGEST_STRETCH
    if not is_screened:
        total += n_queries * n_rows * costs.verify_one(metric, n_features)
    if times.per_walk and (times.per_walk * n_queries < total or first.store.codes is None):
        chosen.route, per_pass, total = PREFER_TREE, 0, times.per_walk * n_queries
    total += selecting
    if k and len(segments) == 1 and not together and suits_abreast(first, metric, n_queries, k):
        coding = costs.pack(n_rows, n_features)
        abreast = coding + costs.abreast(metric, n_rows, n_features, k, n_queries) * n_queries
        if abreast * (TREE_PREFERENCE if times.per_walk else 1) < total:
            chosen.route, per_pass, total = PREFER_ABREAST, coding, abreast
    chosen.n_threads = costs.threads_for(total, settings.n_threads) if n_queries else 1
    if chosen.n_threads == 1:
        return chosen
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    cdef double n_threads = chosen.n_threads
    cdef double by_queries = per_pass + (total - per_pass) / min(n_threads, n_queries)
    cdef double by_rows = (total - selecting) / n_threads + selecting
    cdef bint few = n_queries * n_found * n_threads * NEIGHBOR_BYTES < MAX_PARTS_BYTES
    chosen.split_rows = chosen.route == PREFER_SCAN and few and by_rows < by_queries
    cdef double enough = PASSES_A_STRETCH * (per_pass + STRETCH_SETUP) * n_queries
    enough = AMPLE_STRETCH if together else 1 + enough / (total - per_pass)
    chosen.shortest = <Py_ssize_t>min(enough, <double>AMPLE_STRETCH)
    return chosen


def gathering_pays(tuple segments, Settings settings, Request request):
    """Whether to copy out the rows that its mask allows, and search just those."""
    cdef double n_rows = count_alive(segments), n_features = (<Segment>segments[0]).rows.shape[1]
    cdef double share = request.allowed_share, n_allowed = share * n_rows
    cdef Times times = scan_and_walk(segments, settings.code, request.n_wanted or TYPICAL_IN_RADIUS)
    cdef double in_place = times.per_walk / share if times.per_walk else times.per_query
    cdef double spared = in_place - costs.sweep(settings.code, n_allowed, n_features)
    # Gathering counts for more than its time, since it runs on one thread.
    cdef double gathering = GATHERING_SETUP + 3 * n_rows + 5 * costs.pack(n_allowed, n_features)
    return gathering < request.n_queries * spared


cdef bint shares_rows(double n_rows, double n_features, double k) noexcept:
    """Roughly, whether a long stretch of queries would verify its candidates together."""
    return min(n_features, <double>MAX_SHARED_COLUMNS) * k > SHARED_CELLS_A_ROW * n_rows


cdef bint suits_abreast(Segment segment, Metric metric, double n_queries, Py_ssize_t k) except -1:
    cdef cnp.ndarray rows = segment.rows
    if n_queries < 8 or n_queries < costs.level().queries_a_vector:
        return False
    if 2 * (k + 1) >= rows.shape[0]:  # most rows would be verified in any case
        return False
    if cnp.PyArray_ITEMSIZE(rows) == 1:
        if metric == COSINE or count_cells(rows) > MAX_ABREAST_BYTES or k > MAX_ABREAST_BYTE_K:
            return False
    return _kernels.active.allows_abreast(segment.store, k)


cdef Times scan_and_walk(tuple segments, Metric metric, double k) except *:
    cdef Times times = Times(0, 0, 0)
    cdef double n_rows, n_features, code_bytes
    cdef Segment segment
    for segment in segments:
        n_rows, n_features = segment.rows.shape[0], segment.rows.shape[1]
        if segment.rows_visited:
            times.per_walk += costs.walk(segment.rows_visited, n_features, k)
        if segment.components is None:
            code_bytes = n_features * <int>segment.store.code_size
        else:
            code_bytes = len(segment.components.basis)
            times.per_query += costs.verify(
                metric, segment.components.n_survivors, n_features,
                cnp.PyArray_ITEMSIZE(segment.rows),
            )
        times.per_query += costs.sweep(metric, n_rows, code_bytes)
        if segment.components is not None or segment.store.uses_codes:
            times.per_pass += costs.read(n_rows * (code_bytes + 4))
        else:
            times.per_pass += costs.pack(n_rows, n_features)
    return times
