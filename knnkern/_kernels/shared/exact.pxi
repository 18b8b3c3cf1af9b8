# The definition of every distance. Whatever a search reports comes from `measure`, or from
# `finish` on an exact integer sum.

cdef enum Metric:
    EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, INNER_PRODUCT, HAMMING,
    HAMMING_BITS

cdef enum:
    N_SUMS = 8  # column j goes to partial sum j mod 8, whatever the vector width
    SUM_VECTORS = N_SUMS // WIDE_LANES
    ROWS_AT_ONCE = 4  # a row's sums are one chain of additions, so it takes several to keep busy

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
    uint8_t* query_bytes
    bint query_is_bytes, query_is_zero
    double* row  # scratch


cdef int prepare_ruler(
    Ruler* ruler, Metric metric, double p, Py_ssize_t n_features, Buffer* buffer
) except -1 nogil:
    cdef Py_ssize_t padded = round_up(n_features, N_SUMS)
    ruler.metric, ruler.p, ruler.n_features = metric, p, n_features
    ruler.query = <double*>reserve(buffer, padded * (2 * sizeof(double) + 1))
    ruler.row = ruler.query + padded
    ruler.query_bytes = <uint8_t*>(ruler.row + padded)
    memset(ruler.query + padded - N_SUMS, 0, N_SUMS * sizeof(double))
    return 0


cdef inline vf64 add_term(Norm norm, vf64 total, const double* query, vf64 x) noexcept nogil:
    if norm == OWN_SQUARES:
        return total + x * x
    cdef vf64 q = load(query)
    if norm == SQUARES:
        x = fma_f64(x, splat_f64(-1), q)  # q - x, on the units that adding leaves idle
        return total + x * x
    if norm == ABSOLUTES:
        return total + abs_f64(q - x)
    if norm == LARGEST:
        return max_f64(total, abs_f64(q - x))
    if norm == PRODUCTS:
        return total + q * x
    return total + unequal_f64(q, x)


cdef inline double fold(Norm norm, vf64* sums) noexcept nogil:
    cdef int i, half = SUM_VECTORS // 2
    cdef double largest = 0
    if norm == LARGEST:
        for i in range(N_SUMS):
            largest = max(largest, (<double*>sums)[i])
        return largest
    while half:
        for i in range(half):
            sums[i] += sums[i + half]
        half //= 2
    return fold_f64(sums[0])


cdef inline void reduce_rows(
    Norm norm, const double* query, const cell** xs, int n_rows, Py_ssize_t n,
    const double* divisors, double* out,
) noexcept nogil:
    """The norm's sum for each row, or for each row over its divisor if there are any."""
    cdef vf64 sums[ROWS_AT_ONCE * SUM_VECTORS]
    cdef vf64 x
    cdef Py_ssize_t at, j = 0
    cdef int row, i, slot
    for i in range(n_rows * SUM_VECTORS):
        sums[i] = splat_f64(0)
    while j + N_SUMS <= n:
        for row in range(n_rows):
            for i in range(SUM_VECTORS):
                at, slot = j + i * WIDE_LANES, row * SUM_VECTORS + i
                x = load(xs[row] + at)
                if divisors:
                    x /= splat_f64(divisors[row])
                sums[slot] = add_term(norm, sums[slot], query + at, x)
        j += N_SUMS
    if j < n:
        for row in range(n_rows):
            for i in range(SUM_VECTORS):
                at, slot = j + i * WIDE_LANES, row * SUM_VECTORS + i
                x = load_up_to(xs[row] + at, n - at)
                if divisors:
                    x /= splat_f64(divisors[row])
                sums[slot] = add_term(norm, sums[slot], query + at, x)
    for row in range(n_rows):
        out[row] = fold(norm, sums + row * SUM_VECTORS)


cdef inline double reduce(
    Norm norm, const double* query, const cell* x, Py_ssize_t n
) noexcept nogil:
    cdef double total
    reduce_rows(norm, query, &x, 1, n, NULL, &total)
    return total


cdef inline double own_squares(const cell* x, Py_ssize_t n) noexcept nogil:
    return reduce(OWN_SQUARES, <const double*>x, x, n)


