# Fitting the frame of the codes that a tile compares: code = round(clamp((row - centre) * scale)).

cdef enum Precision:  # each takes twice the room of the one before
    BYTES, SHORTS, SINGLES, DOUBLES

cdef enum:
    PANEL_ROWS = TILE_STRIPS * LANES  # in the largest panel
    # Byte scores are 32-bit, and a column can add 2**14 + 2 * 255 * 130 to one.
    MAX_BYTE_COLUMNS = 24576
    # The box holds all but the extreme one of this many rows, on each side of each column.
    BOX_SAMPLE_ROWS = 1024
    # Centres are padded to this many columns, and so are codes, to whole words of bytes.
    CODE_MULTIPLE = (LANES + 7) // 8 * 8

cdef struct Screen:
    Precision precision
    Norm norm
    double norm_factor  # distance >= norm_factor * norm, for Minkowski and projections
    double error  # of projections, relative to the row's length; 0 if codes are of the rows
    bint narrow  # queries go through narrow.pxi
    bint lossless  # the rows are uint8, and are their own codes
    const double* centre
    const float* single_centre  # the same values, or NULL if float32 is too coarse to code in
    double scale, lowest, highest
    int word_bytes, lanes, panel_rows
    Py_ssize_t n_words, strip_bytes
    Py_ssize_t code_bytes  # of one unpacked row
    double residual  # the largest Code.residual of the rows packed so far
    double reach  # their largest squared length
    int top  # no stored byte code exceeds this


cdef Screen plan_screen(
    const Ruler* ruler, Precision precision, const double* centre, double scale
) noexcept nogil:
    cdef Screen s
    cdef Metric metric = ruler.metric
    cdef double p = ruler.p, width = ruler.n_features
    cdef int cell_bytes = 1 << <int>precision
    memset(&s, 0, sizeof(s))
    s.precision, s.centre, s.scale, s.norm_factor, s.top = precision, centre, scale, 1, 255
    s.norm = norm_of(metric)
    if metric == MINKOWSKI:
        # The nearest norm that has a tile. Hölder's inequality bounds a higher p by a lower.
        s.norm = ABSOLUTES if p < 1.5 else SQUARES if p < 4 else LARGEST
        if s.norm != LARGEST:
            s.norm_factor = min(1, pow(width, 1 / p - (1 if s.norm == ABSOLUTES else 0.5)))
    if is_whole(precision):
        s.lowest = -32768 if precision == SHORTS else -128
        s.highest = -s.lowest - 1
    else:
        s.highest = 1e15 if precision == SINGLES else 1e150  # so that no score overflows
        s.lowest = -s.highest
    s.word_bytes = 4 if precision == SINGLES or uses_dot(&s) else 8
    s.lanes = LANES if s.word_bytes == 4 else WIDE_LANES
    s.panel_rows = TILE_STRIPS * s.lanes
    s.n_words = round_up(ruler.n_features * cell_bytes, s.word_bytes) // s.word_bytes
    s.strip_bytes = s.n_words * s.word_bytes * s.lanes
    s.code_bytes = round_up(ruler.n_features, CODE_MULTIPLE) * cell_bytes
    return s


cdef inline bint is_whole(Precision precision) noexcept nogil:
    return precision <= SHORTS


cdef inline bint uses_dot(const Screen* s) noexcept nogil:
    return is_whole(s.precision) and (s.norm == SQUARES or s.norm == PRODUCTS)


cdef inline Py_ssize_t packed_bytes(const Screen* s, Py_ssize_t n_rows) noexcept nogil:
    return round_up(n_rows, s.panel_rows) // s.lanes * s.strip_bytes


cdef inline double scale_for(double size) noexcept nogil:
    """1 / size, kept where products with it neither overflow nor vanish."""
    return min(1 / size, 2.0**900) if size > 0 else 1


