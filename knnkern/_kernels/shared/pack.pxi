# Packing codes in strips with one row a SIMD lane: the first word of each of the strip's rows,
# then the second of each, and so on. TILE_STRIPS strips make a panel.

cdef inline void transpose_as(
    const char* rows, Py_ssize_t stride, Py_ssize_t n_words, words* strip
) noexcept nogil:
    cdef int i, size = LANES if words is vi32 else WIDE_LANES
    cdef words[LANES] square
    cdef Py_ssize_t j = 0
    while j < n_words:
        for i in range(size):
            square[i] = (<const words*>(rows + i * stride))[0]
        transpose_square(&square[0])
        for i in range(size):
            if j + i < n_words:
                strip[j + i] = square[i]
        rows += sizeof(words)
        j += size


cdef void transpose(
    const Screen* s, const char* rows, Py_ssize_t stride, char* strip
) noexcept nogil:
    """Make a strip of the rows of codes, reading up to a vector past the end of each."""
    if s.word_bytes == 4:
        transpose_as(rows, stride, s.n_words, <vi32*>strip)
    else:
        transpose_as(rows, stride, s.n_words, <vu64*>strip)


cdef void tally_strip(const Screen* s, const vi32* strip, int32_t* biases, double* lengths) noexcept nogil:
    """Each row's sum of squared byte codes; but for exact products, `lengths` get their sums."""
    cdef Py_ssize_t j, start = 0
    cdef int i
    cdef vi32 products, totals, ones = splat_i32(0x01010101), flip = splat_i32(<int32_t>TOP_BITS)
    cdef double[LANES] squares, sums
    cdef double n, total, offset = -s.lowest
    for i in range(LANES):
        squares[i] = sums[i] = 0
    while start < s.n_words:
        products = totals = splat_i32(0)
        for j in range(start, min(s.n_words, start + BYTES_PER_SUM // 4)):
            products = dot(products, strip[j], strip[j] ^ flip)
            totals = dot(totals, strip[j], ones)
        n = 4 * min(s.n_words - start, <Py_ssize_t>BYTES_PER_SUM // 4)
        for i in range(LANES):
            # For unsigned codes u, `products` sums (u - DOT_ROW_OFFSET) * (u - 128).
            total = (<int32_t*>&totals)[i] + DOT_ROW_OFFSET * n
            squares[i] += (<int32_t*>&products)[i] + (128 + DOT_ROW_OFFSET - 2 * offset) * total
            squares[i] += (offset * offset - 128 * DOT_ROW_OFFSET) * n
            sums[i] += total - offset * n
        start += BYTES_PER_SUM // 4
    for i in range(LANES if biases else 0):
        biases[i] = <int32_t>squares[i]
    for i in range(LANES if lengths else 0):
        lengths[i] = sums[i] if s.norm == PRODUCTS and s.centre[0] == 0 and s.lossless else squares[i]


cdef int pack_plainly(
    Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* strips, int32_t* biases, double* lengths, Buffer* scratch,
) except -1 nogil:
    cdef Py_ssize_t i, start = 0, stride = s.code_bytes, n_padded = round_up(n, s.panel_rows)
    cdef char* unpacked = <char*>reserve(scratch, s.lanes * stride + VECTOR_SIZE)
    cdef Py_ssize_t n_real
    cdef double reach = s.reach
    cdef double[2 * LANES] squares
    cdef vf64 residuals = splat_f64(s.residual)
    cdef Group group
    while start < n_padded:
        i, n_real = 0, min(n - start, <Py_ssize_t>s.lanes)
        while i < n_real:
            encode_run(
                s, ruler, rows, 0 if chosen else first + start + i,
                chosen + start + i if chosen else NULL, n_real - i, unpacked + i * stride, stride,
                &group,
            )
            residuals = max_f64(residuals, (<vf64*>group.residuals)[0])
            (<vf64*>(squares + i))[0] = (<vf64*>group.squares)[0]
            i += group.n_rows
        for i in range(max(0, n_real), s.lanes):
            memset(unpacked + i * stride, <int>-s.lowest if s.precision == BYTES else 0, stride)
            squares[i] = 0
        transpose(s, unpacked, stride, strips)
        if uses_dot(s):
            tally_strip(
                s, <vi32*>strips, biases + start if biases else NULL,
                squares if lengths or s.norm == PRODUCTS else NULL,
            )
        if s.norm == PRODUCTS:
            for i in range(s.lanes):
                reach = max(reach, squares[i])
        if lengths:
            memcpy(lengths + start, squares, s.lanes * sizeof(double))
        strips += s.strip_bytes
        start += s.lanes
    s.residual, s.reach = lane(fold_lanes(&residuals, 1, 1, True), 0), reach
    return 0


cdef int pack(
    Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* strips, int32_t* biases, double* lengths, Buffer* buffers,
) except -1 nogil:
    """Pack the chosen rows (or n from `first`), with their squared lengths where asked.

    The last panel is filled up with rows at the centre, which the caller has to mask.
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