cdef inline double finish(Metric metric, double total, Py_ssize_t n_features) noexcept nogil:
    if metric == EUCLIDEAN:
        return sqrt(total)
    if metric == COSINE:
        return 2 if total > 4 else total / 2
    if metric == INNER_PRODUCT:
        return 0 - total
    if metric == HAMMING:
        return total / n_features
    return total


cdef bint normalise(const cell* x, Py_ssize_t n, double* out) noexcept nogil:
    """Write x at unit length, and say whether it has a direction at all."""
    cdef Py_ssize_t j
    cdef double length = own_squares(x, n)
    if length < TINY_SUM:
        for j in range(n):
            out[j] = x[j] * MAGNIFY
        return own_squares(out, n) > 0 and normalise(out, n, out)
    length = sqrt(length)
    for j in range(n):
        out[j] = x[j] / length
    return True


cdef double tiny_squares(Ruler* ruler, const cell* x) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(ruler.n_features):
        ruler.row[j] = (ruler.query[j] - x[j]) * MAGNIFY
    cdef double total = own_squares(ruler.row, ruler.n_features)
    if ruler.metric == EUCLIDEAN or total == 0:
        return sqrt(total) / MAGNIFY
    return max(total / MAGNIFY / MAGNIFY, UNDERFLOWED)


cdef bint products_underflow(const Ruler* ruler, const cell* x) noexcept nogil:
    cdef Py_ssize_t j
    cdef int found = 0
    for j in range(ruler.n_features):
        found |= (ruler.query[j] != 0) & (x[j] != 0) & (fabs(ruler.query[j] * x[j]) < DBL_MIN)
    return found


cdef double tiny_cosine(Ruler* ruler, const cell* x) noexcept nogil:
    cdef Py_ssize_t n = ruler.n_features
    if not normalise(x, n, ruler.row) or ruler.query_is_zero:
        return 1
    return finish(COSINE, reduce(SQUARES, ruler.query, ruler.row, n), n)


cdef inline void cosines(
    Ruler* ruler, const cell** xs, int n_rows, double cutoff, double* out
) noexcept nogil:
    cdef Py_ssize_t n = ruler.n_features
    cdef double[ROWS_AT_ONCE] squares, lengths
    cdef bint all_beyond = cutoff < 2
    cdef int row
    reduce_rows(OWN_SQUARES, ruler.query, xs, n_rows, n, NULL, squares)
    for row in range(n_rows):
        lengths[row] = sqrt(squares[row])
    if all_beyond:
        # Without the divisions, the result is within this margin of the definition's.
        reduce_rows(PRODUCTS, ruler.query, xs, n_rows, n, NULL, out)
        for row in range(n_rows):
            out[row] = 1 - out[row] / lengths[row] - (n + 64) * 4 * DBL_EPSILON
            all_beyond &= out[row] > cutoff
    if not all_beyond:
        reduce_rows(SQUARES, ruler.query, xs, n_rows, n, lengths, out)
        for row in range(n_rows):
            out[row] = finish(COSINE, out[row], n)
    for row in range(n_rows):
        if squares[row] < TINY_SUM or ruler.query_is_zero:
            out[row] = tiny_cosine(ruler, xs[row])


cdef inline int32_t power_below(float base, float p) noexcept nogil:
    """At most base ** p * 2**20, and within 1% of it, for a base in [0, 1]. It vectorises."""
    cdef Bits32 bits
    cdef float one = 1, smallest = 1e-37, lowest = -30
    bits.real = base
    cdef float exponent = (bits.whole >> 23) - 127
    bits.whole = bits.whole & 0x7FFFFF | 0x3F800000
    cdef float m = bits.real - one
    # Cubics for log2(1 + m) and 2**m, lowered by more than their largest errors.
    cdef float curve = m * (one - m) * (<float>0.4229 - <float>0.1563 * m)
    cdef float power = max((exponent + m + curve - <float>0.002) * p, lowest)
    cdef int32_t whole = <int32_t>(power - lowest)
    m = power - lowest - whole
    bits.whole = (whole - 30 + 20 + 127) << 23
    curve = m * (one - m) * (<float>0.3045 + <float>0.0783 * m)
    return <int32_t>(bits.real * (<float>0.999 + m - curve)) if base > smallest else 0


