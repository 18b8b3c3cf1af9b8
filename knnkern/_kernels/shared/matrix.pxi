# Distance matrices, from the same tile with every score kept.
#
# Float tiles take direct differences of the values as given, so nothing cancels and the matrix of
# one input is symmetric. Sums leave the tile after a stretch of columns and go on in float64,
# which bounds their error. An entry that may have under- or overflowed is measured again.

# Words in a stretch, by Precision. Bytes must not overflow; 128 float32 terms lose under 1e-5.
cdef Py_ssize_t[3] STRETCH_WORDS = [1024, 128, 256]
cdef double[3] SMALLEST_SAFE_SUM = [0, 1e-25, 1e-280]

cdef enum:
    MATRIX_BYTES = 16 << 20  # for the queries' codes, and as much for the rows' and the sums
    MATRIX_BLOCK_ROWS = 1024

cdef enum:  # the filler's buffers
    FILL_RULER, FILL_CENTRE, FILL_PROBES, FILL_CODES, FILL_STRIPS, FILL_SUMS, FILL_ROW,
    N_FILL_BUFFERS

cdef struct Filler:
    Tile tile
    Ruler ruler
    Screen screen
    Rows queries, rows, out
    Py_ssize_t first_query, first_row  # those of out's corner
    Pacer pacer
    Buffer[N_FILL_BUFFERS] buffers


class BeyondFloat32(ValueError):
    pass


cdef inline void add_scores_as(
    const number* scores, double* sums, int n, Norm norm, bint first
) noexcept nogil:
    cdef int i
    for i in range(n):
        if first:
            sums[i] = scores[i]
        elif norm == LARGEST:
            sums[i] = max(sums[i], <double>scores[i])
        else:
            sums[i] += scores[i]


cdef inline void add_scores(
    const Screen* s, const Scores* scores, double* sums, bint first
) noexcept nogil:
    if s.precision == SINGLES:
        add_scores_as(<const float*>scores, sums, PANEL_ROWS, s.norm, first)
    elif s.precision == DOUBLES:
        add_scores_as(<const double*>scores, sums, TILE_STRIPS * WIDE_LANES, s.norm, first)
    else:
        add_scores_as(<const int32_t*>scores, sums, s.panel_rows, s.norm, first)


cdef int write_line(
    Filler* f, Py_ssize_t query, Py_ssize_t first, const double* distances, Py_ssize_t n
) except -1 nogil:
    cdef char* out = <char*>row_at(&f.out, query - f.first_query)
    out += (first - f.first_row) * f.out.itemsize
    cdef Py_ssize_t i
    cdef int out_of_range = 0
    # The tolerance of the two angular metrics is absolute.
    cdef double least = 0 if f.ruler.metric == COSINE or f.ruler.metric == INNER_PRODUCT else 1e-38
    if f.out.dtype == F64:
        memcpy(out, distances, n * sizeof(double))
        return 0
    for i in range(n):
        (<float*>out)[i] = <float>distances[i]
        out_of_range |= fabs(distances[i]) > 3.4e38
        out_of_range |= (0 < distances[i]) & (distances[i] < least)
    if out_of_range:
        with gil:
            raise BeyondFloat32("a distance is outside the range of float32; pass dtype=np.float64")
    return 0


cdef inline bint is_unsafe(double squares, double smallest) noexcept nogil:
    return (squares < smallest) | (squares > 1 / smallest)


