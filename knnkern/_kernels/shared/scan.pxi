# Visiting every row of a segment: through a screen, block by block, or directly.

cdef enum:
    DIRECT_BLOCK_ROWS = 512
    REPEAT_SLOTS = 4096
    # Looking for a row's twins costs so many verifications. Short first blocks show if that pays.
    REPEAT_COST_IN_ROWS = 4
    FIRST_BLOCK_ROWS = 256
    # Nanoseconds to note a hit and deal with it later. The pilot weighs this against its sweep.
    HIT_TIME = 14

cdef struct Repeat:
    Py_ssize_t row, count

cdef struct Stretch:  # of packed rows
    Py_ssize_t first_panel, n_rows  # positions from n_rows on are padding
    Py_ssize_t stop_panel
    const int32_t* packed  # the row at each position, if they were packed for the moment


cdef inline double sweep_time(const Screen* s, Py_ssize_t n_rows) noexcept nogil:
    """Roughly, in nanoseconds for one query."""
    return 0.15 * n_rows / s.lanes * (s.n_words + 4)


cdef int load_group(Worker* w, Query** group, Py_ssize_t n_left) noexcept nogil:
    """Put the next queries in the tile, and return how many that is."""
    cdef int slot, n = 1 if n_left <= TILE_QUERIES // 3 else min(n_left, <Py_ssize_t>TILE_QUERIES)
    w.tile.single = n == 1
    for slot in range(TILE_QUERIES):
        w.tile.queries[slot] = group[min(slot, n - 1)].probe.code
        w.tile.starts[slot] = group[min(slot, n - 1)].probe.start
        w.tile.limits[slot] = group[slot].tile_limit if slot < n else w.lowest_limit
    return n


cdef int sweep_stretch(
    Worker* w, Query** batch, Py_ssize_t n_queries, const Stretch* stretch
) except -1 nogil:
    cdef Py_ssize_t panel, first, done = 0, panel_rows = w.screen.panel_rows
    cdef int slot, n
    cdef unsigned queries_hit
    cdef uint64_t real
    cdef Query* q
    cdef Py_ssize_t n_panels = stretch.stop_panel - stretch.first_panel
    cdef double time = sweep_time(&w.screen, n_panels * panel_rows)
    while done < n_queries:
        n = load_group(w, batch + done, n_queries - done)
        panel = sweep(&w.tile, &w.screen, stretch.first_panel, stretch.stop_panel)
        while panel < stretch.stop_panel:
            first = panel * panel_rows
            real = first_lanes(stretch.n_rows - first)
            queries_hit = w.tile.queries_hit & ((1 << n) - 1)
            while queries_hit:
                slot = lowest_bit(queries_hit)
                queries_hit &= queries_hit - 1
                q = batch[done + slot]
                collect(w, q, slot, w.tile.hits[slot] & real, first, stretch.packed)
                if q.count >= q.tighten_at:
                    tighten(w, q)
                    w.tile.limits[slot] = q.tile_limit
            panel = sweep(&w.tile, &w.screen, panel + 1, stretch.stop_panel)
        done += n
        spend(w.seat, n * time)
    return 0


cdef int watch_boxes(Worker* w, Query** batch, Py_ssize_t n_queries) except -1 nogil:
    cdef Py_ssize_t i, axis, n = round_up(w.queries.n, LANES)
    w.box_points = <float*>reserve(&w.buffers[SUM_BUFFER], (BOX_AXES + 1) * n * sizeof(float))
    w.box_limits = w.box_points + BOX_AXES * n
    memset(w.box_points, 0, BOX_AXES * n * sizeof(float))
    for i in range(n):
        w.box_limits[i] = -1
    for i in range(n_queries):
        for axis in range(BOX_AXES):
            w.box_points[axis * n + batch[i].row] = w.components.points[
                batch[i].number * BOX_AXES + axis
            ]
    return 0


cdef int sweep_boxes(Worker* w, const Stretch* stretch) except -1 nogil:
    """Sweep each box of principal components with just the queries that reach it."""
    cdef Query* reaching[MAX_BATCH + 1]
    cdef Py_ssize_t i, n, n_vectors = round_up(w.queries.n, LANES) // LANES
    cdef Stretch part = stretch[0]
    cdef const float* box
    cdef vf32 point, gap, total
    cdef unsigned near
    cdef int axis, per_box = BOX_ROWS // PANEL_ROWS
    while part.first_panel < stretch.stop_panel:
        box, n = w.components.boxes + part.first_panel // per_box * 2 * BOX_AXES, 0
        part.stop_panel = min(stretch.stop_panel, round_up(part.first_panel + 1, per_box))
        for i in range(n_vectors):
            total = splat_f32(0)
            for axis in range(BOX_AXES):
                point = (<vf32*>w.box_points)[axis * n_vectors + i]
                gap = max_f32(splat_f32(box[axis]) - point, point - splat_f32(box[BOX_AXES + axis]))
                gap = max_f32(gap, splat_f32(0))
                total = fma_f32(gap, gap, total)
            near = ~at_most_f32((<vf32*>w.box_limits)[i] - total, -FLT_MIN) & EVERY_LANE
            while near:
                reaching[n] = w.by_row + i * LANES + lowest_bit(near)
                n += not reaching[n].gave_up
                near &= near - 1
        sweep_stretch(w, reaching, n, &part)
        part.first_panel = part.stop_panel
    return 0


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


