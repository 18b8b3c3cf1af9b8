# Reading rows of any real dtype and layout. The rest of the kernels see only float32 and
# float64 cells (and uint8, where that is faster); other rows are converted one at a time.

cdef enum Dtype:
    U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64

ctypedef fused cell:
    float
    double

ctypedef fused operand:  # what a distance is measured on
    uint8_t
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
    bint is_large  # for the cache; a block of rows is as large as the whole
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
    rows.is_large = rows.n * rows.n_features * rows.itemsize > BLOCK_BYTES
    return rows


cdef inline const char* row_at(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return rows.data + row * rows.row_stride


cdef inline bint holds(const Rows* rows, Dtype dtype) noexcept nogil:
    return rows.plain and rows.dtype == dtype


cdef inline bint fits_float32(const Rows* rows) noexcept nogil:
    return rows.itemsize <= 2 or rows.dtype == F32


cdef inline bint is_gapless(const Rows* rows) noexcept nogil:
    return rows.plain and rows.row_stride == rows.n_features * rows.itemsize


cdef inline Py_ssize_t rows_per_block(const Rows* rows) noexcept nogil:
    return max(1, BLOCK_BYTES // (rows.n_features * rows.itemsize))


cdef inline bint needs_prefetch(
    const Rows* rows, const int32_t* chosen, Py_ssize_t n
) noexcept nogil:
    """Not for rows that fit the cache, nor for short ones that come in order."""
    cdef Py_ssize_t row_bytes = rows.n_features * rows.itemsize
    return rows.is_large and not (
        n and row_bytes < CACHE_LINE and chosen[n - 1] - chosen[0] == n - 1
    )


cdef inline Py_ssize_t rows_ahead(const Rows* rows) noexcept nogil:
    """Enough to keep about 2 KiB on its way from memory."""
    return min(16, 1 + 2048 // (rows.n_features * rows.itemsize))


cdef inline void prefetch_row(const Rows* rows, Py_ssize_t row) noexcept nogil:
    # The hardware takes over on long rows.
    cdef Py_ssize_t offset = 0, size = min(rows.n_features * rows.itemsize, 1024)
    if rows.plain:
        while offset < size:
            prefetch(row_at(rows, row) + offset)
            offset += CACHE_LINE
        prefetch(row_at(rows, row) + size - 1)


cdef inline double widen_i64(int64_t whole) noexcept nogil:
    """As a cast, which AVX2 cannot vectorise. Each half becomes the low bits of a float64."""
    cdef Bits64 high, low
    high.whole = <int64_t>(<uint64_t>whole >> 32) ^ 0x4530000080000000LL
    low.whole = whole & 0xFFFFFFFFLL | 0x4330000000000000LL
    return high.real - (2.0**84 + 2.0**63 + 2.0**52) + low.real


cdef inline void widen_as(
    const number* cells, Py_ssize_t n, Py_ssize_t step, cell* out
) noexcept nogil:
    cdef Py_ssize_t j
    if step == 1:  # this one vectorises
        for j in range(n):
            out[j] = <cell>widen_i64(<int64_t>cells[j]) if number is int64_t else <cell>cells[j]
    else:
        for j in range(n):
            out[j] = <cell>cells[j * step]


cdef inline void widen_halves(
    const uint16_t* cells, Py_ssize_t n, Py_ssize_t step, cell* out
) noexcept nogil:
    cdef Py_ssize_t i, j = 0
    cdef uint16_t[LANES] some
    cdef vf32 singles
    while j < n:
        if step == 1 and n >= LANES:
            j = min(j, n - LANES)  # the last vector overlaps the one before
            singles = widen_f16(cells + j)
            for i in range(LANES):
                out[j + i] = (<float*>&singles)[i]
        else:
            for i in range(LANES):
                some[i] = cells[min(j + i, n - 1) * step]
            singles = widen_f16(some)
            for i in range(min(n - j, <Py_ssize_t>LANES)):
                out[j + i] = (<float*>&singles)[i]
        j += LANES


cdef void widen(
    Dtype dtype, const void* cells, Py_ssize_t n, Py_ssize_t step, cell* out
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


cdef inline void gather_as(
    int size, const Rows* rows, const char* cells, Py_ssize_t n, char* out
) noexcept nogil:
    cdef Py_ssize_t i, stride = rows.column_stride
    cdef char[8] own
    cdef int place
    if not rows.swapped:
        for i in range(n):
            memcpy(out + i * size, cells + i * stride, size)
        return
    for i in range(n):  # with a constant size, a load, a swap and a store
        memcpy(own, cells + i * stride, size)
        for place in range(size):
            out[i * size + place] = own[size - 1 - place]


cdef void gather_cells(
    const Rows* rows, Py_ssize_t row, Py_ssize_t column, Py_ssize_t n, char* out
) noexcept nogil:
    """Copy cells that may be unaligned or byte-swapped."""
    cdef const char* cells = row_at(rows, row) + column * rows.column_stride
    if rows.itemsize == 8:
        gather_as(8, rows, cells, n, out)
    elif rows.itemsize == 4:
        gather_as(4, rows, cells, n, out)
    elif rows.itemsize == 2:
        gather_as(2, rows, cells, n, out)
    else:
        gather_as(1, rows, cells, n, out)


cdef void read_row(const Rows* rows, Py_ssize_t row, cell* out) noexcept nogil:
    cdef uint64_t[64] tidy
    cdef Py_ssize_t n, j = 0
    if rows.native:
        widen(rows.dtype, row_at(rows, row), rows.n_features, rows.step, out)
        return
    while j < rows.n_features:
        n = min(64, rows.n_features - j)
        gather_cells(rows, row, j, n, <char*>tidy)
        widen(rows.dtype, tidy, n, 1, out + j)
        j += n


cdef double read_cell(const Rows* rows, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef uint64_t tidy
    cdef double value
    gather_cells(rows, row, column, 1, <char*>&tidy)
    widen(rows.dtype, &tidy, 1, 1, &value)
    return value


cdef inline bint holds_as(const operand* kind, const Rows* rows) noexcept nogil:
    return operand is uint8_t or holds(rows, F32 if operand is float else F64)


cdef inline const operand* as_cells(
    const operand* kind, const Rows* rows, Py_ssize_t row, void* scratch
) noexcept nogil:
    """The row where it lies, or else converted. Bytes are for rows that hold them, and floats
    for rows that `fits_float32`."""
    if operand is not uint8_t:
        if not holds_as(kind, rows):
            read_row(rows, row, <operand*>scratch)
            return <const operand*>scratch
    return <const operand*>row_at(rows, row)


cdef inline const double* as_doubles(
    const Rows* rows, Py_ssize_t row, double* scratch
) noexcept nogil:
    return as_cells(scratch, rows, row, scratch)


cdef inline uint64_t first_bytes(const uint8_t* cells, int n) noexcept nogil:
    """Up to eight bytes, the first lowest, from loads that overlap rather than pass the end."""
    cdef uint64_t whole
    cdef uint32_t low, high
    if n == 8:
        memcpy(&whole, cells, 8)
        return whole
    if n < 4:
        return cells[0] | cells[n >> 1] << 8 * (n >> 1) | cells[n - 1] << 8 * (n - 1) if n else 0
    memcpy(&low, cells, 4)
    memcpy(&high, cells + n - 4, 4)
    return low | <uint64_t>high << 8 * (n - 4)


cdef inline vf64 load(const operand* cells) noexcept nogil:
    if operand is uint8_t:
        return widen_u8(first_bytes(cells, WIDE_LANES))
    elif operand is float:
        return widen_f32(cells)
    else:
        return (<const vf64*>cells)[0]


cdef inline vf64 load_up_to(const operand* cells, Py_ssize_t n) noexcept nogil:
    """Load no more than `n` cells, which may be negative, and fill with zeros."""
    cdef int count = <int>max(0, min(n, <Py_ssize_t>WIDE_LANES))
    if operand is uint8_t:
        return widen_u8(first_bytes(cells, count))
    elif operand is float:
        return first_f32(cells, count)
    else:
        return first_f64(cells, count)