cdef int finish_line(
    Filler* f, const Probe* probe, Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, double* sums,
    const double* squares,
) except -1 nogil:
    """Turn one query's sums into distances. `squares` are the rows' squared lengths."""
    cdef const Screen* s = &f.screen
    cdef Metric metric = f.ruler.metric
    cdef Py_ssize_t i, row, width = f.ruler.n_features
    cdef double smallest = SMALLEST_SAFE_SUM[<int>s.precision], own = probe.stats.squares
    cdef double offset, doubt = INFINITY
    cdef int doubtful = 0
    cdef bint aimed = False
    if s.precision == BYTES:
        if s.norm == SQUARES:
            offset = probe.offset
            for i in range(n):
                sums[i] += squares[i] + offset
        elif s.norm == PRODUCTS:
            # From the product of the centred codes to that of the bytes.
            own = byte_centre(&f.queries)
            offset = byte_centre(&f.rows) * (probe.stats.total + own * width) + (
                (DOT_ROW_OFFSET - 128) * probe.stats.total
            )
            for i in range(n):
                sums[i] = sums[i] / -2 + own * squares[i] + offset
    elif metric == COSINE:
        for i in range(n):
            sums[i] = 2 if (own == 0) | (squares[i] == 0) else sums[i]
    elif s.norm == PRODUCTS:
        for i in range(n):
            sums[i] = doubt if is_unsafe(own, smallest) | is_unsafe(squares[i], smallest) else (
                sums[i] / -2
            )
    elif s.norm == SQUARES:
        for i in range(n):
            sums[i] = doubt if sums[i] < smallest else sums[i]
    for i in range(n):
        doubtful |= fabs(sums[i]) == doubt
        sums[i] = finish(metric, sums[i], width)
    if doubtful:
        for i in range(n):
            if fabs(sums[i]) == doubt:
                if not aimed:
                    aim(&f.ruler, &f.queries, query, &f.rows)
                aimed, row = True, first + i
                measure(&f.ruler, &f.rows, &row, 1, INFINITY, sums + i)
                spend(&f.pacer, measuring_time(&f.ruler, 1))
    return write_line(f, query, first, sums, n)