cdef inline void widen_box(
    const cell** xs, const double* factors, int n_rows, Py_ssize_t n, vf64* box
) noexcept nogil:
    cdef Py_ssize_t j, stride = round_up(n, CODE_MULTIPLE) // WIDE_LANES
    cdef vf64 x, least, low, high, greatest, total
    cdef int row
    for j in range((n + WIDE_LANES - 1) // WIDE_LANES):
        least, low, high = box[j], box[stride + j], box[2 * stride + j]
        greatest, total = box[3 * stride + j], box[4 * stride + j]
        for row in range(n_rows):
            if (j + 1) * WIDE_LANES <= n:
                x = load(xs[row] + j * WIDE_LANES) * factors[row]
            else:
                x = load_up_to(xs[row] + j * WIDE_LANES, n - j * WIDE_LANES) * factors[row]
            low, least = min_f64(low, max_f64(least, x)), min_f64(least, x)
            high, greatest = max_f64(high, min_f64(greatest, x)), max_f64(greatest, x)
            total += x
        box[j], box[stride + j], box[2 * stride + j] = least, low, high
        box[3 * stride + j], box[4 * stride + j] = greatest, total


cdef inline int sample_rows(
    const cell* kind, Ruler* ruler, const Rows* rows, const int32_t* chosen, int n_rows,
    bint only_bytes, double* box,
) except -1 nogil:
    """Check some rows and widen the box around them. Say whether all are still bytes."""
    cdef Py_ssize_t n = rows.n_features
    cdef const cell* xs[WIDE_LANES]
    cdef double[WIDE_LANES] factors
    cdef int row
    point_at(ruler, rows, chosen, n_rows, xs)
    (<vf64*>factors)[0] = splat_f64(1)
    for row in range(n_rows):
        if not is_modest(xs[row], n, rows.largest):
            check_row(rows, chosen[row], ruler.row)
        only_bytes = only_bytes and narrow_to_bytes(xs[row], n, <uint8_t*>ruler.row)
        # A row too short to scale goes to the origin. That costs speed at worst.
        if ruler.metric == COSINE:
            factors[row] = scale_for(sqrt(rough_squares(xs[row], n)))
    widen_box(xs, factors, n_rows, n, <vf64*>box)
    return only_bytes


cdef int find_box(Ruler* ruler, const Rows* rows, Py_ssize_t fewest, double* box) except -1 nogil:
    """From a sample, fill `box` with five padded rows: the columns' least, second least, second
    greatest, greatest and mean values. Say whether the sample held bytes only."""
    cdef Py_ssize_t j, done = 0, n = round_up(rows.n_features, CODE_MULTIPLE)
    cdef Py_ssize_t n_sampled = min(
        rows.n, max(fewest, min(rows.n // 8, <Py_ssize_t>BOX_SAMPLE_ROWS))
    )
    cdef int32_t[WIDE_LANES] chosen
    cdef double gap = <double>rows.n / n_sampled
    cdef bint only_bytes = ruler.metric != COSINE
    cdef int row, n_rows
    for j in range(n):
        box[j] = box[n + j] = INFINITY
        box[2 * n + j] = box[3 * n + j] = -INFINITY
        box[4 * n + j] = 0
    while done < n_sampled:
        n_rows = <int>min(n_sampled - done, <Py_ssize_t>ruler.group_rows)
        for row in range(n_rows):
            chosen[row] = <int32_t>((done + row) * gap)
            if rows.is_large:
                prefetch_row(rows, min(rows.n - 1, <Py_ssize_t>((done + row + n_rows) * gap)))
        if fits_float32(rows):
            only_bytes = sample_rows(<float*>NULL, ruler, rows, chosen, n_rows, only_bytes, box)
        else:
            only_bytes = sample_rows(<double*>NULL, ruler, rows, chosen, n_rows, only_bytes, box)
        done += n_rows
    for j in range(n):
        box[4 * n + j] /= n_sampled
    return only_bytes


cdef double widest_side(const double* low, const double* high, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double widest = 0
    for j in range(n):
        widest = max(widest, high[j] - low[j])
    return widest


cdef void fit_bytes(Screen* s, const double* box, Py_ssize_t n, double* centre) noexcept nogil:
    """Choose the centre and the one step that all columns share."""
    cdef Py_ssize_t j, stride = round_up(n, CODE_MULTIPLE)
    cdef const double* greatest = box + 3 * stride
    cdef const double* mean = box + 4 * stride
    cdef const double* low = box + stride
    cdef const double* high = box + 2 * stride
    cdef double upward, middle, on_grid
    cdef double widest = widest_side(low, high, n), levels = s.highest - s.lowest
    # Clamping costs these two norms more than a coarser step does.
    if s.norm == PRODUCTS or s.norm == LARGEST or widest == 0:
        low, high, widest = box, greatest, widest_side(box, greatest, n)
    cdef double scale = scale_for(widest * (1.5 if s.norm == PRODUCTS else 1) / levels)
    cdef double lean = 0 if s.norm == PRODUCTS else 1, reach = levels / scale
    for j in range(n):
        # A narrower column has levels to spare, and most of them go to its longer tail.
        upward = (greatest[j] - mean[j] + DBL_MIN) / (greatest[j] - box[j] + 2 * DBL_MIN) - 0.5
        upward = lean * max(-0.5, min(upward, 0.5))
        middle = (low[j] + high[j]) / 2 + (reach - (high[j] - low[j])) * upward
        # A grid through 0 codes sparse data, and pixels divided by 255, without loss.
        on_grid = floor(middle * scale + 0.75) / scale
        centre[j] = on_grid if fabs(middle) * scale < 2.0**40 else middle
    s.scale = scale


cdef void fit_shorts(Screen* s, const double* box, Py_ssize_t n, double* centre) noexcept nogil:
    """Centre on the mean, with the finest step at which scores within the box fit in 32 bits."""
    cdef Py_ssize_t j, stride = round_up(n, CODE_MULTIPLE)
    cdef const double* low = box + stride
    cdef const double* high = box + 2 * stride
    cdef double diagonal = 0, widest = widest_side(low, high, n)
    if s.norm == PRODUCTS or widest == 0:
        low, high = box, box + 3 * stride
        widest = widest_side(low, high, n)
    cdef double unit = scale_for(widest)
    for j in range(n):
        centre[j] = min(max(low[j], box[4 * stride + j]), high[j])
        diagonal += ((high[j] - low[j]) * unit) ** 2
    # A few columns leave room for rows far outside the box.
    s.scale = unit * 2.0**16 / max(sqrt(diagonal), 8 if s.norm == PRODUCTS else 3)


cdef double fit_floats(const double* box, Py_ssize_t n, double* centre) noexcept nogil:
    """Move the box to touch the origin, where floats are densest, and return a scale for it."""
    cdef Py_ssize_t j, stride = round_up(n, CODE_MULTIPLE)
    cdef const double* greatest = box + 3 * stride
    cdef int exponent
    for j in range(n):
        centre[j] = min(max(0, box[j]), greatest[j])
    cdef double widest = widest_side(box + stride, box + 2 * stride, n)
    frexp(scale_for(widest or widest_side(box, greatest, n)), &exponent)
    return ldexp(1, exponent)


cdef inline bint suits_float32(double scale) noexcept nogil:
    return 2.0**-60 < scale < 2.0**60


cdef void offer_float32(Screen* s, const Ruler* ruler, float* single_centre) noexcept nogil:
    """Move the centre to float32 values, if coding in float32 would cost the screen nothing."""
    cdef double* centre = <double*>s.centre
    cdef Py_ssize_t j
    # Hamming needs equal values to get equal codes, whatever their dtype.
    if s.norm == UNEQUAL or not suits_float32(s.scale):
        return
    # Normalising rounds a row by a share of its whole length, however near the centre it is.
    if ruler.metric == COSINE and (not is_whole(s.precision) or s.scale > 2.0**18):
        return
    for j in range(round_up(ruler.n_features, CODE_MULTIPLE)):
        single_centre[j] = <float>max(-FLT_MAX, min(centre[j], FLT_MAX))
        centre[j] = single_centre[j]
    s.single_centre = single_centre
