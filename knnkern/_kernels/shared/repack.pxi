# Packing rows for the moment, without those that are not allowed or that repeat too often.

cdef enum:
    REPEAT_SLOTS = 4096
    REPEAT_COST = 4  # of looking for a row's twins, in verifications

cdef struct Repeat:
    Py_ssize_t row, count


cdef Py_ssize_t count_ties(const Worker* w, Query** batch, Py_ssize_t n) noexcept nogil:
    """Roughly, the rows that these queries have verified or noted only because they tie."""
    cdef Py_ssize_t i, count = 0
    for i in range(n if w.k < UNLIMITED else 0):
        count += batch[i].wasted + batch[i].count if batch[i].has_ties else 0
    return count


cdef Repeat* no_repeats(Worker* w) except NULL nogil:
    cdef Py_ssize_t size = REPEAT_SLOTS * sizeof(Repeat)
    return <Repeat*>memset(reserve(&w.buffers[REPEAT_BUFFER], size), 0, size)


cdef bint is_repeat(Worker* w, Repeat* repeats, Py_ssize_t row) noexcept nogil:
    """Whether k earlier rows are known to equal this one, which then loses every tie."""
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Py_ssize_t j
    cdef uint64_t mixed = 0
    cdef const uint64_t* words = <const uint64_t*>as_measured(&w.ruler, rows, row, w.ruler.query)
    w.aimed_at = -1
    for j in range(rows.n_features):
        mixed += (words[j] ^ words[j] >> 32) * <uint64_t>(2 * j + 1)
    cdef Repeat* slot = repeats + (mixed * 0x9E3779B97F4A7C15ULL >> 40) % REPEAT_SLOTS
    if slot.count and is_twin(&w.ruler, rows, slot.row):
        slot.count += 1
    else:
        slot[0] = Repeat(row, 1)
    # Under cosine, a row that is out of range can have a twin within it. Packing refuses it.
    return slot.count > w.k and (w.segment.shelf.checked or is_modest(
        as_doubles(rows, row, w.ruler.row), rows.n_features, rows.largest
    ))


cdef Py_ssize_t next_allowed(
    Worker* w, Py_ssize_t* row, Py_ssize_t stop, Py_ssize_t n_wanted, Repeat* repeats,
    int32_t* out,
) noexcept nogil:
    cdef Py_ssize_t i, n = 0, position = row[0]
    if not repeats and not w.mask and not w.segment.alive:
        n = min(n_wanted, stop - position)
        for i in range(n):
            out[i] = <int32_t>(position + i)
        position += n
    while n < n_wanted and position < stop:
        out[n] = <int32_t>position
        n += is_allowed(w, position) and not (repeats and is_repeat(w, repeats, position))
        position += 1
    row[0] = position
    return n


cdef int32_t* reserve_strips(Worker* w, Py_ssize_t n_rows) except NULL nogil:
    """Point the tile at scratch memory for these rows, and return room for their numbers."""
    cdef const Screen* s = &w.screen
    cdef Py_ssize_t size = round_up(packed_bytes(s, n_rows), CACHE_LINE)
    w.tile.strips = <char*>reserve(
        &w.buffers[BLOCK_BUFFER], size + (2 * n_rows + PANEL_ROWS) * sizeof(int32_t)
    )
    cdef int32_t* numbers = <int32_t*>(w.tile.strips + size)
    w.tile.biases = numbers + n_rows if is_whole(s.precision) and s.norm == SQUARES else NULL
    return numbers


cdef int pack_stretch(
    Worker* w, Py_ssize_t* row, Py_ssize_t stop, Py_ssize_t n_wanted, Repeat* repeats,
    Stretch* stretch,
) except -1 nogil:
    """Pack the next allowed rows into scratch memory, for the tile."""
    cdef Screen* s = &w.screen
    cdef int32_t* packed = reserve_strips(w, n_wanted)
    cdef Py_ssize_t n = next_allowed(w, row, stop, n_wanted, repeats, packed)
    pack(
        s, &w.ruler, &w.segment.shelf.rows, 0, packed, n, <char*>w.tile.strips,
        <int32_t*>w.tile.biases, NULL, w.buffers,
    )
    stretch[0] = Stretch(0, n, round_up(n, s.panel_rows) // s.panel_rows, packed)
    return spend(w.seat, packing_time(w, n))


cdef void widen_slack(Worker* w, Query** batch, Py_ssize_t n_queries) noexcept nogil:
    """After rows were packed that stray farther from their codes than any before."""
    cdef Py_ssize_t i
    for i in range(n_queries):
        batch[i].slack = slack_of(&w.screen, &w.ruler, &batch[i].probe)
        refresh(w, batch[i])
