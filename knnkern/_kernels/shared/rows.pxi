# Reading rows of any real dtype and layout. The rest of the kernels see only float32 and
# float64 cells (and uint8, where that is faster); other rows are converted one at a time.

cdef enum Dtype:
    U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64

ctypedef fused cell:
    float
    double

ctypedef fused number:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    int8_t
    int16_t
    int32_t
    int64_t
    float
    double

cdef union Bits32:
    float real
    int32_t whole

cdef union Bits64:
    double real
    int64_t whole

cdef struct Rows:
    const char* data
    Py_ssize_t n, n_features, row_stride, column_stride
    Py_ssize_t step  # the column stride in cells
    int itemsize
    Dtype dtype
    bint swapped
    bint native  # aligned and not swapped
    bint plain  # native, and with each row's cells side by side
    double largest  # magnitude allowed; validation.py words the error


cdef Rows describe(cnp.ndarray array) except *:
    cdef Rows rows
    cdef int size_rank
    rows.data = <const char*>cnp.PyArray_DATA(array)
    rows.n, rows.n_features = array.shape[0], array.shape[1]
    rows.row_stride, rows.column_stride = array.strides[0], array.strides[1]
    rows.itemsize = cnp.PyArray_ITEMSIZE(array)
    size_rank = lowest_bit(rows.itemsize)
    if cnp.PyArray_ISFLOAT(array):
        rows.dtype, rows.largest = <Dtype>(<int>F16 + size_rank - 1), 1e150
    else:
        rows.dtype = <Dtype>(<int>(I8 if cnp.PyArray_ISSIGNED(array) else U8) + size_rank)
        rows.largest = 2.0**53 - 1
    rows.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    rows.step = rows.column_stride // rows.itemsize if rows.n_features > 1 else 1
    rows.native = cnp.PyArray_ISBEHAVED_RO(array) and (
        rows.n_features == 1 or rows.column_stride % rows.itemsize == 0
    )
    rows.plain = rows.native and rows.step == 1
    return rows


