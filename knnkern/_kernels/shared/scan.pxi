# Visiting every row of a segment: through a screen, block by block, or directly.

cdef enum:
    DIRECT_BLOCK_ROWS = 512
    FIRST_BLOCK_ROWS = 512

ctypedef int (*Verdict)(Worker* w, Query* q) except -1 nogil


cdef inline Py_ssize_t bring_forward(
    Worker* w, Query** batch, Py_ssize_t n_queries, Verdict has_more_to_do
) except -1 nogil:
    """Move the queries that have more to do to the front, and return how many they are."""
    cdef Py_ssize_t i, n_left = 0
    for i in range(n_queries):
        if has_more_to_do(w, batch[i]):
            batch[i], batch[n_left] = batch[n_left], batch[i]
            n_left += 1
    return n_left


cdef int goes_on(Worker* w, Query* q) except -1 nogil:
    """If later rows cannot help it, finish it."""
    if not q.gave_up and not has_only_copies(w, q):
        return True
    drain(w, q)
    return False


cdef int starts_afresh(Worker* w, Query* q) except -1 nogil:
    """If it gave up, make it ready to see this segment again."""
    if q.gave_up:
        forget_from(&q.best, w.segment.first_index)
    return q.gave_up


cdef inline bint any_gave_up(Query** batch, Py_ssize_t n_queries) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_queries):
        if batch[i].gave_up:
            return True
    return False


cdef int check_rest(Worker* w, Py_ssize_t row, Py_ssize_t stop) except -1 nogil:
    """Refuse what packing the remaining rows would have refused."""
    cdef Rows* rows = <Rows*>&w.segment.shelf.rows
    cdef Py_ssize_t first, longest = rows_per_block(rows)
    while row < stop:
        first = row
        while row < min(stop, first + longest) and is_allowed(w, row):
            row += 1
        if row == first:
            row += 1
        else:
            check_block(rows, first, row, w.seat)
        spend(w.seat, measuring_time(&w.ruler, row - first))
    return 0


cdef int scan_rows(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop,
    const Codes* codes,
) except -1 nogil:
    cdef Screen* s = &w.screen
    cdef Py_ssize_t i, n_wanted, n_blocks = 0, n_begun = n_queries
    cdef Py_ssize_t row = start, end = stop, home = start
    cdef Py_ssize_t block_rows = panels_per_block(s) * s.panel_rows
    cdef double residual, reach
    cdef Stretch stretch
    cdef Repeat* repeats = NULL
    block_rows = min(block_rows, round_up(stop - start, s.panel_rows))
    if codes and start < codes.home < stop:
        row = home = codes.home // s.panel_rows * s.panel_rows
    while row < end and n_queries:
        # Short first blocks show, before much is packed, whether the screen filters.
        n_wanted = block_rows if codes else min(block_rows, row - start + FIRST_BLOCK_ROWS)
        n_wanted = round_up(n_wanted, s.panel_rows)
        # Judge a screen by the rows seen, and a few thousand at least. Starting at home brings
        # most candidates first.
        w.rows_seen = stop - start
        if w.in_order:
            w.rows_seen = min(stop - start, row - start + max(n_wanted, 4 * MIN_CANDIDATES))
        if codes:
            stretch = Stretch(row // s.panel_rows, 0, 0, NULL)
            row = stretch.n_rows = min(end, row + block_rows)
            stretch.stop_panel = round_up(row, s.panel_rows) // s.panel_rows
            if row == stop:
                row, end = start, home
        else:
            residual, reach = s.residual, s.reach
            # No screen can tell equal rows apart, so surplus copies are left out.
            if not repeats and count_ties(w, batch, n_queries) > REPEAT_COST * (row - start):
                repeats = no_repeats(w)
            pack_stretch(w, &row, stop, n_wanted, repeats, &stretch)
            if s.residual > residual or (s.norm == PRODUCTS and s.reach > reach):
                widen_slack(w, batch, n_queries)
        if s.error:
            sweep_boxes(w, &stretch)
        else:
            sweep_stretch(w, batch, n_queries, &stretch)
        n_blocks += 1
        if w.in_order and row < end and count_ones(n_blocks) == 1:  # ever more rarely, to be cheap
            for i in range(n_queries):
                verify_copies(w, batch[i])
        n_queries = bring_forward(w, batch, n_queries, goes_on)
    # A query that gave up has a finer screen read the rest.
    if not w.segment.shelf.checked and not any_gave_up(batch, n_begun):
        check_rest(w, row, stop)
    w.rows_seen = stop - start
    n_wanted = w.k
    while are_shared(w, batch, n_queries, stop - start, n_wanted):
        verify_together(w, batch, n_queries, start, stop, n_wanted)
        n_wanted = next_round(n_wanted)
    for i in range(n_queries):
        drain(w, batch[i])
    return 0


cdef Py_ssize_t scan(
    Worker* w, const Screen* screen, const Codes* codes, Query** batch, Py_ssize_t n_queries,
    Py_ssize_t start, Py_ssize_t stop,
) except -1 nogil:
    """Search rows through one screen, on `codes` or else packing as it goes.

    Return how many queries gave up; they come first.
    """
    cdef Py_ssize_t i, n_missed
    begin_screen(w, screen, batch, n_queries, n_queries)
    w.order = codes.order if codes else NULL
    w.in_order = not w.order
    if codes:
        w.tile.strips, w.tile.biases = codes.strips, codes.biases
    if screen.error:
        watch_boxes(w, batch, n_queries)
    for i in range(n_queries):
        begin_query(w, batch[i])
        if stop - start <= 4 * w.interval:
            batch[i].tighten_at = w.capacity  # too few rows for a limit to repay its finding
    if w.is_sharp and not w.mask and batch[0].best.limit == INFINITY:
        pilot(w, batch, n_queries, start, stop, codes != NULL)
    scan_rows(w, batch, n_queries, start, stop, codes)
    n_missed = bring_forward(w, batch, n_queries, guessed_wrong)
    if n_missed:
        scan_rows(w, batch, n_missed, start, stop, codes)
    return bring_forward(w, batch, n_queries, starts_afresh)


cdef inline Py_ssize_t direct_block_rows(const Rows* rows) noexcept nogil:
    """A vector's worth are measured side by side, which matters more than the cache does."""
    cdef Py_ssize_t fewest = WIDE_LANES if rows.plain else 1
    return max(fewest, min(<Py_ssize_t>DIRECT_BLOCK_ROWS, rows_per_block(rows)))


cdef int scan_directly(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    """Measure every allowed row. For a query or two, that is cheaper than packing."""
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Py_ssize_t i, j, n, first, row = start, block_rows = direct_block_rows(rows)
    cdef Rows block
    reserve_chosen(w, block_rows)
    w.aimed_at = -1
    while row < stop and n_queries:
        first, n = row, block_rows
        # Short first blocks find the cutoff that spares these two their powers and divisions.
        if w.ruler.metric == MINKOWSKI or w.ruler.metric == COSINE:
            n = min(n, 2 * (room_for(w.k) + row - start))
        n = next_allowed(w, &row, min(stop, row + n), n, NULL, w.chosen)
        view_plainly(rows, first, row, &w.buffers[COPY_BUFFER], &block)
        for j in range(n):
            w.chosen[j] -= <int32_t>first
        for i in range(n_queries):
            verify(w, batch[i], &block, n)
            if i == 0 and not w.segment.shelf.checked:
                check_measured(&w.ruler, &block, w.distances, n)
            offer_chosen(w, batch[i], n, first)
    return 0
