# Searching a few rows with the queries abreast: the float32 tile with its two sides exchanged.
#
# On so few rows, a query's time would go to choosing among its hits. Here each lane is a query,
# and keeps its least keys in order by minima and maxima alone. A key is a score whose lowest bits
# are replaced by the row's place. Cleared of those, it is still a lower bound.

cdef enum:
    ABREAST_STRIPS = 2  # fewer than a panel has, so that a small batch leaves few lanes idle
    ABREAST_QUERIES = ABREAST_STRIPS * LANES
    MAX_ABREAST_ROWS = 4096  # more would leave a key too few bits of its score
    MAX_ABREAST_K = 64
    MAX_ABREAST_CELLS = 1 << 20
    MAX_PLACES = 2 * MAX_ABREAST_K

cdef struct Ranking:
    const char* codes  # of the rows, unpacked
    const int32_t* rows
    Py_ssize_t n_rows, stride
    int32_t place_mask
    int32_t exact_below  # between rows of bytes, such keys hold the whole sum, and so break ties
    Py_ssize_t n_places
    int32_t keys[MAX_PLACES][ABREAST_QUERIES]  # each query's least, ascending down its column


cdef inline void rank_as(
    Norm norm, Tile* tile, const Screen* s, const char* panel, Ranking* ranking
) noexcept nogil:
    cdef vf32[TILE_QUERIES * ABREAST_STRIPS] sums
    cdef vi32[TILE_QUERIES] keys
    cdef vi32 held, score_bits = splat_i32(~ranking.place_mask)
    cdef Py_ssize_t place, row = 0, n_rows = ranking.n_rows, n_places = ranking.n_places
    cdef int i, strip
    cdef vf32 score
    while row < n_rows:
        for i in range(TILE_QUERIES):
            tile.queries[i] = ranking.codes + (row + i) * ranking.stride
        accumulate(&sums[0], tile, panel, s.strip_bytes, norm, NO_DOT, TILE_QUERIES, ABREAST_STRIPS)
        for strip in range(ABREAST_STRIPS):
            for i in range(TILE_QUERIES):
                score = sums[i * ABREAST_STRIPS + strip]
                keys[i] = bits_of(score)
                if norm == PRODUCTS:
                    keys[i] = ordered_lanes(bits_of(score * splat_f32(-2)))
                keys[i] = keys[i] & score_bits | splat_i32(<int32_t>(row + i))
                if norm == PRODUCTS and row + i >= n_rows:
                    keys[i] = splat_i32(INT32_MAX)
            for place in range(n_places):
                held = (<vi32*>ranking.keys[place])[strip]
                for i in range(TILE_QUERIES):
                    order_pair(&held, keys + i)
                (<vi32*>ranking.keys[place])[strip] = held
        row += TILE_QUERIES


