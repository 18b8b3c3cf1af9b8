# Sweeping a batch of queries over a stretch of packed rows, and collecting their hits.

cdef enum:
    HIT_TIME = 14  # nanoseconds to note a hit and deal with it later

cdef struct Stretch:  # of packed rows
    Py_ssize_t first_panel, n_rows  # positions from n_rows on are padding
    Py_ssize_t stop_panel
    const int32_t* packed  # the row at each position, if they were packed for the moment


cdef inline double sweep_time(const Screen* s, Py_ssize_t n_rows) noexcept nogil:
    """Roughly, in nanoseconds for one query."""
    return 0.15 * n_rows / s.lanes * (s.n_words + 4)


cdef inline double packing_time(const Worker* w, Py_ssize_t n_rows) noexcept nogil:
    return 2 * measuring_time(&w.ruler, n_rows)


cdef inline double patience_before(
    const Worker* w, const Screen* finer, Py_ssize_t n_queries
) noexcept nogil:
    """The verifications that take as long as one row of a finer screen, packed for the moment."""
    cdef double row_time = sweep_time(finer, 1) + packing_time(w, 1) / n_queries
    return min(0.5, row_time / (HIT_TIME + 2 * measuring_time(&w.ruler, 1)))


cdef int load_group(Worker* w, Query** group, Py_ssize_t n_left) noexcept nogil:
    """Put the next queries in the tile, and return how many that is."""
    cdef int slot, n = 1 if n_left <= TILE_QUERIES // 3 else min(n_left, <Py_ssize_t>TILE_QUERIES)
    w.tile.single = n == 1
    for slot in range(TILE_QUERIES):
        w.tile.queries[slot] = group[min(slot, n - 1)].probe.code
        w.tile.starts[slot] = group[min(slot, n - 1)].probe.start
        if NARROW_DOT_PAYS:
            w.tile.half_steps[slot] = group[min(slot, n - 1)].probe.half_steps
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
