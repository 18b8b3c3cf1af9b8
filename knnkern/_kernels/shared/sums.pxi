# The definition's sums, in its order: column j goes to partial sum j mod 8, and the eight are
# folded by halves. One row's sums are a chain of additions, so it takes several to keep busy.

cdef enum:
    N_SUMS = 8
    SUM_VECTORS = N_SUMS // WIDE_LANES
    MIN_LONG_COLUMNS = 3 * N_SUMS + 1
    # More than columns.pxi codes, or a cosine matrix's two sides would get different lengths.
    MIN_ROUGH_COLUMNS = 64 << WIDE_LANES // 8

cdef struct Divisors:  # of each row, prepared by `divide_by`
    vf64[WIDE_LANES] values, reciprocals

# Doubles are divided at this scale, where no remainder underflows.
cdef double QUOTIENT_SCALE = 2.0**500


cdef inline double lane(vf64 a, int i) noexcept nogil:
    return (<double*>&a)[i]


cdef inline void divide_by(
    const operand* kind, vf64 lengths, int n_rows, Divisors* divisors
) noexcept nogil:
    cdef int row
    if operand is double:
        lengths *= QUOTIENT_SCALE
    cdef vf64 reciprocals = splat_f64(1) / lengths
    for row in range(n_rows):
        divisors.values[row] = splat_f64(lane(lengths, row))
        divisors.reciprocals[row] = splat_f64(lane(reciprocals, row))


cdef inline vf64 quotient(
    const operand* kind, vf64 x, const Divisors* divisors, int row
) noexcept nogil:
    """The bits of a division, from a product and its exact remainder (Brisebarre, Muller and
    Raina, 2004). A subnormal one may be off by a unit, which no square of a difference shows."""
    cdef vf64 divisor = divisors.values[row], reciprocal = divisors.reciprocals[row]
    if operand is double:
        x *= QUOTIENT_SCALE
    if LANES == 1:
        return x / divisor
    cdef vf64 estimate = x * reciprocal
    return fma_f64(fma_f64(-estimate, divisor, x), reciprocal, estimate)


cdef inline vf64 add_term(
    const operand* kind, Norm norm, vf64 total, const double* query, vf64 x
) noexcept nogil:
    if norm == OWN_SQUARES:
        # A byte's or a float32's square is exact, so fusing changes nothing.
        return fma_f64(x, x, total) if operand is not double else total + x * x
    if norm == OWN_CELLS:
        return total + x
    cdef vf64 q = load(query)
    if norm == SQUARES:
        x = fma_f64(x, splat_f64(-1), q)  # q - x, on the units that adding leaves idle
        return total + x * x
    if norm == ABSOLUTES:
        return total + abs_f64(q - x)
    if norm == LARGEST:
        return max_f64(total, abs_f64(q - x))
    if norm == PRODUCTS:
        return total + q * x
    return total + unequal_f64(q, x)


cdef inline vf64 fold(Norm norm, vf64* sums, int n_rows) noexcept nogil:
    """Each row's result in its own lane or, for one row, in every lane."""
    cdef int i, row, turn, half
    for row in range(n_rows):
        for turn in range(lowest_bit(SUM_VECTORS)):
            half = SUM_VECTORS >> (turn + 1)
            for i in range(row * SUM_VECTORS, row * SUM_VECTORS + half):
                sums[i] = join(norm == LARGEST, sums[i], sums[i + half])
    return fold_lanes(sums, SUM_VECTORS, n_rows, norm == LARGEST)


cdef inline void add_columns(
    Norm norm, const double* query, const operand** xs, int n_rows, Py_ssize_t j, Py_ssize_t n_left,
    bint is_last, const Divisors* divisors, vf64* sums,
) noexcept nogil:
    cdef vf64 x
    cdef int row, i, slot
    for row in range(n_rows):
        for i in range(SUM_VECTORS):
            slot = row * SUM_VECTORS + i
            if is_last:
                x = load_up_to(xs[row] + j + i * WIDE_LANES, n_left - i * WIDE_LANES)
            else:
                x = load(xs[row] + j + i * WIDE_LANES)
            if divisors:
                x = load(query + j + i * WIDE_LANES) - quotient(xs[0], x, divisors, row)
                sums[slot] += x * x
            else:
                sums[slot] = add_term(xs[0], norm, sums[slot], query + j + i * WIDE_LANES, x)