cdef double minkowski(Ruler* ruler, const cell* x, double cutoff) noexcept nogil:
    cdef Py_ssize_t j, n = ruler.n_features
    cdef const double* query = ruler.query
    cdef double largest = reduce(LARGEST, query, x, n), inverse = 1 / max(largest, cutoff)
    cdef int64_t share = 0
    cdef float p = <float>min(ruler.p, 1e30)
    cdef double[N_SUMS] sums
    if largest == 0 or largest > cutoff:
        return largest
    if DBL_MIN < cutoff < INFINITY:
        # `pow` is slow, and most rows are clearly too far without it.
        for j in range(n):
            share += power_below(<float>(fabs(query[j] - x[j]) * inverse), p)
        if share > 1 << 20:
            return INFINITY
    memset(sums, 0, sizeof(sums))
    for j in range(n):
        sums[j % N_SUMS] += pow(fabs(query[j] - x[j]) / largest, ruler.p)
    return largest * pow(fold(ABSOLUTES, <vf64*>sums), 1 / ruler.p)


cdef inline void distances_to(
    Ruler* ruler, Metric metric, Norm norm, const cell** xs, int n_rows, double cutoff, double* out
) noexcept nogil:
    cdef int row
    if metric == COSINE:
        cosines(ruler, xs, n_rows, cutoff, out)
        return
    if metric != MINKOWSKI:
        reduce_rows(norm, ruler.query, xs, n_rows, ruler.n_features, NULL, out)
    for row in range(n_rows):
        if metric == MINKOWSKI:
            out[row] = minkowski(ruler, xs[row], cutoff)
        elif norm == SQUARES and out[row] < TINY_SUM:
            out[row] = tiny_squares(ruler, xs[row])
        elif norm == PRODUCTS and fabs(out[row]) < DBL_MIN and products_underflow(ruler, xs[row]):
            out[row] = -UNDERFLOWED
        else:
            out[row] = finish(metric, out[row], ruler.n_features)


