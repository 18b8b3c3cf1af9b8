# Coding short rows with one in each lane. Alone, a short row would leave most lanes idle, and its
# tallies would need folding. The codes are those of encode.pxi, which takes every special case.

cdef enum:
    MAX_SHORT_COLUMNS = 32
    MAX_SHORT_BYTES = 256  # for rows that are their own codes

# Cosine's factors need no care for rows whose absolute values sum to within this factor of 1.
cdef double ORDINARY_SIZE = 2.0**50

cdef struct Columns:  # of LANES rows; those past the last are 0
    vf32[MAX_SHORT_COLUMNS] singles
    vf64 doubles[2][MAX_SHORT_COLUMNS]  # the first half of the rows, and the second
    double[LANES * (MAX_SHORT_COLUMNS + 1)] converted
    double[2 * LANES] residuals, squares  # as in a Code


cdef inline bint codes_by_column(const Screen* s, const Rows* rows) noexcept nogil:
    if s.lossless:
        return LANES > 1 and holds(rows, U8) and rows.n_features <= MAX_SHORT_BYTES
    return LANES > 1 and rows.plain and rows.n_features <= MAX_SHORT_COLUMNS


cdef inline void clear_columns(Columns* c, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n, round_up(n, N_SUMS)):
        c.singles[j], c.doubles[0][j], c.doubles[1][j] = splat_f32(0), splat_f64(0), splat_f64(0)
    for j in range(LANES):
        c.residuals[j] = c.squares[j] = 0


cdef inline void make_strip(
    const Screen* s, const char* codes, Py_ssize_t stride, char* strip
) noexcept nogil:
    if s.word_bytes == 4:
        transpose_as(codes, stride, s.n_words, <vi32*>strip)
    else:
        transpose_as(codes, stride, s.n_words, <vu64*>strip)


cdef inline bint can_overrun(const Rows* rows, Py_ssize_t stop) noexcept nogil:
    """Whether a vector can be read past the end of each row before `stop`."""
    return (rows.n - stop) * rows.row_stride >= VECTOR_SIZE


