# One search: threads take batches of queries through each segment, and write out the results.

cdef enum:
    BATCH_BYTES = 24 << 20  # for a batch's codes, candidates and neighbours

BOX_SHAPE = BOX_ROWS, BOX_AXES


cdef Screen projecting(Screen s, double norm, double error) noexcept:
    s.norm_factor, s.error = 1 / (norm + error), error
    return s


cdef Components read_components(tuple components) except *:
    cdef Components read
    store, order, bounds, boxes, axes_bounds, projected, points, homes = components
    cdef const Shelf* shelf = &(<Store?>store).shelf
    read.screen = projecting(shelf.screens[<int>BYTES], bounds[0], bounds[1])
    read.axes = projecting(shelf.screens[<int>DOUBLES], axes_bounds[0], axes_bounds[1])
    read.axes.scale, read.queries = 1, describe(projected)
    read.codes = Codes(shelf.codes, shelf.biases, <const int32_t*>address(order), 0)
    read.boxes, read.points = <const float*>address(boxes), <const float*>address(points)
    read.homes = <const int64_t*>address(homes)
    return read


cdef struct Quest:  # what the threads of one search share
    Rows queries
    Segment* segments
    Py_ssize_t n_segments, n_rows, k
    Metric metric
    double p
    Route route
    double allowed_share
    const double* radii
    const uint8_t* mask
    const int64_t* own
    const int64_t* order  # of the queries
    const Components* components
    # Results go straight to `out`, unless there are `lines`: then to each seat's sink.
    Neighbors out
    Sink* sinks
    Line* lines
    Py_ssize_t n_parts, n_found
    Py_ssize_t unit  # the queries that a tile takes at once
    double rows_visited
    void* report


cdef inline void prefetch_result(const Quest* quest, Py_ssize_t query) noexcept nogil:
    if quest.own:
        prefetch(quest.own + query)
    if not quest.lines:
        prefetch(quest.out.distances + query * quest.k)
        prefetch(quest.out.indices + query * quest.k)


cdef int search_batch(
    Worker* w, const Quest* quest, Query* queries, Py_ssize_t first, Py_ssize_t n, Py_ssize_t part
) except -1 nogil:
    cdef Query* batch[MAX_BATCH]
    cdef Py_ssize_t i, j, n_rows, cut
    cdef int64_t own
    cdef Best* best
    cdef Line* line
    for i in range(n):
        j = queries[i].number = quest.order[first + i] if quest.order else first + i
        queries[i].row = i
        prefetch_row(&quest.queries, j)
        if quest.order:
            prefetch_result(quest, j)
        restart(&queries[i].best, w.k, quest.radii[j] if quest.radii else INFINITY)
    if quest.order:
        make_room_for(&quest.queries, n, &w.buffers[BATCH_BUFFER], &w.queries)
        for i in range(n):
            j = queries[i].number
            copy_rows(&quest.queries, j, j + 1, <char*>row_at(&w.queries, i))
    else:
        view_plainly(&quest.queries, first, first + n, &w.buffers[BATCH_BUFFER], &w.queries)
    check_rows(&w.queries, 0, n, w.ruler.row)
    w.by_row = queries
    for j in range(quest.n_segments):
        for i in range(n):
            batch[i] = queries + i
        w.segment = quest.segments + j
        n_rows = w.segment.shelf.rows.n
        cut = (n_rows + quest.n_parts - 1) // quest.n_parts
        if w.segment.shelf.codes or quest.components:
            cut = round_up(cut, PANEL_ROWS)
        if part * cut < n_rows:
            search_segment(w, quest.route, batch, n, part * cut, min(n_rows, (part + 1) * cut))
    for i in range(n):
        j, best = queries[i].number, &queries[i].best
        own = quest.own[j] if quest.own else -1
        settle(best, &w.buffers[SORT_BUFFER])
        if quest.lines:
            line = quest.lines + part * quest.queries.n + j
            append_line(quest.sinks + w.seat.number, line, best, quest.k, own)
        else:
            emit(from_place(quest.out, j * quest.k), best, quest.k, own)
    return 0


cdef int search_stretch(
    void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat
) except -1 nogil:
    """Search for these queries or, where the rows are in parts, for all in this one part."""
    cdef Quest* quest = <Quest*>context
    cdef Worker w
    cdef Py_ssize_t i, part = 0, n_held = quest.sinks[seat.number].n_found if quest.lines else 0
    if quest.n_parts > 1:
        part, start, stop = start, 0, quest.queries.n
    cdef Py_ssize_t n_features = quest.queries.n_features
    cdef double n_done = <double>(stop - start) / quest.n_parts
    w.mask, w.allowed_share, w.k = quest.mask, quest.allowed_share, quest.k + (quest.own != NULL)
    w.first_segment, w.components, w.rows_visited = quest.segments, quest.components, 0
    w.seat, w.buffers = seat, seat.buffers
    prepare_ruler(&w.ruler, quest.metric, quest.p, n_features, &w.buffers[RULER_BUFFER])
    cdef Py_ssize_t k = min(w.k, quest.n_rows) if w.k < UNLIMITED else 0
    cdef Py_ssize_t n = even_batch(stop - start, quest.unit, n_features, k)
    cdef Py_ssize_t room = room_for(min(k, 2 * MIN_PENDING) if quest.radii else k)
    cdef Query* queries = <Query*>reserve(&w.buffers[QUERY_BUFFER], n * sizeof(Query))
    cdef char* items = <char*>reserve(&w.buffers[BEST_BUFFER], n * neighbors_bytes(room))
    for i in range(n):
        queries[i].best = Best(neighbors_in(items, room), NULL, 0, 0, room, 0, 0)
        items += neighbors_bytes(room)
    try:
        while start < stop:
            search_batch(&w, quest, queries, start, min(n, stop - start), part)
            start += n
    finally:
        for i in range(n):
            if queries[i].best.grown:
                free(queries[i].best.grown)
    enter(seat)
    quest.rows_visited += w.rows_visited
    quest.n_found += quest.sinks[seat.number].n_found - n_held if quest.lines else 0
    leave(seat)
    return call_report(quest, n_done) if quest.report else 0


