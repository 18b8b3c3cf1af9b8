# Distance matrices, from the same tile with every score kept.
#
# Float tiles take direct differences of the values as given, so nothing cancels and the matrix of
# one input is symmetric. The tile sums a stretch of columns at a time, which bounds the error.

cdef enum:
    MATRIX_BYTES = 16 << 20  # for the queries' codes, and as much for the rows'
    MATRIX_BLOCK_ROWS = 1024
    # Sums that wait between stretches stay in the cache for so many queries and rows.
    WAITING_QUERIES = 16 * TILE_QUERIES
    WAITING_ROWS = 256
    MAX_BLOCK_PANELS = MATRIX_BLOCK_ROWS // (TILE_STRIPS * WIDE_LANES)
    # Each stretch of the longer side codes the shorter side anew, which this many lines repay.
    MATRIX_STRETCH = 1024
    CROSSWISE_STRETCH = 512  # its entries wait in the cache to be transposed
    TRANSPOSED_LINES = 64  # at a time, so that they stay in the cache until they are written
    MIRROR_PACKING = 16  # packing a row takes as long as this many of its entries


cdef struct Block:  # of packed rows
    Py_ssize_t first, n_rows, n_panels
    Py_ssize_t n_direct  # the leading panels, that go to `write_panels`
    const char* strips
    const double* lengths
    double* sums
    Py_ssize_t width  # of a query's sums, or 0 if there is only one stretch
    Doubts[MAX_BLOCK_PANELS] doubts
    uint64_t any_doubts


cdef inline int fill_group(
    Filler* f, const Block* block, const Probe* probes, Py_ssize_t query, int n, Py_ssize_t word,
    double* all_sums,
) except -1 nogil:
    """Take the tile's n queries through the stretch of columns that starts at `word`."""
    cdef const Screen* s = &f.screen
    cdef Py_ssize_t slot, panel, row
    cdef bint is_last = word + f.tile.n_words == s.n_words
    cdef Doubts[TILE_QUERIES] own
    cdef double* sums
    # A lone query's stretches are quicker through the tile of one.
    cdef Py_ssize_t n_direct = 0 if n == 1 and block.width else block.n_direct
    if n_direct and s.precision == SINGLES:
        write_panels(<vf32*>NULL, f, query, n, block.first, n_direct, word)
    elif n_direct:
        write_panels(<vf64*>NULL, f, query, n, block.first, n_direct, word)
    for slot in range(n if is_last else 0):
        own[slot] = doubt_query(f, query + slot, probes[slot].stats.squares)
        for panel in range(n_direct if word or block.any_doubts | own[slot].unsafe else 0):
            row = block.first + panel * s.panel_rows
            if word:
                finish_sums(f, query + slot, row, either(own[slot], block.doubts[panel]))
            else:
                mend(f, query + slot, row, either(own[slot], block.doubts[panel]))
    for panel in range(n_direct, block.n_panels):
        sweep(&f.tile, s, panel, panel + 1)
        row = panel * s.panel_rows
        for slot in range(n):
            sums = all_sums + slot * block.width + row if block.width else all_sums
            if is_last:
                finish_panel(
                    f, probes + slot, &f.tile.scores[slot], sums, word == 0, query + slot,
                    block.first + row, min(block.n_rows - row, <Py_ssize_t>s.panel_rows),
                    block.lengths + row, either(own[slot], block.doubts[panel]),
                )
            else:
                add_scores(s, &f.tile.scores[slot], sums, word == 0)
    return spend(f.seat, n * block.n_rows * (1 + 0.15 * f.tile.n_words / s.lanes))


cdef int fill_lines(
    Filler* f, const Block* block, const Probe* probes, Py_ssize_t start, Py_ssize_t n_queries
) except -1 nogil:
    cdef const Screen* s = &f.screen
    cdef Py_ssize_t group, word = 0
    cdef int slot, n
    while word < s.n_words:
        f.tile.strips = block.strips + word * s.word_bytes * s.lanes
        f.tile.n_words = min(f.stretch, s.n_words - word)
        group = 0
        while group < n_queries:
            n = min(n_queries - group, <Py_ssize_t>TILE_QUERIES)
            f.tile.single = n == 1
            for slot in range(TILE_QUERIES):
                f.tile.queries[slot] = probes[group + min(slot, n - 1)].code + word * s.word_bytes
            fill_group(
                f, block, probes + group, start + group, n, word, block.sums + group * block.width
            )
            group += n
        word += f.tile.n_words
    return 0


