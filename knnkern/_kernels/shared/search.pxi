# One search: batches of queries go through each segment by the cheapest route that filters well.

cdef enum:
    MAX_BATCH = 512  # queries that share one pass over the rows
    BATCH_BYTES = 24 << 20  # for their codes, candidates and neighbours
    MAX_PANEL_BYTES = 37 << 20
    # Packing a row costs about as much as measuring it for this many queries.
    QUERIES_TO_PACK = 3
    # As VERIFY_COST_IN_ROWS, for principal components: the next screen has to be packed anew.
    COMPONENT_COST_IN_ROWS = 4

cpdef enum Route:
    # The planner picks one of the first two. The others allow one route only, for tests.
    PREFER_TREE, PREFER_SCAN, ONLY_BYTES, ONLY_SINGLES, ONLY_DOUBLES, ONLY_DIRECT


cdef int search_segment(
    Worker* w, Route route, bint selective, Query** batch, Py_ssize_t n, Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    cdef const Shelf* shelf = w.segment.shelf
    cdef int precision, coarsest = BYTES, finest = DOUBLES
    cdef Codes codes = Codes(shelf.codes, shelf.biases, NULL, 0)
    cdef bint resident, forced = route >= ONLY_BYTES
    w.aimed_at = -1
    if forced:
        coarsest = finest = <int>route - <int>ONLY_BYTES
    elif shelf.tree.order and route == PREFER_TREE and stop - start == shelf.rows.n:
        w.patience = 1.0 / VERIFY_COST_IN_ROWS
        n, coarsest = walk_tree(w, batch, n), DOUBLES
    elif w.components and w.segment == w.first_segment:
        # Its positions are not rows, so a query cannot give up on just a part of them.
        w.patience = 1.0 / COMPONENT_COST_IN_ROWS if stop - start == shelf.rows.n else 2
        n = scan(w, &w.components.screen, &w.components.codes, batch, n, start, stop)
    for precision in range(coarsest, min(finest, <int>DOUBLES) + 1):
        # With few rows allowed, it is cheaper to pack just those.
        resident = precision == BYTES and shelf.codes and not (selective and n >= 32)
        if not n or not shelf.fitted or not (resident or forced or n >= QUERIES_TO_PACK):
            continue
        if precision == BYTES and shelf.rows.n_features > MAX_BYTE_COLUMNS:
            continue
        if precision != BYTES and w.ruler.metric == HAMMING_BITS:
            continue
        if packed_bytes(&shelf.screens[precision], 1) > MAX_PANEL_BYTES:
            continue
        # A finer screen is no help to Minkowski, whose bound is loose by nature.
        w.patience = 1.0 / max(2, min(n, <Py_ssize_t>VERIFY_COST_IN_ROWS))
        if precision == finest or w.ruler.metric == MINKOWSKI:
            w.patience = 2
        n = scan(w, &shelf.screens[precision], &codes if resident else NULL, batch, n, start, stop)
    return scan_directly(w, batch, n, start, stop)


cdef Screen projecting(Screen s, double norm, double error) noexcept:
    s.norm_factor, s.error = 1 / (norm + error), error
    return s


cdef Components read_components(tuple components) except *:
    cdef Components read
    store, order, home, projected, bounds, boxes, points, axes_bounds = components
    cdef const Shelf* shelf = &(<Store?>store).shelf
    read.screen = projecting(shelf.screens[<int>BYTES], bounds[0], bounds[1])
    read.axes = projecting(shelf.screens[<int>DOUBLES], axes_bounds[0], axes_bounds[1])
    read.axes.scale, read.queries = 1, describe(projected)
    read.codes = Codes(shelf.codes, shelf.biases, <const int32_t*>address(order), home)
    read.boxes, read.points = <const double*>address(boxes), <const double*>address(points)
    return read


cdef class Search(Cancellable):
    """The k nearest allowed rows within a radius, for each query. Threads `run` parts of it.

    `segments` are (store, first index, indices, alive) in ascending order of index. `k` and
    `radii` may be None, `own` gives an index to leave out for each query, and `selective` says
    that the mask allows few rows.

    A run may be given the first segment's principal components, with its own queries projected.
    """

    cdef tuple segments
    cdef cnp.ndarray queries
    cdef object radii, mask, own
    cdef Py_ssize_t k
    cdef Route route
    cdef bint selective
    cdef readonly double rows_visited  # in trees

    def __cinit__(self, tuple segments, cnp.ndarray queries, k, Route route, radii=None,
                  mask=None, own=None, bint selective=False):
        self.segments, self.queries, self.route = segments, queries, route
        self.radii, self.mask, self.own, self.selective = radii, mask, own, selective
        self.k = UNLIMITED if k is None else min(k, <object>UNLIMITED)

    def run_into(self, cnp.ndarray distances, cnp.ndarray indices, Py_ssize_t start,
                 Py_ssize_t stop, order, tuple components):
        """Fill the (m, k) arrays' lines start to stop, or those at these places of `order`."""
        cdef Sink sink = Sink(<double*>address(distances), <int64_t*>address(indices), NULL, 0)
        self.work(&sink, start, stop, <const int64_t*>address(order), 0, 1, components)

    def run_all(self):
        cdef cnp.npy_intp[2] shape = [self.queries.shape[0], self.k]
        distances = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        indices = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT64, 0)
        cdef Sink sink = Sink(<double*>address(distances), <int64_t*>address(indices), NULL, 0)
        self.work(&sink, 0, shape[0], NULL, 0, 1, None)
        return distances, indices

    def run_flat(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t part, Py_ssize_t n_parts,
                 tuple components):
        """(distances, indices, offsets) for these queries, among one part of each segment."""
        cdef Sink sink
        offsets = open_flat(&sink, stop - start)
        try:
            self.work(&sink, start, stop, NULL, part, n_parts, components)
            return close_flat(&sink, offsets)
        finally:
            free(sink.distances)
            free(sink.indices)

    cdef int work(
        self, Sink* sink, Py_ssize_t start, Py_ssize_t stop, const int64_t* order,
        Py_ssize_t part, Py_ssize_t n_parts, tuple components,
    ) except -1:
        cdef Worker w
        cdef Store store = self.segments[0][0]
        cdef Py_ssize_t i, j, n, cut, first = start, n_segments = len(self.segments), n_rows = 0
        cdef const double* radii = <const double*>address(self.radii)
        cdef const int64_t* own = <const int64_t*>address(self.own)
        cdef Segment* segments
        cdef Query* queries = NULL
        cdef Query** batch
        cdef Py_ssize_t batch_size = 0
        cdef Components projection
        w.queries, w.mask = describe(self.queries), <const uint8_t*>address(self.mask)
        w.k, w.pacer = self.k + (own != NULL), Pacer(0, 0, &self.cancelled)
        w.rows_visited = 0
        w.components = NULL
        if components is not None:
            projection = read_components(components)
            w.components = &projection
        borrow_scratch(w.buffers)
        try:
            store.prepare(&w.ruler, &w.buffers[RULER_BUFFER])
            segments = <Segment*>reserve(&w.buffers[SEGMENT_BUFFER], n_segments * sizeof(Segment))
            w.first_segment = segments
            for i in range(n_segments):
                segment = <tuple>self.segments[i]
                segments[i] = Segment(
                    &(<Store?>segment[0]).shelf, segment[1], <const int64_t*>address(segment[2]),
                    <const uint8_t*>address(segment[3]),
                )
                n_rows += segments[i].shelf.rows.n
            n = even_batch(stop - start, w.queries.n_features, min(self.k, n_rows) * (
                self.k < UNLIMITED
            ))
            queries = <Query*>reserve(
                &w.buffers[QUERY_BUFFER], n * (sizeof(Query) + sizeof(Query*))
            )
            batch, batch_size = <Query**>(queries + n), n
            for i in range(batch_size):
                queries[i].best.items, queries[i].best.capacity = NULL, 0
            with nogil:
                while start < stop:
                    n = min(batch_size, stop - start)
                    for i in range(n):
                        j = queries[i].number = order[start + i] if order else start + i
                        queries[i].place = start + i - first
                        prefetch_row(&w.queries, j)
                        restart(&queries[i].best, w.k, radii[j] if radii else INFINITY)
                    for i in range(n):
                        j = queries[i].number
                        check_rows(&w.queries, j, j + 1, w.ruler.row)
                    for j in range(n_segments):
                        for i in range(n):
                            batch[i] = queries + i
                        w.segment = segments + j
                        n_rows = w.segment.shelf.rows.n
                        cut = round_up((n_rows + n_parts - 1) // n_parts, PANEL_ROWS)
                        if part * cut < n_rows:
                            search_segment(
                                &w, self.route, self.selective, batch, n, part * cut,
                                min(n_rows, (part + 1) * cut),
                            )
                    for i in range(n):
                        j = queries[i].number
                        emit(
                            sink, j - first if sink.offsets else j, &queries[i].best, self.k,
                            own[j] if own else -1, &w.buffers[SORT_BUFFER],
                        )
                    start += n
            self.rows_visited += w.rows_visited
        finally:
            for i in range(batch_size):
                free(queries[i].best.items)
            return_scratch(w.buffers)
        return 0


cdef Py_ssize_t even_batch(Py_ssize_t n_queries, Py_ssize_t n_features, Py_ssize_t k) noexcept:
    cdef Py_ssize_t each = 8 * n_features + 32 * k + 24 * max(<Py_ssize_t>MIN_CANDIDATES, 4 * k)
    # Very wide rows need their share of the scratch for a panel.
    cdef Py_ssize_t budget = BATCH_BYTES // (1 if n_features <= MAX_BYTE_COLUMNS else 3)
    cdef Py_ssize_t most = max(1, min(<Py_ssize_t>MAX_BATCH, budget // each))
    if n_queries <= most or most < TILE_QUERIES:
        return min(n_queries, most)
    return round_up(n_queries // (round_up(n_queries, most) // most) + 1, TILE_QUERIES)
