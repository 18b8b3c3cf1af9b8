# Distance matrices, from the same tile with every score kept.
#
# Float tiles take direct differences of the values as given, so nothing cancels and the matrix of
# one input is symmetric. Sums leave the tile after a stretch of columns and go on in float64,
# which bounds their error. An entry that may have under- or overflowed is measured again.

# Words in a stretch, by Precision. Bytes must not overflow; 128 float32 terms lose under 1e-5.
cdef Py_ssize_t[4] STRETCH_WORDS = [1024, 0, 128, 256]
cdef double[4] SMALLEST_SAFE_SUM = [0, 0, 1e-25, 1e-280], LARGEST_SAFE_SUM = [0, 0, 1e25, 1e280]

cdef enum:
    MATRIX_BYTES = 16 << 20  # for the queries' codes, and as much for the rows' and the sums
    MATRIX_BLOCK_ROWS = 1024
    MAX_BLOCK_PANELS = MATRIX_BLOCK_ROWS // (TILE_STRIPS * WIDE_LANES)
    # Each stretch of the longer side codes the shorter side anew, which this many lines repay.
    MATRIX_STRETCH = 1024

cdef struct Doubts:  # about a panel's rows, a bit for each
    uint64_t unsafe  # too long or too short for an angular metric's tile
    uint64_t zero  # those of them that are all zeros

cdef struct Filler:
    Tile tile
    Ruler ruler
    Screen screen
    Rows queries, rows, out
    Py_ssize_t aimed_at  # the query in the ruler, or -1
    Seat* seat
    Buffer* buffers  # the seat's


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


cdef inline char* entry_at(const Filler* f, Py_ssize_t query, Py_ssize_t row) noexcept nogil:
    return <char*>row_at(&f.out, query) + row * f.out.itemsize


cdef int write_line(
    Filler* f, Py_ssize_t query, Py_ssize_t first, const double* distances, Py_ssize_t n
) except -1 nogil:
    cdef char* out = entry_at(f, query, first)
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


cdef int measure_again(
    Filler* f, Py_ssize_t query, Py_ssize_t first, uint64_t rows
) except -1 nogil:
    """Write the definition's distances for these rows of the panel at `first`."""
    cdef double[PANEL_ROWS + WIDE_LANES] distances
    cdef int32_t[PANEL_ROWS] chosen
    cdef Py_ssize_t i, n = list_bits(rows, 0, chosen)
    cdef Rows panel = f.rows
    panel.data, panel.is_large = row_at(&f.rows, first), False
    if f.aimed_at != query:
        aim(&f.ruler, &f.queries, query, &f.rows)
        f.aimed_at = query
    measure(&f.ruler, &panel, chosen, n, INFINITY, distances)
    for i in range(n):
        write_line(f, query, first + chosen[i], distances + i, 1)
    return spend(f.seat, measuring_time(&f.ruler, n))


cdef inline void write_zeros(
    Filler* f, Py_ssize_t query, Py_ssize_t first, uint64_t rows
) noexcept nogil:
    """The entries of these rows of the panel, where the row or the query is all zeros."""
    cdef char* out = entry_at(f, query, first)
    cdef float distance = f.ruler.metric == COSINE
    while rows:
        if f.out.dtype == F64:
            (<double*>out)[lowest_bit(rows)] = distance
        else:
            (<float*>out)[lowest_bit(rows)] = distance
        rows &= rows - 1


cdef inline int byte_centre(const Rows* rows) noexcept nogil:
    return 128 if rows.dtype == U8 else 0


cdef inline unsigned unsafe_lanes(const Filler* f, vf64 squares) noexcept nogil:
    """The vectors that a float tile cannot be trusted with, by their squared lengths."""
    cdef int precision = f.screen.precision
    if precision == BYTES or (f.ruler.metric != COSINE and f.ruler.metric != INNER_PRODUCT):
        return 0
    return at_most_f64(squares, SMALLEST_SAFE_SUM[precision]) | at_most_f64(
        -squares, -LARGEST_SAFE_SUM[precision]
    )