cdef int pilot(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    """Guess each query's final limit from a sample of the panels, with no branch and no verifying.

    The least score in each of some buckets of rows is kept, and the k-th best row is expected
    below the bucket of a suitable rank. A guess that proves too low costs a second scan.
    """
    cdef const Screen* s = &w.screen
    cdef Py_ssize_t n_rows = stop - start, panel_rows = s.panel_rows
    if 6 * w.k > n_rows:
        return 0
    cdef Py_ssize_t stride = pilot_stride(w.k, sweep_time(s, n_rows) + n_rows / 10)
    cdef Py_ssize_t rank = pilot_rank(w.k, stride)
    cdef Py_ssize_t first = start // panel_rows, n_panels = n_rows // panel_rows // stride
    cdef Py_ssize_t n_slots = min(round_up(6 * rank, panel_rows), w.capacity) // panel_rows
    cdef Py_ssize_t i, lane, done, sampled = 0, block = panels_per_block(s)
    cdef int32_t* least
    cdef int slot, n
    cdef Query* q
    n_slots = min(n_slots, n_panels)
    if n_slots * panel_rows < 2 * rank:
        return 0
    for i in range(n_queries):
        for lane in range(n_slots * panel_rows):
            batch[i].keys[lane] = INT32_MAX
    w.tile.keep_all = True
    while sampled < n_panels:
        done = 0
        while done < n_queries:
            n = load_group(w, batch + done, n_queries - done)
            for i in range(sampled, min(n_panels, sampled + block)):
                sweep(&w.tile, s, first + i * stride, first + i * stride + 1)
                for slot in range(n):
                    least = batch[done + slot].keys + <uint32_t>i % <uint32_t>n_slots * panel_rows
                    for lane in range(panel_rows // LANES):
                        (<vi32*>least)[lane] = min_i32(
                            (<vi32*>least)[lane], (<vi32*>&w.tile.scores[slot])[lane]
                        )
            done += n
        sampled += block
        spend(w.seat, n_queries * sweep_time(s, min(block, n_panels) * panel_rows))
    w.tile.keep_all = False
    for i in range(n_queries):
        q = batch[i]
        q.guess = expected_limit(w, q, key_at_rank(q.keys, n_slots * panel_rows, rank, rank / 8))
        q.tighten_at = w.capacity
        apply_guess(w, q)
    return 0


cdef Py_ssize_t count_doubtful(const Worker* w, Query** batch, Py_ssize_t n) noexcept nogil:
    """The rows beyond their k that these queries have verified, or still might."""
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        count += max(0, batch[i].wasted + batch[i].count - w.k)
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
    return slot.count > w.k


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


cdef int pack_stretch(
    Worker* w, Py_ssize_t* row, Py_ssize_t stop, Py_ssize_t n_wanted, Repeat* repeats,
    Stretch* stretch,
) except -1 nogil:
    """Pack the next allowed rows into scratch memory, for the tile."""
    cdef Screen* s = &w.screen
    cdef Py_ssize_t size = round_up(packed_bytes(s, n_wanted), CACHE_LINE)
    cdef char* strips = <char*>reserve(
        &w.buffers[BLOCK_BUFFER], size + (2 * n_wanted + PANEL_ROWS) * sizeof(int32_t)
    )
    cdef int32_t* packed = <int32_t*>(strips + size)
    cdef int32_t* biases = NULL
    if is_whole(s.precision) and s.norm == SQUARES:
        biases = packed + n_wanted
    cdef Py_ssize_t n = next_allowed(w, row, stop, n_wanted, repeats, packed)
    pack(s, &w.ruler, &w.segment.shelf.rows, 0, packed, n, strips, biases, NULL, w.buffers)
    w.tile.strips, w.tile.biases = strips, biases
    stretch[0] = Stretch(0, n, round_up(n, s.panel_rows) // s.panel_rows, packed)
    return spend(w.seat, measuring_time(&w.ruler, n))


cdef Py_ssize_t move_to_front(Query** batch, Py_ssize_t n, bint gave_up) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        if batch[i].gave_up == gave_up:
            batch[i], batch[count] = batch[count], batch[i]
            count += 1
    return count


cdef int scan_rows(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop,
    const Codes* codes,
) except -1 nogil:
    cdef Screen* s = &w.screen
    cdef Py_ssize_t i, n_wanted, row = start, end = stop, home = start
    cdef Py_ssize_t block_rows = panels_per_block(s) * s.panel_rows
    cdef double residual, reach
    cdef Stretch stretch
    cdef Repeat* repeats = NULL
    block_rows = min(block_rows, round_up(stop - start, s.panel_rows))
    # No screen can tell equal rows apart, so the last one leaves surplus copies out.
    cdef bint minds_repeats = s.precision == DOUBLES and w.k < UNLIMITED
    if codes and start < codes.home < stop:
        row = home = codes.home // s.panel_rows * s.panel_rows
    while row < end and n_queries:
        # Judge a screen by the rows seen, and a few thousand at least. Starting at home brings
        # most candidates first.
        w.rows_seen = stop - start
        if w.in_order:
            w.rows_seen = min(stop - start, row - start + max(block_rows, 4 * MIN_CANDIDATES))
        if codes:
            stretch = Stretch(row // s.panel_rows, 0, 0, NULL)
            row = stretch.n_rows = min(end, row + block_rows)
            stretch.stop_panel = round_up(row, s.panel_rows) // s.panel_rows
            if row == stop:
                row, end = start, home
        else:
            residual, reach = s.residual, s.reach
            n_wanted = block_rows
            if minds_repeats and not repeats:
                n_wanted = min(n_wanted, round_up(row - start + FIRST_BLOCK_ROWS, s.panel_rows))
                if count_doubtful(w, batch, n_queries) > REPEAT_COST_IN_ROWS * (row - start):
                    repeats = no_repeats(w)
            pack_stretch(w, &row, stop, n_wanted, repeats, &stretch)
            if s.residual > residual or (s.norm == PRODUCTS and s.reach > reach):
                for i in range(n_queries):
                    batch[i].slack = slack_of(s, &w.ruler, &batch[i].probe)
                    refresh(w, batch[i])
        if s.error:
            sweep_boxes(w, &stretch)
        else:
            sweep_stretch(w, batch, n_queries, &stretch)
        n_queries = move_to_front(batch, n_queries, False)
    w.rows_seen = stop - start
    if are_shared(w, batch, n_queries, stop - start):
        verify_together(w, batch, n_queries, start, stop)
    for i in range(n_queries):
        drain(w, batch[i])
    return 0


cdef Py_ssize_t take_unfinished(Worker* w, Query** batch, Py_ssize_t n_queries) noexcept nogil:
    """Move the queries that gave up to the front, ready to see this segment afresh."""
    cdef Py_ssize_t i
    n_queries = move_to_front(batch, n_queries, True)
    for i in range(n_queries):
        forget_from(&batch[i].best, w.segment.first_index)
    return n_queries


cdef Py_ssize_t scan(
    Worker* w, const Screen* screen, const Codes* codes, Query** batch, Py_ssize_t n_queries,
    Py_ssize_t start, Py_ssize_t stop,
) except -1 nogil:
    """Search rows through one screen, on `codes` or else packing as it goes.

    Return how many queries gave up; they come first.
    """
    cdef Py_ssize_t i, n_missed = 0
    cdef Query* q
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
    if codes and w.is_sharp and not w.mask and batch[0].best.limit == INFINITY:
        pilot(w, batch, n_queries, start, stop)
    scan_rows(w, batch, n_queries, start, stop, codes)
    for i in range(n_queries):
        q = batch[i]
        if guessed_wrong(w, q):
            batch[i], batch[n_missed] = batch[n_missed], q
            n_missed += 1
    if n_missed:
        scan_rows(w, batch, n_missed, start, stop, codes)
    return take_unfinished(w, batch, n_queries)


cdef inline Py_ssize_t direct_block_rows(const Rows* rows) noexcept nogil:
    return min(<Py_ssize_t>DIRECT_BLOCK_ROWS, rows_per_block(rows))


cdef int scan_directly(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    """Measure every allowed row. For a query or two, that is cheaper than packing."""
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Metric metric = w.ruler.metric
    cdef Py_ssize_t i, j, n, first, row = start, block_rows = direct_block_rows(rows)
    # In these cases a bad value shows in the distance, which saves a pass over the rows.
    cdef bint shows = rows.dtype >= F16 and (metric <= MANHATTAN or (
        rows.dtype < F64 and (metric == COSINE or metric == INNER_PRODUCT)
    ))
    cdef int suspect
    cdef Rows block
    reserve_chosen(w, block_rows)
    w.aimed_at = -1
    while row < stop and n_queries:
        first = row
        n = next_allowed(w, &row, min(stop, row + block_rows), block_rows, NULL, w.chosen)
        view_plainly(rows, first, row, &w.buffers[COPY_BUFFER], &block)
        for j in range(n):
            w.chosen[j] -= <int32_t>first
        for i in range(n_queries):
            verify(w, batch[i], &block, n)
            if i == 0 and not w.segment.shelf.checked:
                suspect = not shows or (metric == COSINE and w.ruler.query_is_zero)
                if suspect or not is_modest(w.distances, n, 1e100):
                    check_rows(&block, 0, block.n, w.ruler.row)
            offer_chosen(w, batch[i], n, first)
    return 0
