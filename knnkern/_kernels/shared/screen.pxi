# Turning rows into the codes that a tile compares: code = round(clamp((row - centre) * scale)).

cdef enum Precision:
    BYTES, SINGLES, DOUBLES

cdef enum:
    PANEL_ROWS = TILE_STRIPS * LANES  # in the largest panel
    # Byte scores are 32-bit, and a column can add 2**14 + 2 * 255 * 128 to one.
    MAX_BYTE_COLUMNS = 24576
    # The box holds all but the extreme one of this many rows, on each side of each column.
    BOX_SAMPLE_ROWS = 1024
    READ_AHEAD_BYTES = 4096  # the hardware stops at each page's end

cdef struct Screen:
    Precision precision
    Norm norm
    double norm_factor  # distance >= norm_factor * norm, for Minkowski and projections
    double error  # of projections, relative to the row's length; 0 if codes are of the rows
    bint narrow  # 7-bit codes
    bint lossless  # the rows are uint8, and are their own codes
    const double* centre  # padded like Ruler.query
    double scale, lowest, highest
    int word_bytes, lanes, panel_rows
    Py_ssize_t n_words, strip_bytes
    Py_ssize_t code_bytes  # of one unpacked row
    double residual  # the largest Code.residual of the rows packed so far
    double reach  # their largest squared length

cdef struct Code:
    double residual  # from the clamped row to its code; for PRODUCTS, from the unclamped row
    double squares, total

cdef struct Tally:  # a Code in the making, and the row's own squares
    vf64 residual, squares, total, size


cdef Screen plan_screen(
    const Ruler* ruler, Precision precision, bint narrow, const double* centre, double scale
) noexcept nogil:
    cdef Screen s
    cdef Metric metric = ruler.metric
    cdef double p = ruler.p, width = ruler.n_features
    cdef int cell_bytes = 1 if precision == BYTES else 4 if precision == SINGLES else 8
    memset(&s, 0, sizeof(s))
    s.precision, s.centre, s.scale, s.norm_factor = precision, centre, scale, 1
    if metric == MINKOWSKI:
        # The nearest norm that has a tile. Hölder's inequality bounds a higher p by a lower.
        s.norm = ABSOLUTES if p < 1.5 else SQUARES if p < 4 else LARGEST
        if s.norm != LARGEST:
            s.norm_factor = min(1, pow(width, 1 / p - (1 if s.norm == ABSOLUTES else 0.5)))
    else:
        s.norm = (
            ABSOLUTES if metric == MANHATTAN else LARGEST if metric == CHEBYSHEV
            else PRODUCTS if metric == INNER_PRODUCT else UNEQUAL if metric == HAMMING
            else BITS if metric == HAMMING_BITS else SQUARES
        )
    s.narrow = narrow and uses_dot(&s)
    if precision == BYTES:
        s.lowest = -64 if s.narrow else -128
        s.highest = -s.lowest - 1
    else:
        s.highest = 1e15 if precision == SINGLES else 1e150  # so that no score overflows
        s.lowest = -s.highest
    s.word_bytes = 4 if precision == SINGLES or uses_dot(&s) else 8
    s.lanes = LANES if s.word_bytes == 4 else WIDE_LANES
    s.panel_rows = TILE_STRIPS * s.lanes
    s.n_words = round_up(ruler.n_features * cell_bytes, s.word_bytes << s.narrow) // s.word_bytes
    s.strip_bytes = s.n_words * s.word_bytes * s.lanes
    s.code_bytes = round_up(ruler.n_features, N_SUMS) * cell_bytes
    return s


cdef inline bint uses_dot(const Screen* s) noexcept nogil:
    return s.precision == BYTES and (s.norm == SQUARES or s.norm == PRODUCTS)


cdef inline Py_ssize_t packed_bytes(const Screen* s, Py_ssize_t n_rows) noexcept nogil:
    return round_up(n_rows, s.panel_rows) // s.lanes * s.strip_bytes


cdef inline double scale_for(double size) noexcept nogil:
    """1 / size, kept where products with it neither overflow nor vanish."""
    return min(1 / size, 2.0**900) if size > 0 else 1


