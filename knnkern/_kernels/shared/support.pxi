# Scratch memory, interruption, and the vector operations that float32 and float64 share.

cdef enum:
    # Estimated nanoseconds of work between two looks at the clock.
    WORK_BETWEEN_LOOKS = 200000
    VECTOR_SIZE = 8 * WIDE_LANES
    EVERY_LANE = (1 << LANES) - 1
    EVERY_WIDE_LANE = (1 << WIDE_LANES) - 1
    READ_AHEAD_BYTES = 4096  # the hardware stops at each page's end

cdef enum:  # a seat's buffers
    RULER_BUFFER, QUERY_BUFFER, CODE_BUFFER, CANDIDATE_BUFFER, CHOSEN_BUFFER, BEST_BUFFER,
    SORT_BUFFER, BLOCK_BUFFER, ROW_BUFFER, COPY_BUFFER, REPEAT_BUFFER, SUM_BUFFER, BATCH_BUFFER

# Rows are visited in blocks of this size, which leaves half of the cache to everything else.
cdef Py_ssize_t BLOCK_BYTES = l2_bytes() // 2

ctypedef fused floats:
    vf32
    vf64


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline uint64_t first_lanes(Py_ssize_t n) noexcept nogil:
    return ~<uint64_t>0 if n >= 64 else (<uint64_t>1 << max(n, 0)) - 1


cdef inline Py_ssize_t list_bits(uint64_t bits, Py_ssize_t first, int32_t* out) noexcept nogil:
    """Write `first` plus the place of each set bit, and return how many there are."""
    cdef Py_ssize_t n = 0
    while bits:
        out[n] = <int32_t>first + lowest_bit(bits)
        bits, n = bits & (bits - 1), n + 1
    return n


cdef inline vi32 lane_numbers() noexcept nogil:
    cdef int32_t[LANES] numbers
    cdef int i
    for i in range(LANES):
        numbers[i] = i
    return (<vi32*>numbers)[0]


cdef inline vf32 as_f32(vi32 bits) noexcept nogil:
    return (<vf32*>&bits)[0]


cdef inline vi32 bits_of(vf32 a) noexcept nogil:
    return (<vi32*>&a)[0]


cdef inline unsigned at_most_float(floats a, double limit) noexcept nogil:
    if floats is vf32:
        return at_most_f32(a, <float>limit)
    else:
        return at_most_f64(a, limit)


cdef inline floats root(floats a) noexcept nogil:
    if floats is vf32:
        return sqrt_f32(a)
    else:
        return sqrt_f64(a)


cdef inline floats magnitude(floats a) noexcept nogil:
    if floats is vf32:
        return abs_f32(a)
    else:
        return abs_f64(a)


cdef inline floats maximum(floats a, floats b) noexcept nogil:
    if floats is vf32:
        return max_f32(a, b)
    else:
        return max_f64(a, b)


cdef inline floats minimum(floats a, floats b) noexcept nogil:
    if floats is vf32:
        return min_f32(a, b)
    else:
        return min_f64(a, b)


cdef inline floats splat(floats* kind, double a) noexcept nogil:
    if floats is vf32:
        return splat_f32(<float>a)
    else:
        return splat_f64(a)


cdef inline floats join(bint by_maximum, floats a, floats b) noexcept nogil:
    return maximum(a, b) if by_maximum else a + b


cdef inline floats fold_lanes(
    floats* rows, int stride, int n_rows, bint by_maximum
) noexcept nogil:
    """Fold each of 1 or WIDE_LANES vectors by halves. Lane i gets row i's result."""
    cdef int row, turn, half, width = LANES if floats is vf32 else WIDE_LANES
    cdef floats[2] halves
    cdef vi32 partners
    # Interleaving two rows lines each one's upper half up with its lower.
    for turn in range(lowest_bit(n_rows)):
        half = n_rows >> (turn + 1)
        for row in range(half):
            interleave(
                <vi32>rows[row * stride], <vi32>rows[(row + half) * stride], <vi32*>halves,
                floats is vf64,
            )
            rows[row * stride] = join(by_maximum, halves[0], halves[1])
    for turn in range(lowest_bit(width // n_rows)):
        partners = lane_numbers() ^ splat_i32(LANES >> (turn + 1))
        rows[0] = join(by_maximum, rows[0], <floats>shuffle(<vi32>rows[0], partners))
    return rows[0]


cdef inline floats multiply_add(floats a, floats b, floats c) noexcept nogil:
    if floats is vf32:
        return fma_f32(a, b, c)
    else:
        return fma_f64(a, b, c)


cdef inline floats unequal(floats a, floats b) noexcept nogil:
    if floats is vf32:
        return unequal_f32(a, b)
    else:
        return unequal_f64(a, b)


cdef int out_of_memory(size_t size) except -1 with gil:
    raise MemoryError(f"could not allocate {size / 2**20:.0f} MiB of scratch memory")


cdef void* reserve(Buffer* buffer, Py_ssize_t size) except NULL nogil:
    """At least `size` bytes that start on a cache line. Earlier contents are lost."""
    if size > buffer.size or buffer.start == NULL:
        free(buffer.start)
        buffer.start = malloc(size + CACHE_LINE)
        buffer.size = size
        if buffer.start == NULL:
            out_of_memory(size)
    return <void*>((<uintptr_t>buffer.start + CACHE_LINE - 1) & ~<uintptr_t>(CACHE_LINE - 1))


cdef void* resize(void* start, Py_ssize_t size) except NULL nogil:
    start = realloc(start, size)
    if start == NULL:
        out_of_memory(size)
    return start


cdef aligned_bytes(Py_ssize_t size):
    cdef cnp.npy_intp padded = size + CACHE_LINE
    array = cnp.PyArray_EMPTY(1, &padded, cnp.NPY_UINT8, 0)
    return array[-<uintptr_t>address(array) % CACHE_LINE:]


cdef inline int spend(Seat* seat, double nanoseconds) except -1 nogil:
    """Count work done, and now and then let Ctrl-C or another thread's error end the call."""
    seat.work += nanoseconds
    return poll(seat) if seat.work > WORK_BETWEEN_LOOKS else 0


cdef inline void* address(array):
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)