cdef int call_report(const Quest* quest, double n_done) except -1 with gil:
    (<object>quest.report)(n_done, quest.n_found)
    return 0


cdef class Search:
    """The k nearest allowed rows within a radius, for each query.

    `segments` are the engine's, in ascending order of index. `k` and `radii` may be None, `own`
    gives an index to leave out for each query, and `allowed_share` is the share of the rows that
    the mask allows.
    """

    cdef Quest quest
    cdef tuple referred_to

    def __cinit__(self, tuple segments, cnp.ndarray queries, k, radii=None, mask=None, own=None,
                  double allowed_share=1):
        cdef Quest* quest = &self.quest
        cdef Store store
        self.referred_to = segments, queries, radii, mask, own
        quest.queries, quest.k, quest.allowed_share = describe(queries), read_k(k), allowed_share
        quest.radii, quest.own = <const double*>address(radii), <const int64_t*>address(own)
        quest.mask = <const uint8_t*>address(mask)
        quest.segments = <Segment*>resize(NULL, len(segments) * sizeof(Segment))
        for segment in segments:
            store = segment.store
            quest.metric, quest.p = store.shelf.metric, store.shelf.p
            quest.segments[quest.n_segments] = Segment(
                &store.shelf, segment.first_index, <const int64_t*>address(segment.indices),
                <const uint8_t*>address(segment.alive),
            )
            quest.n_segments += 1
            quest.n_rows += store.shelf.rows.n

    def __dealloc__(self):
        free(self.quest.segments)

    @property
    def rows_visited(self):
        return self.quest.rows_visited

    def run(self, Route route, int n_threads=1, bint split_rows=False, Py_ssize_t shortest=1,
            Py_ssize_t longest=MAX_BATCH, order=None, tuple components=None, report=None):
        """Return (m, k) distances and indices or, with radii, flat ones and their offsets.

        Threads take the queries in `order`, in stretches from `shortest` to `longest`, and
        `report(queries done, neighbours held)` after each. `components` are the first segment's.
        """
        cdef Quest* quest = &self.quest
        cdef Py_ssize_t i, n_queries = quest.queries.n
        cdef cnp.npy_intp[2] shape = [n_queries, quest.k]
        cdef Components projection
        quest.route, quest.order = route, <const int64_t*>address(order)
        quest.n_parts = n_threads if split_rows and n_queries else 1
        quest.report = NULL if report is None else <void*>report
        if components is not None:
            projection = read_components(components)
            quest.components = &projection
        quest.unit = ABREAST_QUERIES if route == PREFER_ABREAST else TILE_QUERIES
        shortest = min(round_up(shortest, quest.unit), longest)
        shortest = min(shortest, 1 + max(0, n_queries - 1) // n_threads)
        if not quest.radii and quest.n_parts == 1:
            result = new_result(&quest.out, 2, shape)
            share(search_stretch, quest, n_queries, shortest, longest, n_threads)
            return result
        cdef Py_ssize_t size = n_threads * sizeof(Sink) + quest.n_parts * n_queries * sizeof(Line)
        quest.sinks = <Sink*>memset(resize(NULL, size), 0, size)
        quest.lines = <Line*>(quest.sinks + n_threads)
        try:
            if quest.n_parts > 1:
                share(search_stretch, quest, quest.n_parts, 1, 1, n_threads)
            else:
                share(search_stretch, quest, n_queries, shortest, longest, n_threads)
            result = merged(quest.lines, quest.n_parts, n_queries, quest.k, n_threads)
        finally:
            for i in range(quest.n_parts * n_queries):
                if quest.lines[i].memory:
                    free(quest.lines[i].memory)
            free(quest.sinks)
        if quest.radii:
            return result
        return result[0].reshape(n_queries, quest.k), result[1].reshape(n_queries, quest.k)


cdef Py_ssize_t even_batch(
    Py_ssize_t n_queries, Py_ssize_t unit, Py_ssize_t n_features, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t each = 16 * n_features + 32 * k + 16 * capacity_for(k, n_features)
    # Very wide rows need their share of the scratch for a panel.
    cdef Py_ssize_t budget = BATCH_BYTES // (1 if n_features <= MAX_BYTE_COLUMNS else 3)
    cdef Py_ssize_t most = max(1, min(<Py_ssize_t>MAX_BATCH, budget // each))
    if n_queries <= most or most < unit:
        return min(n_queries, most)
    most -= most % unit
    return round_up(1 + (n_queries - 1) // (round_up(n_queries, most) // most), unit)