cdef int find_box(Ruler* ruler, const Rows* rows, Py_ssize_t fewest, double* box) except -1 nogil:
    """From a sample, fill `box` with five rows: the columns' least, second least, second
    greatest, greatest and mean values. Say whether the sample held bytes only."""
    cdef Py_ssize_t i, j, row, n = rows.n_features
    cdef Py_ssize_t n_sampled = min(
        rows.n, max(fewest, min(rows.n // 8, <Py_ssize_t>BOX_SAMPLE_ROWS))
    )
    cdef double* x = ruler.row
    cdef double* least = box
    cdef double* low = box + n
    cdef double* high = box + 2 * n
    cdef double* greatest = box + 3 * n
    cdef double* mean = box + 4 * n
    cdef double weight = 1.0 / n_sampled
    cdef bint only_bytes = ruler.metric != COSINE
    for j in range(n):
        least[j] = low[j] = INFINITY
        greatest[j] = high[j] = -INFINITY
        mean[j] = 0
    for i in range(n_sampled):
        row = i * rows.n // n_sampled
        prefetch_row(rows, min(rows.n - 1, (i + 2) * rows.n // n_sampled))
        read_row(rows, row, x)
        if not own_squares(x, n) < rows.largest * rows.largest:
            check_row(rows, row, x)
        only_bytes = only_bytes and narrow_to_bytes(x, n, ruler.query_bytes)
        if ruler.metric == COSINE:
            normalise(x, n, x)
        for j in range(n):
            low[j] = min(low[j], max(least[j], x[j]))
            least[j] = min(least[j], x[j])
        for j in range(n):
            high[j] = max(high[j], min(greatest[j], x[j]))
            greatest[j] = max(greatest[j], x[j])
            mean[j] += weight * x[j]
    return only_bytes


cdef double widest_side(const double* low, const double* high, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double widest = 0
    for j in range(n):
        widest = max(widest, high[j] - low[j])
    return widest


cdef void fit_bytes(Screen* s, const double* box, Py_ssize_t n, double* centre) noexcept nogil:
    """Choose the centre and the one step that all columns share."""
    cdef Py_ssize_t j
    cdef double span, upward, spare
    cdef const double* low = box + n
    cdef const double* high = box + 2 * n
    # Clamping costs these two norms more than a coarser step does.
    if s.norm == PRODUCTS or s.norm == LARGEST or widest_side(low, high, n) == 0:
        low, high = box, box + 3 * n
    s.scale = scale_for(
        widest_side(low, high, n) * (1.5 if s.norm == PRODUCTS else 1) / (s.highest - s.lowest)
    )
    for j in range(n):
        # A narrower column has levels to spare, and most of them go to its longer tail.
        span = box[3 * n + j] - box[j]
        upward = (box[3 * n + j] - box[4 * n + j]) / span - 0.5 if span > 0 else 0
        spare = 0 if s.norm == PRODUCTS else (s.highest - s.lowest) / s.scale - (high[j] - low[j])
        centre[j] = (low[j] + high[j]) / 2 + spare * max(-0.5, min(upward, 0.5))
        # A grid through 0 codes sparse data, and pixels divided by 255, without loss.
        if fabs(centre[j]) * s.scale < 2.0**40:
            centre[j] = floor(centre[j] * s.scale + 0.75) / s.scale


cdef double fit_floats(const double* box, Py_ssize_t n, double* centre) noexcept nogil:
    """Move the box to touch the origin, where floats are densest, and return a scale for it."""
    cdef Py_ssize_t j
    cdef int exponent
    for j in range(n):
        centre[j] = min(max(0, box[j]), box[3 * n + j])
    frexp(scale_for(widest_side(box + n, box + 2 * n, n) or widest_side(box, box + 3 * n, n)),
          &exponent)
    return ldexp(1, exponent)


cdef inline void quantise_lanes(
    const Screen* s, Precision precision, Norm norm, vf64 value, double factor, Py_ssize_t j,
    char* out, Tally* tally,
) noexcept nogil:
    cdef vf64 scaled = (value * factor - load(s.centre + j)) * s.scale
    cdef vf64 coded = min_f64(max_f64(scaled, splat_f64(s.lowest)), splat_f64(s.highest))
    cdef vf64 error = scaled if norm == PRODUCTS else coded
    cdef double rounder = 1.5 * 2.0**52  # adding and subtracting it leaves a whole number
    if precision == BYTES:
        coded = (coded + rounder) - rounder
        store_i8(<int8_t*>out + j, coded)
        tally.total += coded
    elif precision == SINGLES:
        store_f32(<float*>out + j, coded)
    else:
        (<vf64*>(<double*>out + j))[0] = coded
    if precision == BYTES or norm == PRODUCTS:
        error -= coded
        if norm == ABSOLUTES:
            tally.residual += abs_f64(error)
        else:
            tally.residual = fma_f64(error, error, tally.residual)
    tally.size = fma_f64(value, value, tally.size)
    tally.squares = fma_f64(coded, coded, tally.squares)


cdef inline bint quantise(
    const Screen* s, Precision precision, Norm norm, const cell* x, Py_ssize_t n, double factor,
    double largest, char* out, Code* code,
) noexcept nogil:
    """Code x * factor, and say whether x is surely within `largest`."""
    cdef Py_ssize_t j = 0
    cdef Tally tally
    tally.size = tally.residual = tally.squares = tally.total = splat_f64(0)
    while j + WIDE_LANES <= n:
        prefetch(<const char*>(x + j) + READ_AHEAD_BYTES)
        quantise_lanes(s, precision, norm, load(x + j), factor, j, out, &tally)
        j += WIDE_LANES
    if j < n:
        quantise_lanes(s, precision, norm, load_up_to(x + j, n - j), factor, j, out, &tally)
        j += WIDE_LANES
    if precision == BYTES and SUM_VECTORS > 1:
        for j in range(j, round_up(n, N_SUMS)):
            out[j] = 0
    code.residual = fold_f64(tally.residual)
    code.squares, code.total = fold_f64(tally.squares), fold_f64(tally.total)
    return at_most_f64(tally.size, largest * largest / 2) == (1 << WIDE_LANES) - 1


cdef inline bint quantise_to(
    const Screen* s, Precision precision, const cell* x, Py_ssize_t n, double factor,
    double largest, char* out, Code* code,
) noexcept nogil:
    if s.norm == PRODUCTS:
        return quantise(s, precision, PRODUCTS, x, n, factor, largest, out, code)
    if precision == BYTES and s.norm == ABSOLUTES:
        return quantise(s, precision, ABSOLUTES, x, n, factor, largest, out, code)
    return quantise(s, precision, SQUARES, x, n, factor, largest, out, code)


cdef inline bint quantise_row(
    const Screen* s, const cell* x, const Rows* rows, double factor, char* out, Code* code
) noexcept nogil:
    if s.precision == BYTES:
        return quantise_to(s, BYTES, x, rows.n_features, factor, rows.largest, out, code)
    if s.precision == SINGLES:
        return quantise_to(s, SINGLES, x, rows.n_features, factor, rows.largest, out, code)
    return quantise_to(s, DOUBLES, x, rows.n_features, factor, rows.largest, out, code)


cdef inline int byte_centre(const Rows* rows) noexcept nogil:
    return 128 if rows.dtype == U8 else 0


cdef inline void recentre_bytes(
    const uint8_t* x, Py_ssize_t n, uint8_t flip, int8_t* out, Code* code
) noexcept nogil:
    cdef Py_ssize_t j, start = 0
    cdef int32_t squares, total = 0
    cdef int16_t value
    code.residual = code.squares = 0
    memset(out + round_up(n, N_SUMS) - N_SUMS, 0, N_SUMS)
    while start < n:
        squares = 0
        for j in range(start, min(n, start + BYTES_PER_SUM)):
            value = <int8_t>(x[j] ^ flip)
            squares += value * value
            total += value
            out[j] = <int8_t>value
        code.squares += squares
        start += BYTES_PER_SUM
    code.total = total


cdef inline int encode(
    const Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t row, char* out, Code* code
) except -1 nogil:
    """Write a row's signed codes. The residual is left squared, unless the norm is ABSOLUTES."""
    cdef const void* x = row_at(rows, row)
    cdef Py_ssize_t n = rows.n_features
    cdef bint in_range, single = holds(rows, F32)
    cdef double factor = 1, squares
    # int8 rows are their own codes only where the frame has no centre, as in a matrix.
    if s.lossless and (holds(rows, U8) or (holds(rows, I8) and s.centre[0] == 0)):
        recentre_bytes(<const uint8_t*>x, n, byte_centre(rows), <int8_t*>out, code)
        return 0
    if not single:
        x = as_doubles(rows, row, ruler.row)
    if ruler.metric == COSINE:
        squares = own_squares(<const float*>x, n) if single else own_squares(<const double*>x, n)
        factor = 1 / sqrt(squares)
        if squares < TINY_SUM:
            x, single, factor = as_measured(ruler, rows, row, ruler.row), False, 1
    if single:
        in_range = quantise_row(s, <const float*>x, rows, factor, out, code)
    else:
        in_range = quantise_row(s, <const double*>x, rows, factor, out, code)
    return 0 if in_range else check_row(rows, row, ruler.row)


cdef int encode_one(
    const Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t row, char* out, Code* code
) except -1 nogil:
    """`encode` out of line, for all but the hottest loop."""
    cdef Screen frame = s[0]
    return encode(&frame, ruler, rows, row, out, code)