cdef inline void measure_as(
    Ruler* ruler, Metric metric, Norm norm, const Rows* rows, const Py_ssize_t* chosen,
    Py_ssize_t n, double cutoff, double* out,
) noexcept nogil:
    cdef Py_ssize_t i = 0, fetched = 0, width = ruler.n_features
    # Keep about 2 KiB on its way from memory. Rows that fit the cache need no help.
    cdef Py_ssize_t ahead = ROWS_AT_ONCE + min(16, 1 + 2048 // (width * rows.itemsize))
    if rows.n * width * rows.itemsize < BLOCK_BYTES or (
        n and width * rows.itemsize < CACHE_LINE and chosen[n - 1] - chosen[0] == n - 1
    ):
        fetched = n
    cdef bint in_bytes = norm == BITS or (
        holds(rows, U8) and ruler.query_is_bytes and metric != COSINE and metric != MINKOWSKI
    )
    cdef const void* xs[ROWS_AT_ONCE]
    cdef double[ROWS_AT_ONCE] found
    cdef int row
    while i < n:
        while fetched < min(n, i + ahead):
            prefetch_row(rows, chosen[fetched])
            fetched += 1
        if in_bytes:
            out[i] = finish(metric, reduce_bytes(
                norm, ruler.query_bytes, <const uint8_t*>row_at(rows, chosen[i]), width
            ), width)
            i += 1
        elif rows.plain and rows.dtype >= F32 and i + 1 < n and metric != MINKOWSKI:
            for row in range(ROWS_AT_ONCE):
                xs[row] = row_at(rows, chosen[min(i + row, n - 1)])
            if rows.dtype == F32:
                distances_to(ruler, metric, norm, <const float**>xs, ROWS_AT_ONCE, cutoff, found)
            else:
                distances_to(ruler, metric, norm, <const double**>xs, ROWS_AT_ONCE, cutoff, found)
            for row in range(ROWS_AT_ONCE):
                out[min(i + row, n - 1)] = found[row]
            i += ROWS_AT_ONCE
        else:
            xs[0] = as_doubles(rows, chosen[i], ruler.row)
            distances_to(ruler, metric, norm, <const double**>xs, 1, cutoff, out + i)
            i += 1


cdef void measure(
    Ruler* ruler, const Rows* rows, const Py_ssize_t* chosen, Py_ssize_t n, double cutoff,
    double* out,
) noexcept nogil:
    """The chosen rows' distances. One beyond `cutoff` may come back as any number beyond it."""
    if ruler.metric == EUCLIDEAN:
        measure_as(ruler, EUCLIDEAN, SQUARES, rows, chosen, n, cutoff, out)
    elif ruler.metric == SQEUCLIDEAN:
        measure_as(ruler, SQEUCLIDEAN, SQUARES, rows, chosen, n, cutoff, out)
    elif ruler.metric == MANHATTAN:
        measure_as(ruler, MANHATTAN, ABSOLUTES, rows, chosen, n, cutoff, out)
    elif ruler.metric == CHEBYSHEV:
        measure_as(ruler, CHEBYSHEV, LARGEST, rows, chosen, n, cutoff, out)
    elif ruler.metric == MINKOWSKI:
        measure_as(ruler, MINKOWSKI, ABSOLUTES, rows, chosen, n, cutoff, out)
    elif ruler.metric == COSINE:
        measure_as(ruler, COSINE, SQUARES, rows, chosen, n, cutoff, out)
    elif ruler.metric == INNER_PRODUCT:
        measure_as(ruler, INNER_PRODUCT, PRODUCTS, rows, chosen, n, cutoff, out)
    elif ruler.metric == HAMMING:
        measure_as(ruler, HAMMING, UNEQUAL, rows, chosen, n, cutoff, out)
    else:
        measure_as(ruler, HAMMING_BITS, BITS, rows, chosen, n, cutoff, out)


cdef inline double measuring_time(const Ruler* ruler, Py_ssize_t n) noexcept nogil:
    return n * (6 + ruler.n_features * (
        5 if ruler.metric == MINKOWSKI else 0.4 if ruler.metric == COSINE else 0.15
    ))


cdef void aim(Ruler* ruler, const Rows* queries, Py_ssize_t query, const Rows* at) noexcept nogil:
    """Make a query the one that `measure` measures from, towards the rows `at`."""
    cdef Py_ssize_t n = ruler.n_features
    if holds(queries, U8) and holds(at, U8) and ruler.metric != COSINE:
        memcpy(ruler.query_bytes, row_at(queries, query), n)
        ruler.query_is_bytes = True
        if ruler.metric != MINKOWSKI:
            return
    read_row(queries, query, ruler.query)
    ruler.query_is_bytes = holds(at, U8) and narrow_to_bytes(ruler.query, n, ruler.query_bytes)
    if ruler.metric == COSINE:
        ruler.query_is_zero = not normalise(ruler.query, n, ruler.query)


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


cdef int check_rows(
    const Rows* rows, Py_ssize_t start, Py_ssize_t stop, double* scratch
) except -1 nogil:
    """Raise BadValue for a bad value. A modest sum of squares clears many cells at once."""
    cdef Py_ssize_t row, width = rows.n_features, together = 1
    cdef double total
    if rows.dtype < F16 and rows.itemsize < 8:
        return 0
    if rows.plain and rows.dtype >= F32 and rows.row_stride == width * rows.itemsize:
        together = stop - start
    while start < stop:
        if holds(rows, F32):
            total = own_squares(<const float*>row_at(rows, start), together * width)
        else:
            total = own_squares(as_doubles(rows, start, scratch), together * width)
        if not total < rows.largest * rows.largest:
            for row in range(start, start + together):
                check_row(rows, row, scratch)
        start += together
    return 0


def check(cnp.ndarray array):
    """Raise BadValue if `array` holds a value that no distance is defined on."""
    cdef Rows rows = describe(array)
    cdef Buffer buffer = Buffer(NULL, 0)
    cdef double* scratch = <double*>reserve(&buffer, rows.n_features * sizeof(double))
    try:
        with nogil:
            check_rows(&rows, 0, rows.n, scratch)
    finally:
        release(&buffer, 1)


def refuse_underflow(cnp.ndarray distances):
    """Raise if squares or products were too small for float64 to keep their order."""
    cdef const double* values = <const double*>address(distances)
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(cnp.PyArray_SIZE(distances)):
        found |= (values[i] != 0) & (fabs(values[i]) < DBL_MIN)
    if found:
        raise ValueError(
            "a distance is below the range of float64 (2.2e-308), so its order is lost; "
            "rescale the data, or use metric='euclidean'"
        )