cdef int fill_block(
    Filler* f, const Probe* probes, Py_ssize_t start, Py_ssize_t n_queries, Py_ssize_t first,
    Py_ssize_t n_rows,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t padded = round_up(n_rows, PANEL_ROWS)
    cdef Py_ssize_t size = round_up(packed_bytes(s, n_rows), CACHE_LINE), panel, row, done = 0
    cdef char* strips = <char*>reserve(&f.buffers[BLOCK_BUFFER], size + padded * sizeof(double))
    cdef double* lengths = <double*>(strips + size)
    cdef Block block
    block.first, block.n_rows, block.strips, block.lengths = first, n_rows, strips, lengths
    block.n_panels = round_up(n_rows, s.panel_rows) // s.panel_rows
    block.n_direct = block.any_doubts = 0
    block.width = padded if s.n_words > f.stretch else 0
    block.sums = <double*>reserve(
        &f.buffers[SUM_BUFFER], (WAITING_QUERIES * block.width + PANEL_ROWS) * sizeof(double)
    )
    pack(s, &f.ruler, &f.rows, first, NULL, n_rows, strips, NULL, lengths, f.buffers)
    if f.may_write_panels and suits_panels(f, strips, packed_bytes(s, n_rows)):
        block.n_direct = n_rows // s.panel_rows
    for panel in range(block.n_panels):
        row = panel * s.panel_rows
        block.doubts[panel] = doubt_rows(f, first + row, n_rows - row, lengths + row)
        block.any_doubts |= block.doubts[panel].unsafe
    while done < n_queries:
        fill_lines(
            f, &block, probes + done, start + done,
            min(n_queries - done, <Py_ssize_t>WAITING_QUERIES),
        )
        done += WAITING_QUERIES
    return 0


cdef int encode_lines(Filler* f, Py_ssize_t start, Py_ssize_t n, Probe* probes) except -1 nogil:
    """Code these queries, for probes that have room."""
    cdef const Screen* s = &f.screen
    cdef Py_ssize_t i, done = 0
    cdef Rows queries
    cdef Group group
    view_plainly(&f.queries, start, start + n, &f.buffers[COPY_BUFFER], &queries)
    if s.precision == BYTES and s.norm != PRODUCTS:
        for i in range(n):
            encode_query(s, &f.ruler, &queries, i, probes + i, s.centre)
        return 0
    while done < n:
        encode_run(
            s, &f.ruler, &queries, done, NULL, n - done, probes[done].code, query_stride(s), &group
        )
        for i in range(group.n_rows):
            probes[done].stats.squares = group.squares[i]
            f.may_write_panels = f.may_write_panels and suits_panels(
                f, probes[done].code, round_up(s.n_words, s.lanes) * s.word_bytes
            )
            if s.precision == BYTES:
                sign_bytes(s, probes[done].code, &probes[done].stats)
            done += 1
    return 0


cdef int fill_by_tiles(
    Filler* f, Precision precision, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
    Py_ssize_t last,
) except -1 nogil:
    cdef Screen* s = &f.screen
    cdef Py_ssize_t i, row, n, padded = round_up(f.ruler.n_features, CODE_MULTIPLE)
    cdef double* centre = <double*>reserve(&f.buffers[CHOSEN_BUFFER], padded * sizeof(double))
    memset(centre, 0, padded * sizeof(double))
    s[0] = plan_screen(&f.ruler, precision, centre, 1)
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
    f.stretch = stretch_words(s)
    cdef Py_ssize_t block_rows = s.panel_rows * max(1, min(
        <Py_ssize_t>(WAITING_ROWS if s.n_words > f.stretch else MATRIX_BLOCK_ROWS),
        BLOCK_BYTES // (min(s.n_words, f.stretch) * s.word_bytes), MATRIX_BYTES // code_bytes,
    ) // s.panel_rows)
    cdef Py_ssize_t run = rows_per_block(&f.queries)
    cdef Probe* probes = <Probe*>reserve(&f.buffers[QUERY_BUFFER], batch * sizeof(Probe))
    cdef char* codes = <char*>reserve(&f.buffers[CODE_BUFFER], batch * code_bytes)
    while start < stop:
        n = min(batch, stop - start)
        f.may_write_panels = (
            adds_up_as_is(s) and s.norm != POWERS and f.out.itemsize == 1 << <int>precision
        )
        for i in range(n):
            probes[i].code = codes + i * code_bytes
        for i in range((n + run - 1) // run):
            encode_lines(f, start + i * run, min(run, n - i * run), probes + i * run)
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
        for i in range(start, stop):
            aim(&f.ruler, &f.queries, i, &block)
            measure(&f.ruler, &block, chosen, n, INFINITY, distances)
            if i == start:
                check_measured(&f.ruler, &block, distances, n)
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


cdef int fill_part(
    const Matrix* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last,
    Seat* seat,
) except -1 nogil:
    cdef Py_ssize_t width = job.rows.n_features
    cdef Filler f
    f.queries, f.rows, f.out, f.seat, f.buffers = job.queries, job.rows, job.out, seat, seat.buffers
    f.aimed_at = -1
    prepare_ruler(&f.ruler, job.metric, job.p, width, &f.buffers[RULER_BUFFER])
    if (
        (job.metric == MINKOWSKI and not (job.p > 1 and is_quick(job.p)))
        or job.queries.n < queries_to_pack(&job.rows, job.metric, job.precision)
        or width * PANEL_ROWS * sizeof(float) > MATRIX_BYTES
    ):
        return fill_directly(&f, start, stop, first, last)
    return fill_by_tiles(&f, job.precision, start, stop, first, last)


cdef int fill_stretch(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    """Fill these lines of the matrix's longer side."""
    cdef const Matrix* job = <Matrix*>context
    if job.queries.n < job.rows.n:
        return fill_part(job, 0, job.queries.n, start, stop, seat)
    return fill_part(job, start, stop, 0, job.rows.n, seat)


cdef int write_transposed(Rows source, char* out, Py_ssize_t stride, Seat* seat) except -1 nogil:
    cdef Rows columns = source, block
    cdef Py_ssize_t i, stop, line = 0
    columns.n, columns.n_features, columns.plain = source.n_features, source.n, False
    columns.row_stride, columns.column_stride = source.itemsize, source.row_stride
    if stride == source.n * source.itemsize:
        copy_rows(&columns, 0, columns.n, out)
        return 0
    while line < columns.n:
        stop = min(columns.n, line + TRANSPOSED_LINES)
        view_plainly(&columns, line, stop, &seat.buffers[COPY_BUFFER], &block)
        for i in range(block.n):
            memcpy(out + (line + i) * stride, row_at(&block, i), block.row_stride)
        line = stop
    return 0


cdef int fill_mirrored(
    void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat
) except -1 nogil:
    """Fill these lines from the diagonal on, and copy that to the same columns."""
    cdef const Matrix* job = <Matrix*>context
    cdef Rows filled = job.out
    fill_part(job, start, stop, start, job.rows.n, seat)
    if stop == job.rows.n:
        return 0
    filled.data = row_at(&job.out, start) + stop * filled.itemsize
    filled.n, filled.n_features = stop - start, job.rows.n - stop
    return write_transposed(
        filled, <char*>row_at(&job.out, stop) + start * filled.itemsize, filled.row_stride, seat
    )


cdef bint suits_crosswise(const Matrix* job) noexcept:
    """Where the rows fill under half a panel, or under two and the queries code by column."""
    cdef Py_ssize_t panel_rows = TILE_STRIPS * (WIDE_LANES if job.precision == DOUBLES else LANES)
    cdef bint is_short = job.rows.n_features <= MAX_SHORT_COLUMNS
    return job.queries.n >= 8 * max(job.rows.n, panel_rows) and (
        job.rows.n < (2 * panel_rows if is_short else panel_rows // 2)
    )


cdef int fill_crosswise(
    void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat
) except -1 nogil:
    """Fill these lines with the two sides exchanged, so that each lane is a query."""
    cdef const Matrix* job = <Matrix*>context
    cdef Matrix turned = Matrix(job.rows, job.queries, job.out, job.metric, job.p, job.precision)
    cdef Rows lines = job.out
    turned.rows.data, turned.rows.n = row_at(&job.queries, start), job.queries.n - start
    lines.n_features = stop - start
    make_room_for(&lines, job.rows.n, &seat.buffers[BEST_BUFFER], &turned.out)
    fill_part(&turned, 0, job.rows.n, 0, stop - start, seat)
    return write_transposed(turned.out, <char*>row_at(&job.out, start), job.out.row_stride, seat)


def fill_matrix(
    cnp.ndarray queries, cnp.ndarray rows, cnp.ndarray out, int code, double p, int n_threads,
    bint mirrored=False,
):
    """Write the distances from queries to rows into the plain array `out`.

    If the two are the same, `mirrored` copies most of the lower triangle from the upper.
    """
    cdef Metric metric = <Metric>code
    cdef Matrix job = Matrix(describe(queries), describe(rows), describe(out), metric, p, DOUBLES)
    cdef bint by_angle = is_angular(metric)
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
    if mirrored:
        # A longer stretch fills more entries twice, and a shorter one packs the rows more often.
        unit = min(unit, round_up(<Py_ssize_t>sqrt(MIRROR_PACKING * total), 4 * TILE_QUERIES))
        share(fill_mirrored, &job, total, unit, unit, n_threads)
    elif suits_crosswise(&job):
        unit = min(round_up(unit, PANEL_ROWS), <Py_ssize_t>CROSSWISE_STRETCH)
        share(fill_crosswise, &job, total, unit, unit, n_threads)
    else:
        share(fill_stretch, &job, total, unit, round_up(total, unit), n_threads)