cdef inline Doubts doubt_rows(
    const Filler* f, Py_ssize_t first, Py_ssize_t n_left, const double* squares
) noexcept nogil:
    cdef Doubts doubts = Doubts(0, 0)
    cdef int32_t[PANEL_ROWS] rows
    cdef Py_ssize_t i
    for i in range(f.screen.panel_rows // WIDE_LANES):
        doubts.unsafe |= <uint64_t>unsafe_lanes(f, (<vf64*>squares)[i]) << i * WIDE_LANES
    for i in range(list_bits(doubts.unsafe & first_lanes(n_left), 0, rows)):
        doubts.zero |= <uint64_t>is_zero(&f.rows, first + rows[i], f.ruler.row) << rows[i]
    return doubts


cdef inline int finish_bytes(
    Filler* f, const Probe* probe, Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, double* sums,
    const double* lengths,
) except -1 nogil:
    """`lengths` are as `pack` gives them."""
    cdef const Screen* s = &f.screen
    cdef Py_ssize_t i
    cdef double offset = probe.offset, own = byte_centre(&f.queries)
    if s.norm == SQUARES:
        for i in range(n):
            sums[i] += lengths[i] + offset
    elif s.norm == PRODUCTS:
        # From the product of the centred codes to that of the bytes.
        offset = byte_centre(&f.rows) * (probe.stats.total + own * 4 * s.n_words)
        offset += (DOT_ROW_OFFSET - 128) * probe.stats.total
        for i in range(n):
            sums[i] = sums[i] / -2 + own * lengths[i] + offset
    finish_all(f.ruler.metric, sums, n, f.ruler.n_features)
    return write_line(f, query, first, sums, n)


cdef inline int finish_floats(
    Filler* f, floats* scores, Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, Doubts doubts
) except -1 nogil:
    """Turn one query's scores for a panel into distances."""
    cdef Metric metric = f.ruler.metric
    cdef int i, width = LANES if floats is vf32 else WIDE_LANES
    cdef uint64_t good, unsafe = 0
    cdef double smallest = -1
    cdef bint as_is = floats is vf32 or f.out.dtype == F64
    cdef bint direct = as_is and n == TILE_STRIPS * width
    cdef floats* out = <floats*>entry_at(f, query, first) if direct else scores
    cdef floats score
    if metric == EUCLIDEAN or metric == SQEUCLIDEAN or metric == MINKOWSKI:
        smallest = SMALLEST_SAFE_SUM[<int>f.screen.precision]
    for i in range(TILE_STRIPS):
        score = scores[i]
        if metric == INNER_PRODUCT:
            score *= splat(scores, -0.5)
        good = at_most_float(magnitude(score), FLT_MAX if floats is vf32 else DBL_MAX)
        good &= ~at_most_float(magnitude(score), smallest)
        if floats is vf32:
            if metric == MANHATTAN or metric == CHEBYSHEV:
                good &= ~at_most_f32(score, 1e-38) | at_most_f32(score, 0)
        unsafe |= (good ^ ((1 << width) - 1)) << (i * width)
        out[i] = finish_lanes(metric, score, f.ruler.n_features)
    for i in range(n if metric == MINKOWSKI else 0):
        if floats is vf32:
            (<float*>out)[i] = powf((<float*>out)[i], <float>(1 / f.ruler.p))
        else:
            (<double*>out)[i] = pow((<double*>out)[i], 1 / f.ruler.p)
    cdef uint64_t doubtful = (doubts.unsafe | unsafe) & first_lanes(n)
    if not direct and as_is:
        memcpy(entry_at(f, query, first), scores, n * f.out.itemsize)
    elif not direct:
        for i in range(n):
            (<double*>scores)[i] = 0 if doubtful >> i & 1 else (<double*>scores)[i]
        write_line(f, query, first, <double*>scores, n)
    if not doubtful:
        return 0
    write_zeros(f, query, first, doubtful & doubts.zero)
    return measure_again(f, query, first, doubtful & ~doubts.zero) if doubtful & ~doubts.zero else 0


cdef inline int finish_panel(
    Filler* f, const Probe* probe, Scores* scores, double* sums, bint only_stretch,
    Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, const double* lengths, Doubts doubts,
) except -1 nogil:
    cdef const Screen* s = &f.screen
    cdef int i
    if s.precision == BYTES or not only_stretch:
        add_scores(s, scores, sums, only_stretch)
    if s.precision == BYTES:
        return finish_bytes(f, probe, query, first, n, sums, lengths)
    if unsafe_lanes(f, splat_f64(probe.stats.squares)):
        doubts.unsafe = first_lanes(n)
        doubts.zero |= doubts.unsafe if probe.is_zero else 0
    if s.precision == DOUBLES:
        sums = <double*>scores if only_stretch else sums
        return finish_floats(f, <vf64*>sums, query, first, n, doubts)
    for i in range(0 if only_stretch else PANEL_ROWS):
        scores.single[i] = <float>sums[i]
    return finish_floats(f, <vf32*>scores, query, first, n, doubts)


cdef int fill_block(
    Filler* f, const Probe* probes, Py_ssize_t start, Py_ssize_t n_queries, Py_ssize_t first,
    Py_ssize_t n_rows,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t stretch = STRETCH_WORDS[<int>s.precision], width = round_up(n_rows, PANEL_ROWS)
    cdef Py_ssize_t size = round_up(packed_bytes(s, n_rows), CACHE_LINE), group, panel, word = 0
    cdef bint one_stretch = s.n_words <= stretch
    cdef char* strips = <char*>reserve(&f.buffers[BLOCK_BUFFER], size + width * sizeof(double))
    cdef double* squares = <double*>(strips + size)
    cdef double* all_sums = <double*>reserve(
        &f.buffers[SUM_BUFFER], (1 if one_stretch else n_queries) * width * sizeof(double)
    )
    cdef double* sums
    cdef int slot, n
    cdef Py_ssize_t row, n_panels = round_up(n_rows, s.panel_rows) // s.panel_rows
    cdef Doubts[MAX_BLOCK_PANELS] doubts
    pack(s, &f.ruler, &f.rows, first, NULL, n_rows, strips, NULL, squares, f.buffers)
    for panel in range(n_panels):
        row = panel * s.panel_rows
        doubts[panel] = doubt_rows(f, first + row, n_rows - row, squares + row)
    while word < s.n_words:
        f.tile.strips = strips + word * s.word_bytes * s.lanes
        f.tile.n_words = min(stretch, s.n_words - word)
        group = 0
        while group < n_queries:
            n = min(n_queries - group, <Py_ssize_t>TILE_QUERIES)
            f.tile.single = n == 1
            for slot in range(TILE_QUERIES):
                f.tile.queries[slot] = probes[group + min(slot, n - 1)].code + word * s.word_bytes
            for panel in range(n_panels):
                sweep(&f.tile, s, panel, panel + 1)
                row = panel * s.panel_rows
                for slot in range(n):
                    sums = all_sums if one_stretch else all_sums + (group + slot) * width + row
                    if word + stretch < s.n_words:
                        add_scores(s, &f.tile.scores[slot], sums, word == 0)
                    else:
                        finish_panel(
                            f, probes + group + slot, &f.tile.scores[slot], sums, one_stretch,
                            start + group + slot, first + row,
                            min(n_rows - row, <Py_ssize_t>s.panel_rows), squares + row,
                            doubts[panel],
                        )
            group += n
            spend(f.seat, n * n_rows * (1 + 0.15 * f.tile.n_words / s.lanes))
        word += stretch
    return 0


cdef int fill_by_tiles(
    Filler* f, Precision precision, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
    Py_ssize_t last,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t i, row, n, padded = round_up(f.ruler.n_features, CODE_MULTIPLE)
    cdef double* centre = <double*>reserve(&f.buffers[CHOSEN_BUFFER], padded * sizeof(double))
    memset(centre, 0, padded * sizeof(double))
    s[0] = plan_screen(&f.ruler, precision, False, centre, 1)
    s.lossless = precision == BYTES
    if precision == SINGLES and fits_float32(&f.queries) and fits_float32(&f.rows):
        s.single_centre = <float*>centre
    if precision != BYTES:
        s.lowest, s.highest = -INFINITY, INFINITY
    memset(&f.tile, 0, sizeof(Tile))
    f.tile.keep_all = True
    if f.ruler.metric == MINKOWSKI:
        s.norm, f.tile.n_halves = POWERS, <int>(2 * f.ruler.p)
    cdef Py_ssize_t code_bytes = query_stride(s)
    cdef Py_ssize_t batch = min(stop - start, max(1, min(2048, MATRIX_BYTES // code_bytes)))
    cdef Py_ssize_t stretch_bytes = min(s.n_words, STRETCH_WORDS[<int>precision]) * s.word_bytes
    cdef Py_ssize_t block_rows = s.panel_rows * max(1, min(
        <Py_ssize_t>MATRIX_BLOCK_ROWS, BLOCK_BYTES // stretch_bytes, MATRIX_BYTES // code_bytes
    ) // s.panel_rows)
    cdef Probe* probes = <Probe*>reserve(&f.buffers[QUERY_BUFFER], batch * sizeof(Probe))
    cdef char* codes = <char*>reserve(&f.buffers[CODE_BUFFER], batch * code_bytes)
    while start < stop:
        n = min(batch, stop - start)
        for i in range(n):
            probes[i].code = codes + i * code_bytes
            if precision == BYTES and s.norm != PRODUCTS:
                encode_query(s, &f.ruler, &f.queries, start + i, probes + i, centre)
            else:
                encode_one(s, &f.ruler, &f.queries, start + i, probes[i].code, &probes[i].stats)
                if precision == BYTES:
                    sign_bytes(s, probes[i].code, &probes[i].stats)
                else:
                    probes[i].is_zero = probes[i].stats.squares == 0 and is_zero(
                        &f.queries, start + i, f.ruler.row
                    )
        row = first
        while row < last:
            fill_block(f, probes, start, n, row, min(block_rows, last - row))
            row += block_rows
        start += n
    return 0


cdef int fill_directly(
    Filler* f, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    cdef int32_t[DIRECT_BLOCK_ROWS] chosen
    cdef double[DIRECT_BLOCK_ROWS] distances
    cdef Py_ssize_t i, n
    cdef Rows block
    check_rows(&f.queries, start, stop, f.ruler.row)
    for i in range(DIRECT_BLOCK_ROWS):
        chosen[i] = <int32_t>i
    while first < last:
        n = min(last - first, direct_block_rows(&f.rows))
        view_plainly(&f.rows, first, first + n, &f.buffers[COPY_BUFFER], &block)
        check_rows(&block, 0, n, f.ruler.row)
        for i in range(start, stop):
            aim(&f.ruler, &f.queries, i, &block)
            measure(&f.ruler, &block, chosen, n, INFINITY, distances)
            write_line(f, i, first, distances, n)
            spend(f.seat, measuring_time(&f.ruler, n))
        first += n
    return 0


cdef inline bint holds_bytes(const Rows* rows) noexcept nogil:
    return rows.plain and rows.itemsize == 1


cdef struct Matrix:
    Rows queries, rows, out
    Metric metric
    double p
    Precision precision


cdef int fill_stretch(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    """Fill these lines of the matrix's longer side."""
    cdef const Matrix* job = <Matrix*>context
    cdef Py_ssize_t first = 0, last = job.rows.n, width = job.rows.n_features
    cdef Filler f
    if job.queries.n < job.rows.n:
        first, last, start, stop = start, stop, 0, job.queries.n
    f.queries, f.rows, f.out, f.seat, f.buffers = job.queries, job.rows, job.out, seat, seat.buffers
    f.aimed_at = -1
    prepare_ruler(&f.ruler, job.metric, job.p, width, &f.buffers[RULER_BUFFER])
    if (
        (job.metric == MINKOWSKI and not (job.p > 1 and is_quick(job.p)))
        or job.queries.n < QUERIES_TO_PACK
        or width * PANEL_ROWS * sizeof(float) > MATRIX_BYTES
    ):
        return fill_directly(&f, start, stop, first, last)
    return fill_by_tiles(&f, job.precision, start, stop, first, last)


def fill_matrix(
    cnp.ndarray queries, cnp.ndarray rows, cnp.ndarray out, int metric, double p, int n_threads
):
    """Write the distances from queries to rows into the plain array `out`."""
    cdef Matrix job = Matrix(
        describe(queries), describe(rows), describe(out), <Metric>metric, p, DOUBLES
    )
    cdef bint by_angle = metric == COSINE or metric == INNER_PRODUCT
    if metric == INNER_PRODUCT and holds_bytes(&job.queries) and holds_bytes(&job.rows):
        job.precision = BYTES
    elif holds(&job.queries, U8) and holds(&job.rows, U8) and not by_angle and metric != MINKOWSKI:
        job.precision = BYTES
    elif job.out.dtype == F32 and (
        by_angle or (fits_float32(&job.queries) and fits_float32(&job.rows))
    ):
        job.precision = SINGLES
    cdef Py_ssize_t total = max(job.queries.n, job.rows.n)
    cdef Py_ssize_t unit = round_up(
        1 + (total - 1) // (n_threads * (1 + total // (n_threads * MATRIX_STRETCH))),
        PANEL_ROWS if job.queries.n < job.rows.n else TILE_QUERIES,
    )
    share(fill_stretch, &job, total, unit, max(unit, round_up(total, unit)), n_threads)
