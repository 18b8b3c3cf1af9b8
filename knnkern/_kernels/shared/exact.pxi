# The definition of every distance. Whatever a search reports comes from `measure`, or from
# `finish` on an exact integer sum.

cdef enum Metric:
    EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, INNER_PRODUCT, HAMMING,
    HAMMING_BITS

cdef enum:
    N_SUMS = 8  # column j goes to partial sum j mod 8, whatever the vector width
    SUM_VECTORS = N_SUMS // WIDE_LANES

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
        return total + (q - x) * (q - x)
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


cdef inline double reduce_divided(
    Norm norm, const double* query, const cell* x, Py_ssize_t n, double divisor
) noexcept nogil:
    cdef vf64[SUM_VECTORS] sums
    cdef vf64 divisors = splat_f64(divisor)
    cdef Py_ssize_t j = 0
    cdef int i
    for i in range(SUM_VECTORS):
        sums[i] = splat_f64(0)
    while j + N_SUMS <= n:
        for i in range(SUM_VECTORS):
            sums[i] = add_term(norm, sums[i], query + j, load(x + j) / divisors)
            j += WIDE_LANES
    if j < n:
        for i in range(SUM_VECTORS):
            sums[i] = add_term(norm, sums[i], query + j, load_up_to(x + j, n - j) / divisors)
            j += WIDE_LANES
    return fold(norm, sums)


cdef inline double reduce(
    Norm norm, const double* query, const cell* x, Py_ssize_t n
) noexcept nogil:
    return reduce_divided(norm, query, x, n, 1)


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


cdef double cosine(Ruler* ruler, const cell* x, double cutoff) noexcept nogil:
    cdef Py_ssize_t n = ruler.n_features
    cdef double squares = own_squares(x, n), length = sqrt(squares)
    if squares < TINY_SUM or ruler.query_is_zero:
        if not normalise(x, n, ruler.row) or ruler.query_is_zero:
            return 1
        return finish(COSINE, reduce(SQUARES, ruler.query, ruler.row, n), n)
    # Without the divisions, the result is within this margin of the definition's.
    if cutoff < 2 and (
        1 - reduce(PRODUCTS, ruler.query, x, n) / length - (n + 64) * 4 * DBL_EPSILON > cutoff
    ):
        return 3
    return finish(COSINE, reduce_divided(SQUARES, ruler.query, x, n, length), n)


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


cdef inline double distance_to(
    Ruler* ruler, Metric metric, Norm norm, const cell* x, double cutoff
) noexcept nogil:
    if metric == COSINE:
        return cosine(ruler, x, cutoff)
    if metric == MINKOWSKI:
        return minkowski(ruler, x, cutoff)
    cdef double total = reduce(norm, ruler.query, x, ruler.n_features)
    if norm == SQUARES and total < TINY_SUM:
        return tiny_squares(ruler, x)
    if norm == PRODUCTS and fabs(total) < DBL_MIN and products_underflow(ruler, x):
        return -UNDERFLOWED
    return finish(metric, total, ruler.n_features)


cdef inline void measure_as(
    Ruler* ruler, Metric metric, Norm norm, const Rows* rows, const Py_ssize_t* chosen,
    Py_ssize_t n, double cutoff, double* out,
) noexcept nogil:
    cdef Py_ssize_t i, width = ruler.n_features
    # Keep about 2 KiB on its way from memory. Rows that lie close together need no help.
    cdef Py_ssize_t ahead = min(16, 1 + 2048 // (width * rows.itemsize))
    cdef bint scattered = n and chosen[n - 1] - chosen[0] != n - 1
    cdef bint in_bytes = (
        holds(rows, U8) and ruler.query_is_bytes and metric != COSINE and metric != MINKOWSKI
    )
    cdef const char* x
    if scattered:
        for i in range(min(ahead, n)):
            prefetch_row(rows, chosen[i])
    for i in range(n):
        if scattered and i + ahead < n:
            prefetch_row(rows, chosen[i + ahead])
        x = row_at(rows, chosen[i])
        if norm == BITS or in_bytes:
            out[i] = reduce_bytes(norm, ruler.query_bytes, <const uint8_t*>x, width)
            out[i] = finish(metric, out[i], width)
        elif holds(rows, F32):
            out[i] = distance_to(ruler, metric, norm, <const float*>x, cutoff)
        else:
            out[i] = distance_to(
                ruler, metric, norm, as_doubles(rows, chosen[i], ruler.row), cutoff
            )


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