cdef inline const char* row_at(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return rows.data + row * rows.row_stride


cdef inline bint holds(const Rows* rows, Dtype dtype) noexcept nogil:
    return rows.plain and rows.dtype == dtype


cdef inline void prefetch_row(const Rows* rows, Py_ssize_t row) noexcept nogil:
    # The hardware takes over on long rows.
    cdef Py_ssize_t offset = 0, size = min(rows.n_features * rows.itemsize, 4096)
    if rows.plain:
        while offset < size:
            prefetch(row_at(rows, row) + offset)
            offset += CACHE_LINE
        prefetch(row_at(rows, row) + size - 1)


cdef inline void widen_as(
    const number* cells, Py_ssize_t n, Py_ssize_t step, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    if step == 1:  # this one vectorises
        for j in range(n):
            out[j] = <double>cells[j]
    else:
        for j in range(n):
            out[j] = <double>cells[j * step]


cdef void widen_halves(
    const uint16_t* cells, Py_ssize_t n, Py_ssize_t step, double* out
) noexcept nogil:
    # Moved into a float32's fields, a half is short of its value by the two biases' difference.
    cdef Py_ssize_t j
    cdef Bits32 bits
    cdef uint32_t half, size
    for j in range(n):
        half = cells[j * step]
        size = half & 0x7FFF
        bits.whole = (half - size) << 16 | size << 13 | (0x7F800000 if size >= 0x7C00 else 0)
        out[j] = bits.real * 2.0**112


cdef inline void widen(
    Dtype dtype, const void* cells, Py_ssize_t n, Py_ssize_t step, double* out
) noexcept nogil:
    if dtype == U8:
        widen_as(<const uint8_t*>cells, n, step, out)
    elif dtype == U16:
        widen_as(<const uint16_t*>cells, n, step, out)
    elif dtype == U32:
        widen_as(<const uint32_t*>cells, n, step, out)
    elif dtype == U64:
        widen_as(<const uint64_t*>cells, n, step, out)
    elif dtype == I8:
        widen_as(<const int8_t*>cells, n, step, out)
    elif dtype == I16:
        widen_as(<const int16_t*>cells, n, step, out)
    elif dtype == I32:
        widen_as(<const int32_t*>cells, n, step, out)
    elif dtype == I64:
        widen_as(<const int64_t*>cells, n, step, out)
    elif dtype == F16:
        widen_halves(<const uint16_t*>cells, n, step, out)
    elif dtype == F32:
        widen_as(<const float*>cells, n, step, out)
    else:
        widen_as(<const double*>cells, n, step, out)


cdef void read_row(const Rows* rows, Py_ssize_t row, double* out) noexcept nogil:
    cdef uint64_t[64] tidy
    cdef Py_ssize_t i, place, n = rows.n_features, step = rows.step, j = 0
    cdef Py_ssize_t size = rows.itemsize, reverse = size - 1 if rows.swapped else 0
    cdef const char* first = row_at(rows, row)
    cdef const char* cells = first
    while j < rows.n_features:
        if not rows.native:
            cells, n, step = <char*>tidy, min(64, rows.n_features - j), 1
            for i in range(n):
                for place in range(size):
                    (<char*>tidy)[i * size + place] = first[
                        (j + i) * rows.column_stride + (place ^ reverse)
                    ]
        widen(rows.dtype, cells, n, step, out + j)
        j += n


cdef inline const double* as_doubles(
    const Rows* rows, Py_ssize_t row, double* scratch
) noexcept nogil:
    if holds(rows, F64):
        return <const double*>row_at(rows, row)
    read_row(rows, row, scratch)
    return scratch


cdef inline vf64 load(const cell* cells) noexcept nogil:
    if cell is float:
        return widen_f32(cells)
    else:
        return (<const vf64*>cells)[0]


cdef inline vf64 load_up_to(const cell* cells, Py_ssize_t n) noexcept nogil:
    """Load no more than `n` cells, which may be negative, and fill with zeros."""
    if cell is float:
        return first_f32(cells, <int>max(0, min(n, <Py_ssize_t>WIDE_LANES)))
    else:
        return first_f64(cells, <int>max(0, min(n, <Py_ssize_t>WIDE_LANES)))


cdef inline bint narrow_to_bytes(const cell* cells, Py_ssize_t n, uint8_t* out) noexcept nogil:
    """Copy cells to bytes, and say whether that lost nothing."""
    cdef Py_ssize_t j
    cdef int32_t whole, changed = 0
    cdef cell value, zero = 0, top = 255
    for j in range(n):
        value = cells[j] if cells[j] > zero else zero
        whole = <int32_t>(value if value < top else top)
        changed |= <cell>whole != cells[j]
        out[j] = <uint8_t>whole
    return not changed


def copy_as_bytes(cnp.ndarray source, cnp.ndarray target):
    """Fill the uint8 `target` from `source`; stop and return False at a value that is no byte."""
    cdef Rows rows = describe(source)
    cdef Py_ssize_t row = 0, width = rows.n_features, left = rows.n * width
    cdef uint8_t* out = <uint8_t*>address(target)
    cdef Buffer buffer = Buffer(NULL, 0)
    cdef double* scratch = <double*>reserve(&buffer, width * sizeof(double))
    cdef bint lossless = True
    if rows.plain and rows.dtype >= F32 and rows.row_stride == width * rows.itemsize:
        # Cut the run of cells anew, into rows of a size that suits the prefetcher.
        left, width = rows.n * width, 512 // rows.itemsize
        rows.row_stride, rows.n_features = 512, width
    with nogil:
        while lossless and left:
            width = min(width, left)
            prefetch_row(&rows, row + 8)
            if holds(&rows, F32):
                lossless = narrow_to_bytes(<const float*>row_at(&rows, row), width, out)
            else:
                lossless = narrow_to_bytes(as_doubles(&rows, row, scratch), width, out)
            out += width
            left -= width
            row += 1
    release(&buffer, 1)
    return lossless


class BadValue(ValueError):
    """A value is NaN, infinite or out of range. The caller finds out where."""


cdef int check_row(const Rows* rows, Py_ssize_t row, double* scratch) except -1 nogil:
    cdef const double* cells = as_doubles(rows, row, scratch)
    cdef Py_ssize_t j
    for j in range(rows.n_features):
        if not fabs(cells[j]) <= rows.largest:
            with gil:
                raise BadValue("a value is NaN, infinite or out of range")
    return 0
