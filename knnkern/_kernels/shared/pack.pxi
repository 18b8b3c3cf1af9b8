# Packing codes in strips with one row a SIMD lane: the first word of each of the strip's rows,
# then the second of each, and so on. TILE_STRIPS strips make a panel.

ctypedef fused words:
    vi32
    vu64


cdef inline void make_unsigned(const Screen* s, char* codes, Py_ssize_t n) noexcept nogil:
    """Add -lowest to n byte codes, a multiple of 8: keep each one's bits, and flip the top one."""
    cdef uint64_t flip = 0x0101010101010101ULL * <uint64_t>(-s.lowest)
    cdef uint64_t keep = ~(flip << 1) if s.narrow else ~<uint64_t>0
    cdef Py_ssize_t j
    for j in range(n // 8):
        (<uint64_t*>codes)[j] = ((<uint64_t*>codes)[j] & keep) ^ flip


cdef inline void transpose_as(
    const char* rows, Py_ssize_t stride, Py_ssize_t n_words, words* strip
) noexcept nogil:
    # Interleaving the two halves of a square, log2(size) times over, transposes it.
    cdef int i, turn, size = LANES if words is vi32 else WIDE_LANES
    cdef words[LANES] square, mixed
    cdef Py_ssize_t j = 0
    while j < n_words:
        for i in range(size):
            square[i] = (<const words*>(rows + i * stride))[0]
        for turn in range(lowest_bit(size)):
            for i in range(size // 2):
                interleave(
                    <vi32>square[i], <vi32>square[i + size // 2], <vi32*>&mixed[2 * i],
                    words is vu64,
                )
            for i in range(size):
                square[i] = mixed[i]
        for i in range(size):
            if j + i < n_words:
                strip[j + i] = square[i]
        rows += sizeof(words)
        j += size


cdef void transpose(
    const Screen* s, const char* rows, Py_ssize_t stride, char* strip
) noexcept nogil:
    """Make a strip of the rows of codes, reading up to a vector past the end of each."""
    if s.word_bytes == 4:
        transpose_as(rows, stride, s.n_words, <vi32*>strip)
    else:
        transpose_as(rows, stride, s.n_words, <vu64*>strip)


cdef int pack(
    Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const Py_ssize_t* chosen,
    Py_ssize_t n, char* strips, int32_t* biases, double* lengths, Buffer* scratch,
) except -1 nogil:
    """Pack the chosen rows (or n from `first`), with their squared lengths where asked.

    For exact products of bytes, `lengths` gets what they need instead: the codes' sums.

    The last panel is filled up with rows at the centre, which the caller has to mask.
    """
    cdef Py_ssize_t i, start = 0, stride = s.code_bytes, n_padded = round_up(n, s.panel_rows)
    cdef char* unpacked = <char*>reserve(scratch, s.lanes * stride + VECTOR_SIZE)
    cdef double residual = s.residual, reach = s.reach
    cdef Screen frame = s[0]  # a copy that no store below can alias
    cdef Code code
    while start < n_padded:
        if start + s.lanes > n:
            memset(unpacked, 0, s.lanes * stride)
        for i in range(start, min(n, start + s.lanes)):
            encode(
                &frame, ruler, rows, chosen[i] if chosen else first + i,
                unpacked + (i - start) * stride, &code,
            )
            residual, reach = max(residual, code.residual), max(reach, code.squares)
            if biases:
                biases[i] = <int32_t>code.squares
            if lengths:
                lengths[i] = code.total if s.lossless and s.norm == PRODUCTS else code.squares
        if s.precision == BYTES:
            make_unsigned(s, unpacked, s.lanes * stride)
        transpose(s, unpacked, stride, strips)
        strips += s.strip_bytes
        start += s.lanes
    s.residual, s.reach = residual, reach
    if biases:
        memset(biases + n, 0, (n_padded - n) * sizeof(int32_t))
    return 0
