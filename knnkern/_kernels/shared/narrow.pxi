# Coding a query in longer steps, where `narrow_dot` is twice as quick as `dot`.
#
# The rows keep their bytes. A query's code is Q = step * H, with the shortest step at which H
# suits `narrow_dot`. Its box is unchanged and its residual is measured, so bound.pxi holds as it
# stands. Steps are counted in halves, since a score has the product twice.

cdef enum:
    MAX_HALF_STEPS = 8  # at which any query suits any rows


cdef inline bint can_narrow(const Screen* s) noexcept nogil:
    return NARROW_DOT_PAYS and s.precision == BYTES and uses_dot(s)


cdef inline int largest_sum(const Screen* s) noexcept nogil:
    """Of either sign, over the four codes of a query whose products share 16 bits."""
    return 32767 // max(1, s.top)


cdef inline bint narrowing_pays(const Screen* s, Py_ssize_t n_rows, Py_ssize_t k) noexcept nogil:
    """Whether the sweep saves more than it costs to verify a few rows more for each neighbour."""
    if not can_narrow(s):
        return False
    if largest_sum(s) >= 4 * 128:
        return s.n_words > 1  # every query suits it as it is
    # Whole bytes would verify no row of bytes at all, but some of any others.
    cdef double n_more = (5 + (k if k < UNLIMITED else 50)) * (1 if s.lossless else 0.4)
    return 0.035 * n_rows * (s.n_words - 1) > n_more * (50 + s.n_words)


cdef inline vi32 quartet_sums(vu64 sizes) noexcept nogil:
    """The greater of each eight bytes' two sums: over bytes 0, 1, 4 and 5, and over the others."""
    cdef vu64 mask = splat_u64(0x0000FFFF0000FFFFULL), zero = splat_u64(0)
    cdef vu64 first = sad(sizes & mask, zero), second = sad(sizes & ~mask, zero)
    return max_i32(narrow_u64(first, first), narrow_u64(second, second))


cdef int fewest_half_steps(const Screen* s, const char* codes) noexcept nogil:
    """For unsigned codes that are padded to a vector."""
    cdef vu64 some, middle = splat_u64(TOP_BITS)
    cdef vi32 sums = splat_i32(0)
    cdef int32_t largest = 0
    cdef Py_ssize_t j
    for j in range(round_up(4 * s.n_words, VECTOR_SIZE) // VECTOR_SIZE):
        some = (<const vu64*>codes)[j]
        sums = max_i32(sums, quartet_sums(max_u8(some, middle) - middle))
        sums = max_i32(sums, quartet_sums(middle - min_u8(some, middle)))
    for j in range(LANES):
        largest = max(largest, (<int32_t*>&sums)[j])
    if largest <= largest_sum(s):
        return 2
    # Each of the four was rounded by up to a half, and will be again.
    return min(<int>MAX_HALF_STEPS, 1 + (2 * (largest + 2) - 1) // (largest_sum(s) - 2))


cdef int narrow_query(
    const Screen* frame, Ruler* ruler, const Rows* queries, Py_ssize_t query, char* codes,
    Code* code,
) except -1 nogil:
    """Replace a query's unsigned codes by signed narrow ones, and return their half steps."""
    cdef Py_ssize_t n = 4 * frame.n_words, n_spare = round_up(n, VECTOR_SIZE) - n
    memset(codes + n, 128, n_spare)
    cdef int half_steps = fewest_half_steps(frame, codes)
    cdef double step = half_steps / 2.0
    cdef Screen coarse = frame[0]
    if step > 1:
        coarse.scale, coarse.lossless = frame.scale / step, False
        coarse.lowest, coarse.highest = frame.lowest / step, frame.highest / step
        encode_one(&coarse, ruler, queries, query, codes, code)
    sign_bytes(frame, codes, code)
    memset(codes + n, 0, n_spare)  # an odd word is paired with the one after the strip
    code[0] = Code(code.residual * step * step, code.squares * step * step, code.total * step)
    return half_steps


NARROWS_QUERIES = bool(NARROW_DOT_PAYS)
