# Norms of byte vectors. Every sum is a whole number, so it is exact in any order.

# What is gathered over the columns. OWN_SQUARES looks at the row alone.
cdef enum Norm:
    SQUARES, ABSOLUTES, LARGEST, PRODUCTS, UNEQUAL, BITS, OWN_SQUARES

cdef enum:
    VECTOR_SIZE = 8 * WIDE_LANES
    BYTES_PER_SUM = 16384  # this many products of bytes fit in 32 bits

cdef uint64_t TOP_BITS = 0x8080808080808080ULL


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
    cdef vu64 zero = splat_u64(0), flip = splat_u64(TOP_BITS)
    cdef int half
    if norm != SQUARES and norm != PRODUCTS:
        total[0] = byte_step(norm, total[0], a, b)
        return
    if norm == SQUARES:
        a = b = max_u8(a, b) - min_u8(a, b)
    # a.b = dot(a, b - 128) + 128 * sum(a) + DOT_ROW_OFFSET * sum(b - 128)
    total[0] += sad(a, zero)
    if DOT_ROW_OFFSET:
        total[0] += sad(b, zero) - splat_u64(8 * 128)
    b ^= flip
    for half in range(2 * WIDE_LANES // LANES):
        products[0] = dot(products[0], (<vi32*>&a)[half], (<vi32*>&b)[half])


cdef inline double reduce_bytes(
    Norm norm, const uint8_t* query, const uint8_t* x, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t stop, j = 0
    cdef int i
    cdef int32_t part
    cdef int64_t result = 0
    cdef vu64 total = splat_u64(0)
    cdef vi32[2] products  # two chains hide the dot product's latency
    while j < n:
        stop = min(n, j + BYTES_PER_SUM)
        products[0] = products[1] = splat_i32(0)
        while j + VECTOR_SIZE <= stop:
            add_vector(norm, &total, products, load_bytes(x + j), load_bytes(query + j))
            products[0], products[1] = products[1], products[0]
            j += VECTOR_SIZE
        if j < stop:
            add_vector(norm, &total, products, first_u8(x + j, n - j), first_u8(query + j, n - j))
            j = n
        products[0] += products[1]
        part = 0
        for i in range(LANES):
            part += (<int32_t*>products)[i]
        result += part
    total = total << 7 if norm == SQUARES or norm == PRODUCTS else byte_score(norm, total)
    for i in range(WIDE_LANES):
        if norm == LARGEST:
            result = max(result, (<int64_t*>&total)[i])
        else:
            result += (<int64_t*>&total)[i]
    return <double>result


cdef inline void reduce_byte_rows(
    Norm norm, const uint8_t* query, const Rows* rows, const int32_t* chosen, Py_ssize_t n,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t i, fetched = 0 if needs_prefetch(rows, chosen, n) else n
    cdef Py_ssize_t ahead = rows_ahead(rows) + 4
    for i in range(n):
        while fetched < min(n, i + ahead):
            prefetch_row(rows, chosen[fetched])
            fetched += 1
        out[i] = reduce_bytes(norm, query, <const uint8_t*>row_at(rows, chosen[i]), rows.n_features)