cdef void rank_rows(
    Tile* tile, const Screen* s, const char* panel, Ranking* ranking
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(ranking.n_places * ABREAST_STRIPS):
        (<vi32*>ranking.keys)[i] = splat_i32(INT32_MAX)
    if s.norm == SQUARES:
        rank_as(SQUARES, tile, s, panel, ranking)
    elif s.norm == ABSOLUTES:
        rank_as(ABSOLUTES, tile, s, panel, ranking)
    elif s.norm == PRODUCTS:
        rank_as(PRODUCTS, tile, s, panel, ranking)
    else:
        rank_as(LARGEST, tile, s, panel, ranking)


cdef int code_rows(Worker* w, Ranking* ranking) except -1 nogil:
    """The last tile is filled up with rows at infinity."""
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Py_ssize_t i, row = 0, stride = rows.n_features * sizeof(float)
    cdef Py_ssize_t size = round_up((rows.n + TILE_QUERIES) * stride + w.screen.code_bytes, 4)
    cdef char* codes = <char*>reserve(&w.buffers[CODE_BUFFER], size + rows.n * sizeof(int32_t))
    cdef int32_t* allowed = <int32_t*>(codes + size)
    cdef Py_ssize_t n = next_allowed(w, &row, rows.n, rows.n, NULL, allowed)
    cdef Group group
    cdef double unit
    row = 0
    while row < n:
        row += encode_run(
            &w.screen, &w.ruler, rows, 0, allowed + row, n - row, codes + row * stride, stride,
            &group,
        )
        for i in range(group.n_rows if w.screen.norm == PRODUCTS else 0):
            w.screen.residual = max(w.screen.residual, group.residuals[i])
            w.screen.reach = max(w.screen.reach, group.squares[i])
    for i in range(TILE_QUERIES * rows.n_features):
        (<float*>(codes + n * stride))[i] = INFINITY
    ranking.codes, ranking.rows, ranking.n_rows, ranking.stride = codes, allowed, n, stride
    ranking.place_mask = 1
    while ranking.place_mask < n + TILE_QUERIES:
        ranking.place_mask = 2 * ranking.place_mask + 1
    ranking.exact_below = INT32_MIN
    if rows.dtype == U8 and not is_angular(w.ruler.metric):
        unit = w.screen.scale ** (2 if w.screen.norm == SQUARES else 1)
        ranking.exact_below = key_of(SINGLES, unit * 2.0**23 / (ranking.place_mask + 1))
    ranking.n_places = min(n, w.k + 2 + w.k // 8)
    return 0


cdef inline int verify_places(
    Worker* w, Query* q, const Ranking* ranking, Py_ssize_t column, Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(stop - start):
        w.chosen[i] = ranking.rows[ranking.keys[start + i][column] & ranking.place_mask]
    verify(w, q, &w.segment.shelf.rows, stop - start)
    for i in range(stop - start):
        offer_in_order(&q.best, w.distances[i], index_of(w.segment, w.chosen[i]))
    return 0


cdef inline int finish_query(
    Worker* w, Query* q, const Ranking* ranking, Py_ssize_t column, Probe* probe
) except -1 nogil:
    """After the first k, verify any others that could count. Give up if the last place could."""
    cdef Py_ssize_t first = min(w.k, ranking.n_places), stop = first
    q.gave_up = False
    if first and ranking.keys[first - 1][column] < ranking.exact_below:
        if is_bytes(&w.ruler, &w.queries, q.row):
            return 0
    if w.screen.norm == PRODUCTS:
        probe.shift = reduce(
            PRODUCTS, w.screen.centre, as_doubles(&w.queries, q.row, w.ruler.row),
            w.ruler.n_features,
        )
    cdef int32_t limit = ranking.place_mask | key_of(SINGLES, score_limit(
        &w.screen, &w.ruler, probe, slack_of(&w.screen, &w.ruler, probe), q.best.limit
    ))
    while stop < ranking.n_places and ranking.keys[stop][column] <= limit:
        stop += 1
    q.gave_up = stop == ranking.n_places < ranking.n_rows
    if stop > first and not q.gave_up:
        verify_places(w, q, ranking, column, first, stop)
    return 0


cdef inline bint can_go_abreast(const Shelf* shelf, Py_ssize_t k) noexcept nogil:
    cdef const Rows* rows = &shelf.rows
    return (
        rows.n <= MAX_ABREAST_ROWS and rows.n * rows.n_features <= MAX_ABREAST_CELLS
        and k <= MAX_ABREAST_K and (shelf.metric <= CHEBYSHEV or is_angular(shelf.metric))
        and offers(shelf, SINGLES)
    )


def allows_abreast(Store store not None, Py_ssize_t k):
    """A self-search looks for one row more."""
    return can_go_abreast(&store.shelf, k + 1)


cdef Py_ssize_t scan_abreast(Worker* w, Query** batch, Py_ssize_t n_queries) except -1 nogil:
    """Search the whole segment for the worker's queries, which must be in order.

    Return how many gave up; they come first.
    """
    cdef Screen* s = &w.screen
    cdef Py_ssize_t i, n, first = 0, n_failed = 0
    cdef double[ABREAST_QUERIES] squares
    cdef Ranking ranking
    s[0] = w.segment.shelf.screens[<int>SINGLES]
    s.panel_rows, w.tile.n_words = ABREAST_QUERIES, s.n_words
    reserve_chosen(w, MAX_PLACES)
    code_rows(w, &ranking)
    cdef Screen own = s[0]  # the queries' frame
    cdef Probe probe = plain_probe(0)
    if s.norm == PRODUCTS:
        # One gain serves all. Queries of quite another scale than the rows' have a wide slack.
        probe.gain, probe.nearest = s.scale, -INFINITY
        own = product_frame(s, &w.ruler, w.segment.shelf.origin, &probe)
    cdef char* panel = <char*>reserve(&w.buffers[BLOCK_BUFFER], packed_bytes(s, 1))
    # Rows with many ties defeat this route, and the first queries show it.
    while first < n_queries and 3 * n_failed <= first + 16:
        n = min(n_queries - first, <Py_ssize_t>ABREAST_QUERIES)
        own.residual = 0
        pack(&own, &w.ruler, &w.queries, first, NULL, n, panel, NULL, squares, w.buffers)
        rank_rows(&w.tile, s, panel, &ranking)
        # Each loop is one long chain of steps a query. Apart, they overlap from query to query.
        for i in range(n):
            if batch[first + i].best.size:
                settle(&batch[first + i].best, &w.buffers[SORT_BUFFER])
            verify_places(w, batch[first + i], &ranking, i, 0, min(w.k, ranking.n_places))
        for i in range(n):
            probe.stats = Code(own.residual, squares[i], 0)
            finish_query(w, batch[first + i], &ranking, i, &probe)
            n_failed += batch[first + i].gave_up
        spend(w.seat, n * sweep_time(s, ranking.n_rows))
        first += n
    for i in range(first, n_queries):
        batch[i].gave_up = True
    return bring_forward(w, batch, n_queries, starts_afresh)


QUERIES_A_VECTOR = LANES
