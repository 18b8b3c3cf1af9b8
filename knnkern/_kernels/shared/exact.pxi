# The definition of every distance. Whatever a search reports comes from `measure`, or from
# `finish_lanes` on an exact integer sum or on the sums that together.pxi takes in chunks.

cdef enum:
    # Rows up to this wide are converted a vector's worth at a time.
    MAX_GROUPED_COLUMNS = 1 << 14
    MIN_BYTE_COLUMNS = 2 * N_SUMS + 1  # fewer are measured sooner as float64
    MIN_GLANCED_COLUMNS = 5

# A sum of squares below TINY_SUM may have lost terms to underflow, so it is taken again on
# values times MAGNIFY. Scaling by a power of two changes no other bit.
cdef double TINY_SUM = 2.0**-960, MAGNIFY = 2.0**600
# Stands for a distance that is not 0 but too small for float64; reporting it is an error.
cdef double UNDERFLOWED = ldexp(1, -1074)

cdef struct Ruler:
    Metric metric
    double p
    Py_ssize_t n_features
    double* query  # padded with zeros to a multiple of N_SUMS; unit length for cosine
    const uint8_t* query_bytes
    double query_length  # for cosine, as `normalise` gives it
    bint query_is_bytes
    bint query_is_fine  # enough to underflow beside a row that fits float32
    uint8_t* bytes  # room for the query's, if it has another dtype
    double* row  # scratch
    double* spare  # for a row that is converted
    int group_rows  # that `row` and `spare` have room for: WIDE_LANES, or 1 if they are very wide


cdef inline bint is_angular(Metric metric) noexcept nogil:
    return metric == COSINE or metric == INNER_PRODUCT


cdef inline Norm norm_of(Metric metric) noexcept nogil:
    """What its definition gathers over the columns; for Minkowski, in the first of two passes."""
    return (
        ABSOLUTES if metric == MANHATTAN
        else LARGEST if metric == CHEBYSHEV or metric == MINKOWSKI
        else PRODUCTS if metric == INNER_PRODUCT else UNEQUAL if metric == HAMMING
        else BITS if metric == HAMMING_BITS else SQUARES
    )


cdef int prepare_ruler(
    Ruler* ruler, Metric metric, double p, Py_ssize_t n_features, Buffer* buffer
) except -1 nogil:
    cdef Py_ssize_t padded = round_up(n_features, N_SUMS)
    cdef int n_grouped = WIDE_LANES if n_features <= MAX_GROUPED_COLUMNS else 1
    ruler.metric, ruler.p, ruler.n_features = metric, p, n_features
    ruler.query = <double*>reserve(buffer, padded * ((1 + 2 * n_grouped) * sizeof(double) + 1))
    ruler.spare, ruler.group_rows = ruler.query + padded, n_grouped
    ruler.row = ruler.spare + n_grouped * padded
    ruler.bytes = <uint8_t*>(ruler.row + n_grouped * padded)
    memset(ruler.query + padded - N_SUMS, 0, N_SUMS * sizeof(double))
    return 0


cdef inline double* spare_row(const Ruler* ruler, int row) noexcept nogil:
    return ruler.spare + row * round_up(ruler.n_features, N_SUMS)


cdef inline floats finish_lanes(Metric metric, floats totals, Py_ssize_t n_features) noexcept nogil:
    if metric == EUCLIDEAN:
        return root(totals)
    if metric == COSINE:
        # The last term keeps NaN, by which a direct scan finds bad values.
        return minimum(splat(&totals, 2), totals * splat(&totals, 0.5)) + (totals - totals)
    if metric == INNER_PRODUCT:
        return splat(&totals, 0) - totals
    if metric == HAMMING:
        return totals / splat(&totals, n_features)
    return totals


cdef inline double finish(Metric metric, double total, Py_ssize_t n_features) noexcept nogil:
    return lane(finish_lanes(metric, splat_f64(total), n_features), 0)