cdef int fill_block(
    Filler* f, const Probe* probes, Py_ssize_t start, Py_ssize_t n_queries, Py_ssize_t first,
    Py_ssize_t n_rows,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t stretch = STRETCH_WORDS[<int>s.precision], width = round_up(n_rows, PANEL_ROWS)
    cdef Py_ssize_t size = round_up(packed_bytes(s, n_rows), CACHE_LINE), group, panel, word = 0
    cdef bint one_stretch = s.n_words <= stretch
    cdef char* strips = <char*>reserve(&f.buffers[FILL_STRIPS], size + width * sizeof(double))
    cdef double* squares = <double*>(strips + size)
    cdef double* all_sums = <double*>reserve(
        &f.buffers[FILL_SUMS], (TILE_QUERIES if one_stretch else n_queries) * width * sizeof(double)
    )
    cdef double* sums
    cdef int slot, n
    pack(s, &f.ruler, &f.rows, first, NULL, n_rows, strips, NULL, squares, &f.buffers[FILL_ROW])
    while word < s.n_words:
        f.tile.strips = strips + word * s.word_bytes * s.lanes
        f.tile.n_words = min(stretch, s.n_words - word)
        group = 0
        while group < n_queries:
            n = min(n_queries - group, <Py_ssize_t>TILE_QUERIES)
            sums = all_sums if one_stretch else all_sums + group * width
            f.tile.single = n == 1
            for slot in range(TILE_QUERIES):
                f.tile.queries[slot] = probes[group + min(slot, n - 1)].code + word * s.word_bytes
            for panel in range(round_up(n_rows, s.panel_rows) // s.panel_rows):
                sweep(&f.tile, s, panel, panel + 1)
                for slot in range(n):
                    add_scores(
                        s, &f.tile.scores[slot], sums + slot * width + panel * s.panel_rows,
                        word == 0,
                    )
            if word + stretch >= s.n_words:
                for slot in range(n):
                    finish_line(
                        f, probes + group + slot, start + group + slot, first, n_rows,
                        sums + slot * width, squares,
                    )
            group += n
            spend(&f.pacer, n * n_rows * (1 + 0.15 * f.tile.n_words / s.lanes))
        word += stretch
    return 0


cdef int fill_by_tiles(
    Filler* f, Precision precision, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
    Py_ssize_t last,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t i, row, n, padded = round_up(f.ruler.n_features, N_SUMS)
    cdef double* centre = <double*>reserve(&f.buffers[FILL_CENTRE], padded * sizeof(double))
    memset(centre, 0, padded * sizeof(double))
    s[0] = plan_screen(&f.ruler, precision, False, centre, 1)
    s.lossless = precision == BYTES
    if precision != BYTES:
        s.lowest, s.highest = -INFINITY, INFINITY
    memset(&f.tile, 0, sizeof(Tile))
    f.tile.keep_all = True
    cdef Py_ssize_t code_bytes = query_stride(s)
    cdef Py_ssize_t batch = min(stop - start, max(1, min(2048, MATRIX_BYTES // code_bytes)))
    cdef Py_ssize_t stretch_bytes = min(s.n_words, STRETCH_WORDS[<int>precision]) * s.word_bytes
    cdef Py_ssize_t block_rows = s.panel_rows * max(1, min(
        <Py_ssize_t>MATRIX_BLOCK_ROWS, BLOCK_BYTES // stretch_bytes, MATRIX_BYTES // code_bytes
    ) // s.panel_rows)
    cdef Probe* probes = <Probe*>reserve(&f.buffers[FILL_PROBES], batch * sizeof(Probe))
    cdef char* codes = <char*>reserve(&f.buffers[FILL_CODES], batch * code_bytes)
    while start < stop:
        n = min(batch, stop - start)
        for i in range(n):
            probes[i].code = codes + i * code_bytes
            if precision == BYTES and s.norm != PRODUCTS:
                encode_query(s, &f.ruler, &f.queries, start + i, probes + i, centre)
            else:
                encode_one(s, &f.ruler, &f.queries, start + i, probes[i].code, &probes[i].stats)
        row = first
        while row < last:
            fill_block(f, probes, start, n, row, min(block_rows, last - row))
            row += block_rows
        start += n
    return 0


cdef int fill_directly(
    Filler* f, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    cdef Py_ssize_t[DIRECT_BLOCK_ROWS] chosen
    cdef double[DIRECT_BLOCK_ROWS] distances
    cdef Py_ssize_t i, n
    check_rows(&f.queries, start, stop, f.ruler.row)
    while first < last:
        n = min(last - first, direct_block_rows(&f.rows))
        check_rows(&f.rows, first, first + n, f.ruler.row)
        for i in range(n):
            chosen[i] = first + i
        for i in range(start, stop):
            aim(&f.ruler, &f.queries, i, &f.rows)
            measure(&f.ruler, &f.rows, chosen, n, INFINITY, distances)
            write_line(f, i, first, distances, n)
            spend(&f.pacer, measuring_time(&f.ruler, n))
        first += n
    return 0


cdef inline bint holds_bytes(const Rows* rows) noexcept nogil:
    return rows.plain and rows.itemsize == 1


cdef inline bint fits_float32(const Rows* rows) noexcept nogil:
    return rows.itemsize <= 2 or rows.dtype == F32


cdef class Matrix(Cancellable):
    """The distances from queries to rows. Threads `fill` blocks of it."""

    cdef cnp.ndarray queries, rows
    cdef Metric metric
    cdef double p

    def __cinit__(self, cnp.ndarray queries, cnp.ndarray rows, int metric, double p):
        self.queries, self.rows = queries, rows
        self.metric, self.p = <Metric>metric, p

    def fill(self, cnp.ndarray out, Py_ssize_t start, Py_ssize_t first):
        """Write the block from query `start` and row `first` on to the plain array `out`."""
        cdef Py_ssize_t stop = start + out.shape[0], last = first + out.shape[1]
        cdef Filler f
        cdef Precision precision = DOUBLES
        cdef bint by_angle = self.metric == COSINE or self.metric == INNER_PRODUCT
        memset(f.buffers, 0, sizeof(f.buffers))
        f.queries, f.rows, f.out = describe(self.queries), describe(self.rows), describe(out)
        f.first_query, f.first_row = start, first
        f.pacer = Pacer(0, 0, &self.cancelled)
        if self.metric == INNER_PRODUCT and holds_bytes(&f.queries) and holds_bytes(&f.rows):
            precision = BYTES
        elif holds(&f.queries, U8) and holds(&f.rows, U8) and not by_angle:
            precision = BYTES
        elif f.out.dtype == F32 and (
            by_angle or (fits_float32(&f.queries) and fits_float32(&f.rows))
        ):
            precision = SINGLES
        try:
            with nogil:
                prepare_ruler(
                    &f.ruler, self.metric, self.p, f.rows.n_features, &f.buffers[FILL_RULER]
                )
                if (
                    self.metric == MINKOWSKI or f.queries.n < QUERIES_TO_PACK
                    or f.rows.n_features * PANEL_ROWS * sizeof(float) > MATRIX_BYTES
                ):
                    fill_directly(&f, start, stop, first, last)
                else:
                    fill_by_tiles(&f, precision, start, stop, first, last)
        finally:
            release(f.buffers, N_FILL_BUFFERS)
