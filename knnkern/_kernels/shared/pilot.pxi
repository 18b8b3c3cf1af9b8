# Guessing each query's final limit from a sample of the panels, with no branch and no verifying.
#
# The least score in each of some buckets of rows is kept, and the k-th best row is expected below
# the bucket of a suitable rank. A guess that proves too low costs a second scan.


cdef inline Py_ssize_t pilot_rank(Py_ssize_t k, Py_ssize_t stride) noexcept nogil:
    """More of the k best rows than a sample of one panel in `stride` is at all likely to hold."""
    cdef double expected = <double>k / stride
    return min(k, <Py_ssize_t>(expected + 4 * sqrt(expected) + 2.5))


cdef Py_ssize_t pilot_stride(Py_ssize_t k, double full_time) noexcept nogil:
    """A thinner sample is quicker, but its guess lets more hits through."""
    cdef Py_ssize_t stride = 1, best = 1
    cdef double time, least = INFINITY
    while HIT_TIME * stride < least:
        time = full_time / stride + HIT_TIME * stride * pilot_rank(k, stride)
        if time < least:
            best, least = stride, time
        stride *= 2
    return best


cdef int fill_buckets(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t first, Py_ssize_t stride,
    Py_ssize_t n_panels, Py_ssize_t n_slots,
) except -1 nogil:
    """A query's buckets are its first keys: `n_slots` panels' worth."""
    cdef const Screen* s = &w.screen
    cdef Py_ssize_t i, lane, done, sampled = 0, block = panels_per_block(s)
    cdef vi32* least
    cdef int slot, n
    for i in range(n_queries):
        for lane in range(n_slots * s.panel_rows):
            batch[i].keys[lane] = INT32_MAX
    w.tile.keep_all = True
    while sampled < n_panels:
        done = 0
        while done < n_queries:
            n = load_group(w, batch + done, n_queries - done)
            for i in range(sampled, min(n_panels, sampled + block)):
                sweep(&w.tile, s, first + i * stride, first + i * stride + 1)
                for slot in range(n):
                    least = <vi32*>(
                        batch[done + slot].keys + <uint32_t>i % <uint32_t>n_slots * s.panel_rows
                    )
                    for lane in range(s.panel_rows // LANES):
                        least[lane] = min_i32(
                            least[lane], keys_of(s.precision, &w.tile.scores[slot], lane)
                        )
            done += n
        sampled += block
        spend(w.seat, n_queries * sweep_time(s, min(block, n_panels) * s.panel_rows))
    w.tile.keep_all = False
    return 0


cdef int pack_sample(
    Worker* w, Py_ssize_t start, Py_ssize_t stride, Py_ssize_t n_panels
) except -1 nogil:
    cdef Screen* s = &w.screen
    cdef Py_ssize_t i, size = s.panel_rows
    reserve_strips(w, n_panels * size)
    for i in range(n_panels):
        pack(
            s, &w.ruler, &w.segment.shelf.rows, start + i * stride * size, NULL, size,
            <char*>w.tile.strips + packed_bytes(s, i * size),
            <int32_t*>w.tile.biases + i * size if w.tile.biases else NULL, NULL, w.buffers,
        )
    return 0


cdef int pilot(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop,
    bint is_packed,
) except -1 nogil:
    cdef const Screen* s = &w.screen
    cdef Py_ssize_t i, n_rows = stop - start, panel_rows = s.panel_rows
    if 6 * w.k > n_rows or s.precision == DOUBLES:
        return 0
    cdef double time = sweep_time(s, n_rows) + n_rows / 10
    if not is_packed:
        time += packing_time(w, n_rows) / n_queries
    cdef Py_ssize_t stride = pilot_stride(w.k, time), first = start // panel_rows
    if not is_packed:
        stride = max(stride, 1 + n_rows // panel_rows // panels_per_block(s))
    cdef Py_ssize_t rank = pilot_rank(w.k, stride), n_panels = n_rows // panel_rows // stride
    cdef Py_ssize_t n_slots = min(round_up(6 * rank, panel_rows), w.capacity) // panel_rows
    cdef Py_ssize_t n_hits, n_foretold = 16 + 2 * rank * stride
    cdef Query* q
    n_slots = min(n_slots, n_panels)
    if n_slots * panel_rows < 2 * rank:
        return 0
    if not is_packed:
        pack_sample(w, start, stride, n_panels)
        widen_slack(w, batch, n_queries)
        first, stride = 0, 1
    fill_buckets(w, batch, n_queries, first, stride, n_panels, n_slots)
    for i in range(n_queries):
        q = batch[i]
        q.guess = expected_limit(w, q, key_at_rank(q.keys, n_slots * panel_rows, rank, rank / 8))
        # Many more hits than the guess foretells are ties, or follow from a sample cut short.
        n_hits = n_foretold if q.probe.exact else w.capacity if is_packed else 4 * w.interval
        q.tighten_at = min(w.capacity, n_hits)
        apply_guess(w, q)
    return 0