cdef inline void finish_all(
    Metric metric, double* totals, Py_ssize_t n, Py_ssize_t n_features
) noexcept nogil:
    """`totals` has room for a whole last vector."""
    cdef Py_ssize_t i
    for i in range((n + WIDE_LANES - 1) // WIDE_LANES):
        (<vf64*>totals)[i] = finish_lanes(metric, (<vf64*>totals)[i], n_features)


cdef inline void write_vectors(
    const operand* x, Py_ssize_t n, const Divisors* divisors, double* out
) noexcept nogil:
    """Write x in float64, divided if there are `divisors`, and padded to a vector."""
    cdef Py_ssize_t j, last = n // WIDE_LANES
    cdef vf64 cells
    for j in range(last):
        cells = load(x + j * WIDE_LANES)
        (<vf64*>out)[j] = quotient(x, cells, divisors, 0) if divisors else cells
    if n % WIDE_LANES:
        cells = load_up_to(x + last * WIDE_LANES, n % WIDE_LANES)
        (<vf64*>out)[last] = quotient(x, cells, divisors, 0) if divisors else cells


cdef double normalise(const operand* x, Py_ssize_t n, double* out) noexcept nogil:
    """Write x at unit length, padded to a vector. Return its length, which is magnified if tiny,
    and so is 0 only if it has no direction."""
    cdef Py_ssize_t j
    cdef double squares = own_squares(x, n), length = sqrt(squares)
    if squares < TINY_SUM:
        for j in range(n):
            out[j] = x[j] * MAGNIFY
        return normalise(out, n, out) if own_squares(out, n) > 0 else 0
    cdef Divisors divisors
    divide_by(x, splat_f64(length), 1, &divisors)
    write_vectors(x, n, &divisors, out)
    return length


cdef double tiny_squares(Ruler* ruler, const operand* x) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(ruler.n_features):
        ruler.row[j] = (ruler.query[j] - x[j]) * MAGNIFY
    cdef double total = own_squares(ruler.row, ruler.n_features)
    if ruler.metric == EUCLIDEAN or total == 0:
        return sqrt(total) / MAGNIFY
    return max(total / MAGNIFY / MAGNIFY, UNDERFLOWED)


cdef bint products_underflow(const Ruler* ruler, const operand* x) noexcept nogil:
    cdef Py_ssize_t j
    cdef int found = 0
    for j in range(ruler.n_features):
        found |= (ruler.query[j] != 0) & (x[j] != 0) & (fabs(ruler.query[j] * x[j]) < DBL_MIN)
    return found


cdef double tiny_cosine(Ruler* ruler, const operand* x) noexcept nogil:
    cdef Py_ssize_t n = ruler.n_features
    # Only float64 cells can be too small to square without being 0.
    if operand is double:
        if ruler.query_length and normalise(x, n, ruler.row):
            return finish(COSINE, reduce(SQUARES, ruler.query, ruler.row, n), n)
    return 1


cdef inline unsigned tiny_lanes(vf64 totals, double least) noexcept nogil:
    return at_most_f64(abs_f64(totals), least * (1 - DBL_EPSILON / 2))


cdef inline unsigned cosines(
    Ruler* ruler, const operand** xs, int n_rows, double cutoff, vf64* out
) noexcept nogil:
    """Return the rows that need `tiny_cosine` instead."""
    cdef Py_ssize_t n = ruler.n_features
    cdef vf64 squares = squared_lengths(xs, n_rows, n)
    cdef vf64 lengths = sqrt_f64(squares)
    cdef unsigned tiny = tiny_lanes(squares, TINY_SUM) if ruler.query_length else EVERY_WIDE_LANE
    if cutoff < 2 and n > N_SUMS:
        # Without the divisions, the result is within this margin of the definition's.
        if operand is uint8_t and ruler.query_is_bytes:
            out[0] = reduce_bytes(PRODUCTS, ruler.query_bytes, <const uint8_t**>xs, n_rows, n)
            out[0] /= ruler.query_length
        else:
            out[0] = reduce_rows(PRODUCTS, ruler.query, xs, n_rows, n, NULL)
        out[0] = (1 - (n + 64) * 4 * DBL_EPSILON) - out[0] / lengths
        if not at_most_f64(out[0], cutoff):
            return tiny
    cdef Divisors divisors
    divide_by(xs[0], lengths, n_rows, &divisors)
    out[0] = finish_lanes(COSINE, reduce_rows(SQUARES, ruler.query, xs, n_rows, n, &divisors), n)
    return tiny


cdef void minkowskis(
    Ruler* ruler, const operand** xs, unsigned rows, double cutoff, double* out
) noexcept nogil:
    """From these rows' largest differences to their distances. Their terms lie end to end, so
    that short rows fill the lanes."""
    cdef Py_ssize_t i, j, n = ruler.n_features, n_vectors = (n + WIDE_LANES - 1) // WIDE_LANES
    cdef const double* terms = ruler.row
    cdef int32_t[WIDE_LANES] listed
    cdef int row, n_near = 0
    cdef vf64* gaps
    # Most long rows are clearly too far without their exact powers.
    cdef bint glances = DBL_MIN < cutoff < INFINITY and n >= MIN_GLANCED_COLUMNS
    for i in range(list_bits(rows, 0, listed)):
        row, gaps = listed[i], <vf64*>(terms + n_near * n)
        for j in range(n_vectors):
            gaps[j] = abs_f64(
                (<vf64*>ruler.query)[j] - load_up_to(xs[row] + j * WIDE_LANES, n - j * WIDE_LANES)
            )
        if glances and powers_exceed_one(gaps, n_vectors, 1 / cutoff, ruler.p):
            out[row] = INFINITY
            continue
        for j in range(n_vectors):
            gaps[j] /= splat_f64(out[row])
        listed[n_near], n_near = row, n_near + 1
    raise_all(ruler.row, n_near * n, ruler.p)
    for i in range(n_near):
        out[listed[i]] *= pow(reduce(OWN_CELLS, terms, terms + i * n, n), 1 / ruler.p)


cdef double remeasure(Ruler* ruler, const operand* x, double found) noexcept nogil:
    """Finish a row whose terms may have underflowed."""
    if ruler.metric == COSINE:
        return tiny_cosine(ruler, x)
    if ruler.metric == INNER_PRODUCT:
        return -UNDERFLOWED if products_underflow(ruler, x) else found
    return tiny_squares(ruler, x)


cdef unsigned equal_rows(const Ruler* ruler, const operand** xs, int n_rows) noexcept nogil:
    if n_rows == 1:
        return reduce(LARGEST, ruler.query, xs[0], ruler.n_features) == 0
    return at_most_f64(reduce_rows(LARGEST, ruler.query, xs, WIDE_LANES, ruler.n_features, NULL), 0)


cdef inline void distances_to(
    Ruler* ruler, Metric metric, const operand** xs, int n_rows, int n_real, double cutoff,
    double* out,
) noexcept nogil:
    cdef Norm norm = norm_of(metric)
    cdef unsigned unfinished = 0
    cdef bint in_bytes
    cdef vf64 found
    cdef int row
    if metric == COSINE:
        unfinished = cosines(ruler, xs, n_rows, cutoff, &found)
    else:
        in_bytes = operand is uint8_t and (norm == BITS or ruler.query_is_bytes)
        if in_bytes and metric != MINKOWSKI:
            found = reduce_bytes(
                norm, ruler.query_bytes, <const uint8_t**>xs, n_rows, ruler.n_features
            )
        else:
            found = reduce_rows(norm, ruler.query, xs, n_rows, ruler.n_features, NULL)
        if metric == MINKOWSKI:
            unfinished = at_most_f64(found, min(cutoff, DBL_MAX)) & ~at_most_f64(found, 0)
        elif (norm == SQUARES or norm == PRODUCTS) and not in_bytes:
            if operand is double or ruler.query_is_fine:
                unfinished = tiny_lanes(found, TINY_SUM if norm == SQUARES else DBL_MIN)
                if unfinished and norm == SQUARES:
                    unfinished &= ~equal_rows(ruler, xs, n_rows)
        found = finish_lanes(metric, found, ruler.n_features)
    if n_rows == 1:
        out[0] = lane(found, 0)
    else:
        (<vf64*>out)[0] = found
    unfinished &= (1 << n_real) - 1
    if metric == MINKOWSKI and unfinished:
        minkowskis(ruler, xs, unfinished, cutoff, out)
    while metric != MINKOWSKI and unfinished:
        row = lowest_bit(unfinished)
        unfinished &= unfinished - 1
        out[row] = remeasure(ruler, xs[row], out[row])


cdef inline void point_at(
    const Ruler* ruler, const Rows* rows, const int32_t* chosen, int n_real, const operand** xs
) noexcept nogil:
    """Fill `xs` with WIDE_LANES rows as cells; those past the real ones are repeats."""
    cdef int row
    if holds_as(<operand*>NULL, rows):
        for row in range(WIDE_LANES):
            xs[row] = <const operand*>row_at(rows, chosen[min(row, n_real - 1)])
        return
    xs[0] = NULL
    for row in range(n_real):
        xs[row] = as_cells(<operand*>NULL, rows, chosen[row], spare_row(ruler, row))
    for row in range(n_real, WIDE_LANES):
        xs[row] = xs[0]


cdef inline void measure_cells(
    const operand* kind, Ruler* ruler, Metric metric, const Rows* rows, const int32_t* chosen,
    Py_ssize_t n, double cutoff, double* out,
) noexcept nogil:
    cdef Py_ssize_t i = 0, fetched = 0 if needs_prefetch(rows, chosen, n) else n
    cdef Py_ssize_t ahead = rows_ahead(rows) + WIDE_LANES if fetched < n else 0
    cdef const operand* xs[WIDE_LANES]
    # On wide rows, a group with few real ones takes longer than they do alone.
    cdef Py_ssize_t fewest = 1 + (n == 1) if ruler.n_features <= 4 * N_SUMS else WIDE_LANES // 2
    if ruler.group_rows < WIDE_LANES and (metric == MINKOWSKI or not holds_as(kind, rows)):
        fewest = n + 1  # there is scratch for one row only
    while i < n:
        while fetched < min(n, i + ahead):
            prefetch_row(rows, chosen[fetched])
            fetched += 1
        if n - i >= max(fewest, <Py_ssize_t>WIDE_LANES):
            point_at(ruler, rows, chosen + i, WIDE_LANES, xs)
        elif n - i >= fewest:
            point_at(ruler, rows, chosen + i, <int>(n - i), xs)
        else:
            xs[0] = as_cells(kind, rows, chosen[i], ruler.spare)
            distances_to(ruler, metric, xs, 1, 1, cutoff, out + i)
            i += 1
            continue
        distances_to(
            ruler, metric, xs, WIDE_LANES, <int>min(n - i, <Py_ssize_t>WIDE_LANES), cutoff, out + i
        )
        i += WIDE_LANES


cdef inline bint sums_bytes(Metric metric, Py_ssize_t n_features) noexcept nogil:
    """Whether two rows of bytes are measured in whole numbers, or for cosine ruled out in them."""
    return metric == HAMMING_BITS or (metric != MINKOWSKI and n_features >= MIN_BYTE_COLUMNS)


cdef inline void measure_as(
    Ruler* ruler, Metric metric, const Rows* rows, const int32_t* chosen, Py_ssize_t n,
    double cutoff, double* out,
) noexcept nogil:
    if metric == HAMMING_BITS or holds(rows, U8):
        measure_cells(<uint8_t*>NULL, ruler, metric, rows, chosen, n, cutoff, out)
    elif fits_float32(rows):
        measure_cells(<float*>NULL, ruler, metric, rows, chosen, n, cutoff, out)
    else:
        measure_cells(<double*>NULL, ruler, metric, rows, chosen, n, cutoff, out)


cdef void measure(
    Ruler* ruler, const Rows* rows, const int32_t* chosen, Py_ssize_t n, double cutoff,
    double* out,
) noexcept nogil:
    """The chosen rows' distances. One beyond `cutoff` may come back as any number beyond it.

    `out` has room for a whole last vector.
    """
    if ruler.metric == EUCLIDEAN:
        measure_as(ruler, EUCLIDEAN, rows, chosen, n, cutoff, out)
    elif ruler.metric == SQEUCLIDEAN:
        measure_as(ruler, SQEUCLIDEAN, rows, chosen, n, cutoff, out)
    elif ruler.metric == MANHATTAN:
        measure_as(ruler, MANHATTAN, rows, chosen, n, cutoff, out)
    elif ruler.metric == CHEBYSHEV:
        measure_as(ruler, CHEBYSHEV, rows, chosen, n, cutoff, out)
    elif ruler.metric == MINKOWSKI:
        measure_as(ruler, MINKOWSKI, rows, chosen, n, cutoff, out)
    elif ruler.metric == COSINE:
        measure_as(ruler, COSINE, rows, chosen, n, cutoff, out)
    elif ruler.metric == INNER_PRODUCT:
        measure_as(ruler, INNER_PRODUCT, rows, chosen, n, cutoff, out)
    elif ruler.metric == HAMMING:
        measure_as(ruler, HAMMING, rows, chosen, n, cutoff, out)
    else:
        measure_as(ruler, HAMMING_BITS, rows, chosen, n, cutoff, out)


cdef inline double measuring_time(const Ruler* ruler, Py_ssize_t n) noexcept nogil:
    return n * (2 + ruler.n_features * (
        2 if ruler.metric == MINKOWSKI else 0.15 if ruler.metric == COSINE else 0.08
    ))


cdef void aim(Ruler* ruler, const Rows* queries, Py_ssize_t query, const Rows* at) noexcept nogil:
    """Make a query the one that `measure` measures from, towards the rows `at`."""
    cdef Py_ssize_t n = ruler.n_features
    ruler.query_is_bytes = holds(at, U8) and sums_bytes(ruler.metric, n)
    ruler.query_is_fine = queries.dtype == F64
    ruler.query_bytes = <const uint8_t*>row_at(queries, query)
    if ruler.query_is_bytes and holds(queries, U8) and ruler.metric != COSINE:
        return
    # Whole vectors can be read back at once, while single cells must first reach the cache.
    if holds(queries, F32):
        write_vectors(<const float*>row_at(queries, query), n, NULL, ruler.query)
    elif holds(queries, F64):
        write_vectors(<const double*>row_at(queries, query), n, NULL, ruler.query)
    elif holds(queries, U8):
        write_vectors(<const uint8_t*>row_at(queries, query), n, NULL, ruler.query)
    else:
        read_row(queries, query, ruler.query)
    if ruler.query_is_bytes and not holds(queries, U8):
        ruler.query_is_bytes = narrow_to_bytes(ruler.query, n, ruler.bytes)
        ruler.query_bytes = ruler.bytes
    if ruler.metric == COSINE:
        ruler.query_length = normalise(ruler.query, n, ruler.query)


cdef double* as_measured(
    const Ruler* ruler, const Rows* rows, Py_ssize_t row, double* out
) noexcept nogil:
    read_row(rows, row, out)
    if ruler.metric == COSINE:
        normalise(out, rows.n_features, out)
    return out


cdef bint is_twin(Ruler* ruler, const Rows* rows, Py_ssize_t row) noexcept nogil:
    """Whether this row and the one in ruler.query are at the same distance from everything."""
    return not memcmp(
        ruler.query, as_measured(ruler, rows, row, ruler.row), rows.n_features * sizeof(double)
    )
