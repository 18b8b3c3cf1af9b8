# Packing codes in strips with one row a SIMD lane: the first word of each of the strip's rows,
# then the second of each, and so on. TILE_STRIPS strips make a panel.

cdef enum:
    # Packing a row costs about as much as measuring it for this many queries.
    QUERIES_TO_PACK = 3
    # Many rows that are coded by column and take no more room than this are packed for one query
    # fewer, and very short ones under cosine for two.
    MAX_QUICK_BYTES = 128
    MIN_QUICK_ROWS = 8192


cdef inline int queries_to_pack(const Rows* rows, Metric metric, Precision code) noexcept nogil:
    cdef Py_ssize_t size = rows.n_features * max(rows.itemsize, 1 << <int>code)
    cdef bint is_short = rows.n_features <= MAX_SHORT_COLUMNS and size <= MAX_QUICK_BYTES
    if LANES > 1 and is_short and rows.n >= MIN_QUICK_ROWS:
        return QUERIES_TO_PACK - 1 - (metric == COSINE and rows.n_features <= N_SUMS)
    return QUERIES_TO_PACK


cdef void tally_strip(
    const Screen* s, const vi32* strip, int32_t* biases, double* lengths
) noexcept nogil:
    """Each row's sum of squared byte codes; but a matrix of products needs the codes' sums."""
    cdef Py_ssize_t j, stop, start = 0
    cdef int i
    cdef vi32 squares, totals, ones = splat_i32(0x01010101), flip = splat_i32(<int32_t>TOP_BITS)
    cdef bint wants_sums = s.norm == PRODUCTS and s.lossless and s.centre[0] == 0
    while start < s.n_words:
        stop = min(s.n_words, start + BYTES_PER_SUM // 4)
        squares = totals = splat_i32(0)
        for j in range(start, stop):
            squares = dot(squares, strip[j], strip[j] ^ flip)
            totals = dot(totals, strip[j], ones)
        # For unsigned codes u, those are sums of (u - DOT_ROW_OFFSET) times u - 128, and times 1.
        totals += splat_i32((DOT_ROW_OFFSET - 128) * <int>(4 * (stop - start)))
        squares += totals * (DOT_ROW_OFFSET - 128)
        if biases:
            (<vi32*>biases)[0] = squares + (<vi32*>biases)[0] if start else squares
        if wants_sums:
            squares = totals
        for i in range(LANES if lengths else 0):
            lengths[i] = (<int32_t*>&squares)[i] + (lengths[i] if start else 0)
        start = stop


cdef inline int largest_byte(const char* strip, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t largest = 0
    for i in range(size):
        largest = max(largest, <uint8_t>strip[i])
    return largest


cdef inline int encode_strip(
    const Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* strip, double* residuals, double* squares, char* unpacked,
) except -1 nogil:
    """The first n rows, which may be none, are real. Tallies may overrun by a vector."""
    cdef Py_ssize_t i = 0, stride = s.code_bytes
    cdef Group group
    while i < n:
        encode_run(
            s, ruler, rows, 0 if chosen else first + i, chosen + i if chosen else NULL, n - i,
            unpacked + i * stride, stride, &group,
        )
        (<vf64*>(residuals + i))[0] = (<vf64*>group.residuals)[0]
        (<vf64*>(squares + i))[0] = (<vf64*>group.squares)[0]
        i += group.n_rows
    for i in range(max(0, n), s.lanes):
        memset(unpacked + i * stride, 128 if s.precision == BYTES and not s.lossless else 0, stride)
        residuals[i] = squares[i] = 0
    make_strip(s, unpacked, stride, strip)
    return 0


cdef int pack_plainly(
    Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* strips, int32_t* biases, double* lengths, Buffer* scratch,
) except -1 nogil:
    cdef Py_ssize_t i, row, start = 0, n_padded = round_up(n, s.panel_rows)
    cdef Py_ssize_t n_strips = LANES // s.lanes  # that are packed at a time
    cdef bint by_column = not chosen and codes_by_column(s, rows)
    cdef vf64 residuals = splat_f64(s.residual), reach = splat_f64(s.reach)
    cdef char* unpacked = <char*>reserve(scratch, s.lanes * s.code_bytes + VECTOR_SIZE)
    cdef Columns c
    if by_column:
        clear_columns(&c, 0 if s.lossless else rows.n_features)
    while start < n_padded:
        if not (
            by_column and start + LANES <= n
            and encode_columns(s, ruler.metric, rows, first + start, strips, &c)
        ):
            for i in range(n_strips):
                row = start + i * s.lanes
                encode_strip(
                    s, ruler, rows, first + row, chosen + row if chosen else NULL,
                    min(n - row, <Py_ssize_t>s.lanes), strips + i * s.strip_bytes,
                    c.residuals + i * s.lanes, c.squares + i * s.lanes, unpacked,
                )
        if s.precision == SHORTS and biases:
            (<vi32*>(biases + start))[0] = short_squares(<vi32*>strips, s.n_words)
        elif s.precision == BYTES and uses_dot(s):
            tally_strip(
                s, <vi32*>strips, biases + start if biases else NULL,
                c.squares if lengths or s.norm == PRODUCTS else NULL,
            )
        if NARROW_DOT_PAYS and s.top < 255:
            s.top = max(s.top, largest_byte(strips, s.strip_bytes)) if s.top < 128 else 255
        for i in range(LANES // WIDE_LANES):
            residuals = max_f64(residuals, (<vf64*>c.residuals)[i])
            if s.norm == PRODUCTS:
                reach = max_f64(reach, (<vf64*>c.squares)[i])
            if lengths:
                (<vf64*>(lengths + start))[i] = (<vf64*>c.squares)[i]
        strips += n_strips * s.strip_bytes
        start += LANES
    s.residual = lane(fold_lanes(&residuals, 1, 1, True), 0)
    s.reach = lane(fold_lanes(&reach, 1, 1, True), 0)
    return 0


cdef int pack(
    Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* strips, int32_t* biases, double* lengths, Buffer* buffers,
) except -1 nogil:
    """Pack the chosen rows (or n from `first`), with their squared lengths where asked.

    The last panel is filled up with rows of zeros or at the centre, which the caller has to mask.
    """
    cdef Py_ssize_t start = 0, step = round_up(rows_per_block(rows) // 2, PANEL_ROWS)
    cdef Rows block
    if chosen != NULL and n and chosen[n - 1] - chosen[0] == n - 1:
        first, chosen = chosen[0], NULL
    if rows.plain or chosen != NULL or rows_per_block(rows) < 4:
        return pack_plainly(
            s, ruler, rows, first, chosen, n, strips, biases, lengths, &buffers[ROW_BUFFER]
        )
    while start < n:
        view_plainly(
            rows, first + start, first + min(n, start + step), &buffers[COPY_BUFFER], &block
        )
        pack_plainly(
            s, ruler, &block, 0, NULL, block.n, strips + packed_bytes(s, start),
            biases + start if biases else NULL, lengths + start if lengths else NULL,
            &buffers[ROW_BUFFER],
        )
        start += step
    return 0
