# Norms of byte vectors. Every sum is a whole number, so it is exact in any order.

# What is gathered over the columns. The two that are its OWN look at the row alone, and
# POWERS are for the float tiles of a Minkowski matrix.
cdef enum Norm:
    SQUARES, ABSOLUTES, LARGEST, PRODUCTS, UNEQUAL, BITS, OWN_SQUARES, OWN_CELLS, POWERS

cdef enum:
    BYTES_PER_SUM = 16384  # this many products of bytes fit in 32 bits

cdef uint64_t TOP_BITS = 0x8080808080808080ULL
# A vector loaded n bytes in has its last n bytes set.
cdef uint8_t[2 * VECTOR_SIZE] TAIL_MASKS
memset(TAIL_MASKS + VECTOR_SIZE, 255, VECTOR_SIZE)


cdef inline vu64 byte_step(Norm norm, vu64 total, vu64 a, vu64 b) noexcept nogil:
    if norm == ABSOLUTES:
        return total + sad(a, b)
    if norm == LARGEST:
        return max_u8(total, max_u8(a, b) - min_u8(a, b))
    if norm == UNEQUAL:
        return total + sad(min_u8(a ^ b, splat_u64(0x0101010101010101)), splat_u64(0))
    return total + popcount(a ^ b)


cdef inline vu64 byte_score(Norm norm, vu64 total) noexcept nogil:
    """Each lane's result, after its last `byte_step`."""
    if norm != LARGEST:
        return total
    total = max_u8(total, total >> 32)
    total = max_u8(total, total >> 16)
    return max_u8(total, total >> 8) & splat_u64(255)


cdef inline vu64 load_bytes(const uint8_t* cells) noexcept nogil:
    cdef vu64 loaded
    memcpy(&loaded, cells, sizeof(vu64))
    return loaded


cdef inline void add_vector(Norm norm, vu64* total, vi32* products, vu64 a, vu64 b) noexcept nogil:
    cdef vu64 zero = splat_u64(0)
    cdef int half
    if norm == SQUARES:
        products[0] = add_squares(products[0], max_u8(a, b) - min_u8(a, b))
    elif norm == OWN_SQUARES:
        products[0] = add_squares(products[0], a)
    elif norm == PRODUCTS:
        # a.b = dot(a, b - 128) + 128 * sum(a) + DOT_ROW_OFFSET * sum(b - 128)
        total[0] += sad(a, zero)
        if DOT_ROW_OFFSET:
            total[0] += sad(b, zero) - splat_u64(8 * 128)
        b ^= splat_u64(TOP_BITS)
        for half in range(2 * WIDE_LANES // LANES):
            products[0] = dot(products[0], (<vi32*>&a)[half], (<vi32*>&b)[half])
    else:
        total[0] = byte_step(norm, total[0], a, b)


cdef inline vu64 load_tail(const uint8_t* cells, Py_ssize_t n) noexcept nogil:
    """The bytes that whole vectors leave of n, in any order, and zeros."""
    if n < VECTOR_SIZE:
        return first_u8(cells, <int>n)
    return load_bytes(cells + n - VECTOR_SIZE) & load_bytes(TAIL_MASKS + (n & (VECTOR_SIZE - 1)))


cdef inline vf64 whole_lanes(Norm norm, vu64 total, vi32 products) noexcept nogil:
    """The two kinds of sum as one, in lanes of float64, which holds them exactly."""
    cdef vu64 pairs, flip = splat_u64(0x8000000080000000ULL)
    cdef vf64 rounder = splat_f64(1.5 * 2.0**52)
    cdef vu64 bits = (<vu64*>&rounder)[0]
    if norm == SQUARES or norm == OWN_SQUARES or norm == PRODUCTS:
        if LANES == 1:
            pairs = <uint64_t>(<int32_t*>&products)[0] + splat_u64(0)
        else:
            pairs = <vu64>products ^ flip  # each half is now unsigned, and 2**31 too large
            pairs = (pairs >> 32) + (pairs & splat_u64(0xFFFFFFFFU)) - splat_u64(1ULL << 32)
        bits += (total << 7) + pairs
    else:
        bits += byte_score(norm, total)
    return (<vf64*>&bits)[0] - rounder


cdef inline vf64 reduce_bytes(
    Norm norm, const uint8_t* query, const uint8_t** xs, int n_rows, Py_ssize_t n
) noexcept nogil:
    """As `reduce_rows`, in whole numbers."""
    cdef Py_ssize_t stop, j = 0
    cdef int row
    cdef vu64[WIDE_LANES] totals
    cdef vi32[WIDE_LANES] products
    cdef vf64[WIDE_LANES] sums
    cdef vf64 result = splat_f64(0)
    cdef vu64 part
    while j < n:
        stop = min(n, j + BYTES_PER_SUM)
        for row in range(n_rows):
            totals[row], products[row] = splat_u64(0), splat_i32(0)
        while j + VECTOR_SIZE <= stop:
            part = load_bytes(query + j)
            for row in range(n_rows):
                add_vector(norm, totals + row, products + row, load_bytes(xs[row] + j), part)
            j += VECTOR_SIZE
        if j < stop:
            part, j = load_tail(query, n), n
            for row in range(n_rows):
                add_vector(norm, totals + row, products + row, load_tail(xs[row], n), part)
        for row in range(n_rows):
            sums[row] = whole_lanes(norm, totals[row], products[row])
        result = join(norm == LARGEST, result, fold_lanes(&sums[0], 1, n_rows, norm == LARGEST))
    return result