cdef inline void read_ahead(const Rows* rows, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t i, size = min(LANES * rows.row_stride, <Py_ssize_t>READ_AHEAD_BYTES)
    for i in range(size // CACHE_LINE if rows.is_large else 0):
        prefetch(row_at(rows, first) + READ_AHEAD_BYTES + i * CACHE_LINE)


cdef inline void transpose_bytes(
    const Screen* s, const Rows* rows, Py_ssize_t first, char* strips
) noexcept nogil:
    cdef uint64_t real = first_lanes(8 * (rows.n_features - (s.n_words - 1) * s.word_bytes))
    cdef vu64 kept = splat_u64(real | real << 32 if s.word_bytes == 4 else real)
    cdef Py_ssize_t i
    for i in range(LANES // s.lanes):
        make_strip(s, row_at(rows, first + i * s.lanes), rows.row_stride, strips)
        strips += s.strip_bytes
        (<vu64*>strips - 1)[0] &= kept  # the last word may run into the next row


cdef inline void read_columns(
    cell* out, const Rows* rows, Py_ssize_t first, Columns* c
) noexcept nogil:
    """Transpose as many rows as a vector holds cells."""
    cdef Py_ssize_t row, n = rows.n_features, stride = rows.row_stride
    cdef Py_ssize_t n_rows = VECTOR_SIZE // sizeof(cell)
    cdef const char* cells = row_at(rows, first)
    cdef cell* converted = <cell*>c.converted
    if not holds_as(out, rows) or not can_overrun(rows, first + n_rows):
        if is_gapless(rows):
            widen(rows.dtype, cells, n_rows * n, 1, converted)
        else:
            for row in range(n_rows):
                read_row(rows, first + row, converted + row * n)
        cells, stride = <char*>converted, n * sizeof(cell)
    if cell is float:
        transpose_as(cells, stride, n, <vi32*>out)
    else:
        transpose_as(cells, stride, n, <vu64*>out)


cdef inline vf64 unit_factors(const cell* cells, Py_ssize_t n) noexcept nogil:
    """For the WIDE_LANES rows that start here. The squares are summed in the definition's order,
    so that a row of a cosine matrix is coded as it would be as a query."""
    cdef vf64[N_SUMS] sums
    cdef Py_ssize_t i, _turn
    for i in range(N_SUMS):
        sums[i] = splat_f64(0)
    for _turn in range((n + N_SUMS - 1) // N_SUMS):
        for i in range(N_SUMS):
            sums[i] = add_term(cells, OWN_SQUARES, sums[i], NULL, load(cells))
            cells += VECTOR_SIZE // sizeof(cell)
    for i in range(N_SUMS // 2):
        sums[i] += sums[i + N_SUMS // 2]
    sums[0] = (sums[0] + sums[2]) + (sums[1] + sums[3])
    return splat_f64(1) / sqrt_f64(max_f64(sums[0], splat_f64(FLT_MIN)))  # finite for zeros


cdef inline bint scale_columns(
    const Screen* s, Metric metric, const Rows* rows, floats* columns
) noexcept nogil:
    """Say whether the rows were all ordinary."""
    cdef Py_ssize_t j, n = rows.n_features
    cdef unsigned every = EVERY_LANE if floats is vf32 else EVERY_WIDE_LANE
    cdef floats centre, sizes = splat(columns, 0), factors = splat(columns, 1)
    cdef double scale = s.scale, largest = min(rows.largest, FLT_MAX if floats is vf32 else DBL_MAX)
    if metric == COSINE:
        largest = ORDINARY_SIZE
        if floats is vf32:
            factors = narrow_f64(
                unit_factors(<float*>columns, n), unit_factors(<float*>columns + WIDE_LANES, n)
            )
        else:
            factors = unit_factors(<double*>columns, n)
    for j in range(n):
        sizes += magnitude(columns[j])
        centre = splat(columns, s.single_centre[j] if floats is vf32 else s.centre[j])
        columns[j] = in_frame(columns[j], factors, centre, scale)
    if metric == COSINE and at_most_float(sizes, 1 / ORDINARY_SIZE) & ~at_most_float(sizes, 0):
        return False
    return at_most_float(sizes, largest) == every


cdef inline void quantise_columns(
    const Screen* frame, Precision precision, const floats* columns, floats* out,
    double* residuals, double* squares,
) noexcept nogil:
    """Whole codes are joined into words of 32 bits."""
    cdef Screen s = frame[0]  # a copy that no store below can alias
    cdef int i, bits = 8 << <int>precision, per_word = 32 // bits if is_whole(precision) else 1
    cdef Py_ssize_t j
    cdef floats[2] tally
    cdef floats codes
    cdef vi32 word
    tally[0] = tally[1] = splat(out, 0)
    for j in range(s.n_words * s.word_bytes // 4 if floats is vf32 else s.n_words):
        word = splat_i32(0)
        for i in range(per_word):
            codes = quantise_lanes(&s, precision, s.norm, columns[j * per_word + i], &tally[0])
            if floats is vf32:
                if is_whole(precision):
                    word |= <vi32>(<vu32>(bits_of(codes) & splat_i32((1 << bits) - 1)) << i * bits)
                    codes = as_f32(word)
        out[j] = codes
    if floats is vf32:
        for i in range(LANES // WIDE_LANES):
            (<vf64*>residuals)[i] = widen_f32(<float*>&tally[0] + i * WIDE_LANES)
            (<vf64*>squares)[i] = widen_f32(<float*>&tally[1] + i * WIDE_LANES)
    else:
        (<vf64*>residuals)[0], (<vf64*>squares)[0] = tally[0], tally[1]


cdef bint encode_columns(
    const Screen* s, Metric metric, const Rows* rows, Py_ssize_t first, char* strips, Columns* c
) noexcept nogil:
    """Write the strips of LANES rows, and say whether that could be done."""
    cdef Py_ssize_t j, half
    cdef vi32[2] halves
    read_ahead(rows, first)
    if s.lossless:
        if can_overrun(rows, first + LANES):
            transpose_bytes(s, rows, first, strips)
        return can_overrun(rows, first + LANES)
    if is_coded_in_float32(s, rows):
        read_columns(<float*>c.singles, rows, first, c)
        if not scale_columns(s, metric, rows, &c.singles[0]):
            return False
    else:
        for half in range(2):
            read_columns(<double*>c.doubles[half], rows, first + half * WIDE_LANES, c)
        for half in range(2):
            if not scale_columns(s, metric, rows, &c.doubles[half][0]):
                return False
        if s.precision == DOUBLES:
            for half in range(2):
                quantise_columns(
                    s, DOUBLES, &c.doubles[half][0], <vf64*>(strips + half * s.strip_bytes),
                    c.residuals + half * WIDE_LANES, c.squares + half * WIDE_LANES,
                )
            return True
        for j in range(rows.n_features):
            c.singles[j] = narrow_f64(c.doubles[0][j], c.doubles[1][j])
    cdef vf32* out = <vf32*>strips if s.word_bytes == 4 else <vf32*>c.converted
    if s.precision == BYTES:
        quantise_columns(s, BYTES, &c.singles[0], out, c.residuals, c.squares)
    elif s.precision == SHORTS:
        quantise_columns(s, SHORTS, &c.singles[0], out, c.residuals, c.squares)
    else:
        quantise_columns(s, SINGLES, &c.singles[0], out, c.residuals, c.squares)
    for j in range(s.n_words if s.word_bytes == 8 else 0):
        interleave(bits_of(out[2 * j]), bits_of(out[2 * j + 1]), halves, False)
        (<vi32*>strips)[j], (<vi32*>(strips + s.strip_bytes))[j] = halves[0], halves[1]
    return True