cdef inline vf64 sum_rows(
    Norm norm, const double* query, const operand** xs, int n_rows, Py_ssize_t n,
    const Divisors* divisors,
) noexcept nogil:
    """The norm's sum for 1 or WIDE_LANES rows. Divisors, which scale them, go with SQUARES."""
    cdef vf64[N_SUMS] sums
    cdef Py_ssize_t j
    for j in range(n_rows * SUM_VECTORS):
        sums[j] = splat_f64(0)
    if n <= N_SUMS:  # with no loop, the sums stay in registers
        add_columns(norm, query, xs, n_rows, 0, min(n, <Py_ssize_t>N_SUMS), True, divisors, sums)
        return fold(norm, sums, n_rows)
    j = 0
    while j + N_SUMS <= n:
        add_columns(norm, query, xs, n_rows, j, N_SUMS, False, divisors, sums)
        j += N_SUMS
    if j < n:
        add_columns(norm, query, xs, n_rows, j, n - j, True, divisors, sums)
    return fold(norm, sums, n_rows)


cdef vf64 sum_long_rows(
    Norm norm, const double* query, const operand** rows, Py_ssize_t n, const Divisors* divisors
) noexcept nogil:
    # Kept out of line, where the compiler has every register for the loop.
    cdef const operand* xs[WIDE_LANES]
    memcpy(xs, rows, sizeof(xs))
    if divisors:
        return sum_rows(SQUARES, query, xs, WIDE_LANES, n, divisors)
    if norm == SQUARES:
        return sum_rows(SQUARES, query, xs, WIDE_LANES, n, NULL)
    if norm == ABSOLUTES:
        return sum_rows(ABSOLUTES, query, xs, WIDE_LANES, n, NULL)
    if norm == LARGEST:
        return sum_rows(LARGEST, query, xs, WIDE_LANES, n, NULL)
    if norm == PRODUCTS:
        return sum_rows(PRODUCTS, query, xs, WIDE_LANES, n, NULL)
    if norm == UNEQUAL:
        return sum_rows(UNEQUAL, query, xs, WIDE_LANES, n, NULL)
    return sum_rows(OWN_SQUARES, query, xs, WIDE_LANES, n, NULL)


cdef inline vf64 reduce_rows(
    Norm norm, const double* query, const operand** xs, int n_rows, Py_ssize_t n,
    const Divisors* divisors,
) noexcept nogil:
    if n_rows > 1 and n >= MIN_LONG_COLUMNS:
        return sum_long_rows(norm, query, xs, n, divisors)
    return sum_rows(norm, query, xs, n_rows, n, divisors)


cdef inline vf64 squared_lengths(const operand** xs, int n_rows, Py_ssize_t n) noexcept nogil:
    if operand is uint8_t:
        if n >= VECTOR_SIZE:
            return reduce_bytes(OWN_SQUARES, xs[0], xs, n_rows, n)
    return reduce_rows(OWN_SQUARES, <const double*>xs[0], xs, n_rows, n, NULL)


cdef inline double reduce(
    Norm norm, const double* query, const operand* x, Py_ssize_t n
) noexcept nogil:
    return lane(reduce_rows(norm, query, &x, 1, n, NULL), 0)


cdef inline double own_squares(const operand* x, Py_ssize_t n) noexcept nogil:
    return reduce(OWN_SQUARES, <const double*>x, x, n)


cdef inline double rough_squares(const operand* x, Py_ssize_t n) noexcept nogil:
    """`own_squares` in any order, which is quicker for one long row."""
    cdef vf64[4] sums
    cdef Py_ssize_t j = 0
    cdef int i
    if n < MIN_ROUGH_COLUMNS:
        return own_squares(x, n)
    for i in range(4):
        sums[i] = splat_f64(0)
    while j + 4 * WIDE_LANES <= n:
        for i in range(4):
            sums[i] = add_term(x, OWN_SQUARES, sums[i], NULL, load(x + j + i * WIDE_LANES))
        j += 4 * WIDE_LANES
    sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3])
    return lane(fold_lanes(&sums[0], 1, 1, False), 0) + own_squares(x + j, n - j)
