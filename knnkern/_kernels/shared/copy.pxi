# Copying rows into C order, as they are or as bytes.

ctypedef fused words:
    vi32
    vu64

ctypedef fused unsigned_cell:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    # Where columns are contiguous, each is read for this many rows before the next.
    COLUMN_RUN = 256


cdef inline void transpose_square(words* square) noexcept nogil:
    # Interleaving the two halves of a square, log2(size) times over, transposes it.
    cdef int i, turn, size = LANES if words is vi32 else WIDE_LANES
    cdef words[LANES] mixed
    for turn in range(lowest_bit(size)):
        for i in range(size // 2):
            interleave(
                <vi32>square[i], <vi32>square[i + size // 2], <vi32*>&mixed[2 * i], words is vu64
            )
        for i in range(size):
            square[i] = mixed[i]


cdef inline void transpose_first(
    const char* rows, Py_ssize_t stride, int most, Py_ssize_t n, words* out
) noexcept nogil:
    # With a constant `most`, the compiler drops the steps that only later words need.
    cdef int i, size = LANES if words is vi32 else WIDE_LANES
    cdef words[LANES] square
    for i in range(size):
        square[i] = (<const words*>(rows + i * stride))[0]
    transpose_square(&square[0])
    for i in range(most):
        if i < n:
            out[i] = square[i]


cdef void transpose_as(
    const char* rows, Py_ssize_t stride, Py_ssize_t n_words, words* out
) noexcept nogil:
    """Put a row in each lane, reading up to a vector past the end of each."""
    cdef int size = LANES if words is vi32 else WIDE_LANES
    while n_words > size // 2:
        transpose_first(rows, stride, size, n_words, out)
        rows, out, n_words = rows + sizeof(words), out + size, n_words - size
    if n_words > size // 4:
        transpose_first(rows, stride, size // 2, n_words, out)
    elif n_words > 0:
        transpose_first(rows, stride, size // 4, n_words, out)


cdef inline vi32 gather_words(
    const char* cells, Py_ssize_t column_stride, int itemsize, int row
) noexcept nogil:
    """From a vector of each of a word's columns: that word of every few rows, from `row` on."""
    cdef vu32 word = <vu32>splat_i32(0), mask = <vu32>splat_i32(<int32_t>first_lanes(8 * itemsize))
    cdef int i, bits = 8 * itemsize
    for i in range(4 // itemsize):
        word |= ((<const vu32*>(cells + i * column_stride))[0] >> row * bits & mask) << i * bits
    return <vi32>word


cdef inline void copy_squares(
    words* kind, int itemsize, const Rows* rows, const char* corner, Py_ssize_t n, char* out
) noexcept nogil:
    """For contiguous columns, and no fewer rows or columns than a vector has cells."""
    cdef int i, turn, size = LANES if words is vi32 else WIDE_LANES
    cdef int side = sizeof(words) // itemsize, per_word = side // size
    cdef Py_ssize_t across, down, row, j, width = rows.n_features, stride = rows.column_stride
    cdef const char* cells
    cdef words[LANES] square
    for across in range((width + side - 1) // side):
        for down in range((n + side - 1) // side):
            # The last square overlaps the one before.
            j, row = min(across * side, width - side), min(down * side, n - side)
            for turn in range(per_word):
                for i in range(size):
                    cells = corner + (j + i * per_word) * stride + row * itemsize
                    if words is vi32:
                        square[i] = gather_words(cells, stride, itemsize, turn)
                    else:
                        square[i] = (<const words*>cells)[0]
                transpose_square(&square[0])
                for i in range(size):
                    cells = out + ((row + i * per_word + turn) * width + j) * itemsize
                    (<words*>cells)[0] = square[i]


cdef inline void copy_cells(
    const Rows* rows, const char* corner, Py_ssize_t n, unsigned_cell* out
) noexcept nogil:
    cdef Py_ssize_t i, j, width = rows.n_features
    cdef Py_ssize_t down = rows.row_stride, across = rows.column_stride
    cdef int size = sizeof(unsigned_cell)
    if LANES > 1 and down == size and min(n, width) * size >= VECTOR_SIZE:
        if unsigned_cell is uint64_t:
            copy_squares(<vu64*>NULL, size, rows, corner, n, <char*>out)
        else:
            copy_squares(<vi32*>NULL, size, rows, corner, n, <char*>out)
    elif max(down, -down) < max(across, -across) or width < 8:
        for j in range(width):
            for i in range(n):
                out[i * width + j] = (<const unsigned_cell*>(corner + i * down + j * across))[0]
    elif across == 2 * size:  # a constant step vectorises, and this is the commonest
        for i in range(n):
            for j in range(width):
                out[i * width + j] = (<const unsigned_cell*>(corner + i * down))[2 * j]
    else:
        for i in range(n):
            for j in range(width):
                out[i * width + j] = (<const unsigned_cell*>(corner + i * down + j * across))[0]


cdef void copy_rows(const Rows* rows, Py_ssize_t first, Py_ssize_t stop, char* out) noexcept nogil:
    cdef Py_ssize_t i, n, size = rows.itemsize, row_bytes = rows.n_features * size
    cdef const char* corner
    if is_gapless(rows):
        memcpy(out, row_at(rows, first), (stop - first) * row_bytes)
        return
    while first < stop:
        n, corner = min(stop - first, <Py_ssize_t>COLUMN_RUN), row_at(rows, first)
        if not rows.native:
            for i in range(n):
                gather_cells(rows, first + i, 0, rows.n_features, out + i * row_bytes)
        elif rows.plain and row_bytes >= 16:
            for i in range(n):
                memcpy(out + i * row_bytes, row_at(rows, first + i), row_bytes)
        elif size == 1:
            copy_cells(rows, corner, n, <uint8_t*>out)
        elif size == 2:
            copy_cells(rows, corner, n, <uint16_t*>out)
        elif size == 4:
            copy_cells(rows, corner, n, <uint32_t*>out)
        else:
            copy_cells(rows, corner, n, <uint64_t*>out)
        first += n
        out += n * row_bytes


cdef int make_room_for(const Rows* rows, Py_ssize_t n, Buffer* buffer, Rows* block) except -1 nogil:
    """Describe n plain rows like these in `buffer`."""
    block[0] = rows[0]
    block.row_stride, block.column_stride = rows.n_features * rows.itemsize, rows.itemsize
    block.data, block.n = <char*>reserve(buffer, n * block.row_stride), n
    block.step, block.swapped, block.native, block.plain = 1, False, True, True
    block.is_large = False
    return 0


cdef int view_plainly(
    const Rows* rows, Py_ssize_t first, Py_ssize_t stop, Buffer* buffer, Rows* block
) except -1 nogil:
    """Describe these rows as plain ones that count from 0, copied to `buffer` if need be."""
    if rows.plain:
        block[0] = rows[0]
        block.data, block.n = row_at(rows, first), stop - first
    else:
        make_room_for(rows, stop - first, buffer, block)
        copy_rows(rows, first, stop, <char*>block.data)
    return 0


cdef inline floats nearest_byte(floats a, floats* changes) noexcept nogil:
    cdef floats rounder = splat(changes, 2.0**23 if floats is vf32 else 2.0**52)
    cdef floats byte = minimum(maximum(a, splat(changes, 0)), splat(changes, 255))
    byte = (byte + rounder) - rounder
    changes[0] += magnitude(byte - a)
    return byte


cdef inline bint narrow_to_bytes(const cell* cells, Py_ssize_t n, uint8_t* out) noexcept nogil:
    """Copy cells to bytes, and say whether that lost nothing."""
    cdef Py_ssize_t j = 0
    cdef vf32 found, changes = splat_f32(0)
    cdef vf64 wide_changes = splat_f64(0)
    while j + LANES <= n:
        if cell is float:
            found = nearest_byte((<const vf32*>(cells + j))[0], &changes)
        else:
            found = narrow_f64(
                nearest_byte(load(cells + j), &wide_changes),
                nearest_byte(load(cells + j + LANES - WIDE_LANES), &wide_changes),
            )
        store_low_bytes(<char*>out + j, found + splat_f32(2.0**23))
        j += LANES
    for j in range(j, n):
        if not 0 <= cells[j] <= 255 or <uint8_t>cells[j] != cells[j]:
            return False
        out[j] = <uint8_t>cells[j]
    return at_most_f32(changes, 0) == EVERY_LANE and at_most_f64(wide_changes, 0) == EVERY_WIDE_LANE


cdef inline bint truncate_to_bytes(const int64_t* cells, Py_ssize_t n, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t j
    cdef int64_t bits = 0
    for j in range(n):
        out[j], bits = <uint8_t>cells[j], bits | cells[j]
    return bits >> 8 == 0


cdef bint narrow_run(
    const Rows* rows, const char* cells, Py_ssize_t n, uint8_t* out
) noexcept nogil:
    cdef double[512] wide
    cdef Py_ssize_t i, length, size = rows.itemsize
    cdef bint lossless = True
    while lossless and n:
        length = min(n, 1024 // size if size > 1 else 512)
        for i in range(1024 // CACHE_LINE):
            prefetch(cells + READ_AHEAD_BYTES + i * CACHE_LINE)
        if rows.dtype == F32:
            lossless = narrow_to_bytes(<const float*>cells, length, out)
        elif rows.dtype == F64:
            lossless = narrow_to_bytes(<const double*>cells, length, out)
        elif rows.dtype == I64:
            lossless = truncate_to_bytes(<const int64_t*>cells, length, out)
        else:
            widen(rows.dtype, cells, length, 1, &wide[0])
            lossless = narrow_to_bytes(&wide[0], length, out)
        cells, out, n = cells + length * size, out + length, n - length
    return lossless


cdef struct Narrowing:
    Rows rows
    uint8_t* out
    bint lossless


cdef int narrow_rows(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    cdef Narrowing* job = <Narrowing*>context
    cdef Py_ssize_t run, together, width = job.rows.n_features
    cdef Rows block
    if not job.lossless:
        return 0
    view_plainly(&job.rows, start, stop, &seat.buffers[COPY_BUFFER], &block)
    together = block.n if is_gapless(&block) else 1
    for run in range(block.n // together):
        if not narrow_run(
            &block, row_at(&block, run), together * width, job.out + (start + run) * width
        ):
            job.lossless = False
    return 0


def as_bytes_if_lossless(cnp.ndarray array, int n_threads):
    """Pixels often come as floats. As bytes they are smaller, faster and their own codes."""
    cdef Narrowing job = Narrowing(describe(array), NULL, True)
    cdef Py_ssize_t i, j, width = job.rows.n_features, longest = rows_per_block(&job.rows)
    cdef double value
    cdef uint8_t byte
    if job.rows.dtype == U8:
        return array
    for i in range(min(job.rows.n, 8)):  # a glance settles nearly all other data
        for j in range(min(width, 4)):
            value = read_cell(&job.rows, i * job.rows.n // 8, (8 * i + j) * 997 % width)
            if not narrow_to_bytes(&value, 1, &byte):
                return array
    narrowed = cnp.PyArray_EMPTY(2, array.shape, cnp.NPY_UINT8, 0)
    job.out = <uint8_t*>address(narrowed)
    share(narrow_rows, &job, job.rows.n, min(longest, 32), longest, n_threads)
    return narrowed if job.lossless else array
