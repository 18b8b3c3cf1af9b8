# Refusing values that no distance is defined on, and distances that float64 cannot order.


class BadValue(ValueError):
    """A value is NaN, infinite or out of range. The caller finds out where."""


cdef int refuse_value() except -1 with gil:
    raise BadValue("a value is NaN, infinite or out of range")


cdef int check_row(const Rows* rows, Py_ssize_t row, double* scratch) except -1 nogil:
    cdef const double* cells = as_doubles(rows, row, scratch)
    cdef Py_ssize_t j
    for j in range(rows.n_features):
        if not fabs(cells[j]) <= rows.largest:
            refuse_value()
    return 0


cdef inline bint is_modest(const cell* cells, Py_ssize_t n, double largest) noexcept nogil:
    """True only if no cell exceeds `largest`. Comparing the bits catches NaN, and vectorises."""
    cdef Py_ssize_t j
    cdef Bits32 single
    cdef Bits64 real
    if cell is float:
        single.whole = 0
        for j in range(n):
            single.whole = max(single.whole, (<const int32_t*>cells)[j] & INT32_MAX)
        return single.real <= largest
    else:
        real.whole = 0
        for j in range(n):
            real.whole = max(real.whole, (<const int64_t*>cells)[j] & INT64_MAX)
        return real.real <= largest


cdef int check_rows(
    const Rows* rows, Py_ssize_t start, Py_ssize_t stop, double* scratch
) except -1 nogil:
    cdef Py_ssize_t row, width = rows.n_features
    cdef Py_ssize_t together = stop - start if rows.dtype >= F32 and is_gapless(rows) else 1
    cdef bint good
    if rows.dtype < F16 and rows.itemsize < 8:
        return 0
    while start < stop:
        if holds(rows, F32):
            good = is_modest(<const float*>row_at(rows, start), together * width, rows.largest)
        else:
            good = is_modest(as_doubles(rows, start, scratch), together * width, rows.largest)
        if not good:
            for row in range(start, start + together):
                check_row(rows, row, scratch)
        start += together
    return 0


cdef int check_measured(
    Ruler* ruler, const Rows* rows, const double* distances, Py_ssize_t n
) except -1 nogil:
    """Check rows that were just measured. Mostly a bad value shows, which saves a pass."""
    cdef Metric metric = ruler.metric
    cdef bint shows = rows.dtype >= F16 and (metric <= MANHATTAN or rows.dtype < F64 and (
        metric == INNER_PRODUCT or metric == COSINE and ruler.query_length != 0
    ))
    return 0 if shows and is_modest(distances, n, 1e100) else check_rows(rows, 0, rows.n, ruler.row)


cdef inline int refuse_edited(const double* distances, Py_ssize_t n) except -1 nogil:
    """Rows that an index refers to can turn bad later, and NaN has no place in an order."""
    cdef Py_ssize_t i
    cdef int is_nan = 0
    for i in range(n):
        is_nan |= distances[i] != distances[i]
    return refuse_value() if is_nan else 0


cdef int check_block(void* rows, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    cdef Rows block
    view_plainly(<Rows*>rows, start, stop, &seat.buffers[COPY_BUFFER], &block)
    return check_rows(&block, 0, block.n, <double*>reserve(
        &seat.buffers[ROW_BUFFER], block.n_features * sizeof(double)
    ))


def check(cnp.ndarray array, int n_threads):
    """Raise BadValue if `array` holds a value that no distance is defined on."""
    cdef Rows rows = describe(array)
    share(check_block, &rows, rows.n, rows_per_block(&rows), rows_per_block(&rows), n_threads)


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
