# Turning rows into codes, up to WIDE_LANES at a time.
# Byte codes are written unsigned, with 128 added; 16-bit codes are signed.

cdef struct Code:
    double residual  # from the clamped row to its code; for PRODUCTS, from the unclamped row
    double squares, total  # for bytes, only `sign_bytes` gives these

cdef struct Group:
    const int32_t* chosen
    int n_rows
    char* out
    Py_ssize_t stride
    double[WIDE_LANES] factors  # that the rows are multiplied by
    double[WIDE_LANES] residuals, squares  # as in a Code


cdef inline bint tallies_squares(Precision precision, Norm norm) noexcept nogil:
    return precision != BYTES and (precision != SHORTS or norm == PRODUCTS)


cdef inline floats quantise_lanes(
    const Screen* s, Precision precision, Norm norm, floats scaled, floats* tally
) noexcept nogil:
    """The lanes' codes, whole ones in the lowest bits. Tally their residuals and squares."""
    cdef floats coded = minimum(maximum(scaled, splat(tally, s.lowest)), splat(tally, s.highest))
    cdef floats error = scaled if norm == PRODUCTS else coded
    # Adding this leaves a whole number.
    cdef floats rounder = splat(tally, 1.5 * 2.0**23 + (128 if precision == BYTES else 0))
    cdef floats codes = coded + rounder if is_whole(precision) else coded
    if is_whole(precision):
        coded = codes - rounder
    if tallies_squares(precision, norm):
        tally[1] = multiply_add(coded, coded, tally[1])
    if is_whole(precision) or norm == PRODUCTS:
        error -= coded
        if norm == ABSOLUTES:
            tally[0] += magnitude(error)
        else:
            tally[0] = multiply_add(error, error, tally[0])
    return codes


cdef inline void store_codes(Precision precision, char* row, Py_ssize_t j, floats a) noexcept nogil:
    if not is_whole(precision):
        (<floats*>(row + (j << <int>precision)))[0] = a
    elif floats is vf32:
        if precision == BYTES:
            store_low_bytes(row + j, a)
        else:
            store_low_shorts(row + 2 * j, a)


cdef inline floats in_frame(floats x, floats factor, floats centre, double scale) noexcept nogil:
    return (x * factor - centre) * splat(&x, scale)


cdef inline vf64 scale_doubles(
    const Screen* s, const double* x, Py_ssize_t j, Py_ssize_t n_left, double factor, vf64* size
) noexcept nogil:
    cdef vf64 value = load(x + j) if n_left >= WIDE_LANES else load_up_to(x + j, n_left)
    size[0] = fma_f64(value, value, size[0])
    return in_frame(value, splat_f64(factor), load(s.centre + j), s.scale)


cdef inline floats scale_cells(
    const Screen* s, const cell* x, Py_ssize_t j, Py_ssize_t n_left, double factor, floats* size,
    vf64* wide_size,
) noexcept nogil:
    cdef vf32 value
    cdef vf64 lower
    if floats is vf64:
        return scale_doubles(s, <const double*>x, j, n_left, factor, wide_size)
    elif cell is double:
        lower = scale_doubles(s, x, j, n_left, factor, wide_size)
        if LANES == 1:
            return narrow_f64(lower, lower)
        if n_left <= WIDE_LANES and not s.lossless:
            return narrow_f64(lower, splat_f64(0))
        return narrow_f64(
            lower, scale_doubles(s, x, j + WIDE_LANES, n_left - WIDE_LANES, factor, wide_size)
        )
    else:
        value = (<const vf32*>(x + j))[0] if n_left >= LANES else first_singles(x + j, <int>n_left)
        size[0] = fma_f32(value, splat_f32(0), size[0])  # 0, or NaN after a bad value
        return in_frame(value, splat_f32(<float>factor), (<vf32*>(s.single_centre + j))[0], s.scale)


cdef inline void store_folded(floats* tallies, int n_rows, double* out) noexcept nogil:
    cdef floats folded
    cdef int row
    if n_rows == 1:
        folded = fold_lanes(tallies, 1, 1, False)
    else:
        for row in range(n_rows, WIDE_LANES):
            tallies[row] = splat(tallies, 0)
        folded = fold_lanes(tallies, 1, WIDE_LANES, False)
    if floats is vf32:
        (<vf64*>out)[0] = widen_f32(<float*>&folded)
    else:
        (<vf64*>out)[0] = folded


cdef inline bint quantise(
    floats* kind, const Screen* frame, Precision precision, Norm norm, const cell** xs,
    const Rows* rows, Group* group,
) noexcept nogil:
    """Code the group's rows, and say whether they surely hold no bad value."""
    cdef int row, n_rows = group.n_rows, width = LANES if floats is vf32 else WIDE_LANES
    cdef Py_ssize_t j, n_left, n = rows.n_features, stride = group.stride
    cdef Screen s = frame[0]  # a copy that no store below can alias
    cdef floats[2] tally
    cdef floats[WIDE_LANES] residuals, squares
    cdef floats scaled, poison = splat(kind, 0)
    cdef vf64 sizes = splat_f64(0), row_size
    cdef const cell* x
    cdef char* out = group.out
    cdef double factor
    for row in range(n_rows):
        x, factor, j, row_size = xs[row], group.factors[row], 0, splat_f64(0)
        tally[0] = tally[1] = splat(kind, 0)
        while j + width <= n:
            prefetch(<const char*>(x + j) + READ_AHEAD_BYTES)
            if cell is double and floats is vf32:
                prefetch(<const char*>(x + j) + READ_AHEAD_BYTES + CACHE_LINE)
            scaled = scale_cells(&s, x, j, width, factor, &poison, &row_size)
            store_codes(precision, out, j, quantise_lanes(&s, precision, norm, scaled, &tally[0]))
            j += width
        while j < (round_up(n, CODE_MULTIPLE) if is_whole(precision) and LANES < 8 else n):
            n_left = min(max(0, n - j), width - 1)
            scaled = scale_cells(&s, x, j, n_left, factor, &poison, &row_size)
            store_codes(precision, out, j, quantise_lanes(&s, precision, norm, scaled, &tally[0]))
            j += width
            if LANES >= 8:
                break
        residuals[row], squares[row] = tally[0], tally[1]
        sizes += row_size
        out += stride
    if is_whole(precision) or norm == PRODUCTS:
        store_folded(&residuals[0], n_rows, group.residuals)
    if tallies_squares(precision, norm):
        store_folded(&squares[0], n_rows, group.squares)
    if cell is float and floats is vf32:
        return at_most_f32(poison, 0) == EVERY_LANE
    else:
        return at_most_f64(sizes, rows.largest * rows.largest / 2) == EVERY_WIDE_LANE


cdef inline bint quantise_to(
    floats* kind, const Screen* s, Precision precision, const cell** xs, const Rows* rows,
    Group* group,
) noexcept nogil:
    if s.norm == PRODUCTS:
        return quantise(kind, s, precision, PRODUCTS, xs, rows, group)
    if precision == BYTES and s.norm == ABSOLUTES:
        return quantise(kind, s, precision, ABSOLUTES, xs, rows, group)
    return quantise(kind, s, precision, SQUARES, xs, rows, group)


cdef inline void find_factors(
    Ruler* ruler, const Rows* rows, const cell** xs, Group* group
) noexcept nogil:
    """For cosine. Rows whose factor a `cell` cannot hold are normalised instead."""
    cdef Py_ssize_t j, n = rows.n_features
    cdef int row
    cdef vf64 squares
    cdef const uint8_t* own[WIDE_LANES]
    if holds(rows, U8) and n >= VECTOR_SIZE:
        point_at(ruler, rows, group.chosen, group.n_rows, own)
        squares = squared_lengths(own, WIDE_LANES, n)
    elif group.n_rows == 1:
        squares = splat_f64(rough_squares(xs[0], n))
    elif n < MIN_ROUGH_COLUMNS:
        squares = squared_lengths(xs, WIDE_LANES, n)
    else:
        for row in range(group.n_rows):
            group.factors[row] = rough_squares(xs[row], n)
        squares = (<vf64*>group.factors)[0]
    (<vf64*>group.factors)[0] = splat_f64(1) / sqrt_f64(squares)
    cdef unsigned extreme = at_most_f64(squares, 2.0**-200 if cell is float else TINY_SUM)
    if cell is float:
        extreme |= at_most_f64(-squares, -2.0**200)
    for row in range(group.n_rows if extreme else 0):
        if extreme >> row & 1:
            as_measured(ruler, rows, group.chosen[row], ruler.row)
            group.factors[row], xs[row] = 1, <cell*>spare_row(ruler, row)
            for j in range(n):
                (<cell*>xs[row])[j] = <cell>ruler.row[j]


cdef inline int encode_cells(
    const cell* kind, const Screen* s, Ruler* ruler, const Rows* rows, Group* group
) except -1 nogil:
    cdef const cell* xs[WIDE_LANES]
    cdef bint good
    cdef int row
    point_at(ruler, rows, group.chosen, group.n_rows, xs)
    (<vf64*>group.factors)[0] = splat_f64(1)
    if ruler.metric == COSINE:
        find_factors(ruler, rows, xs, group)
    if s.precision == BYTES:
        good = quantise_to(<vf32*>NULL, s, BYTES, xs, rows, group)
    elif s.precision == SHORTS:
        good = quantise_to(<vf32*>NULL, s, SHORTS, xs, rows, group)
    elif cell is float or s.precision == SINGLES:
        good = quantise_to(<vf32*>NULL, s, SINGLES, xs, rows, group)
    else:
        good = quantise_to(<vf64*>NULL, s, DOUBLES, xs, rows, group)
    for row in range(0 if good else group.n_rows):
        check_row(rows, group.chosen[row], ruler.row)
    return 0


cdef inline void copy_bytes(
    Rows rows, const int32_t* chosen, int n_rows, char* out, Py_ssize_t stride
) noexcept nogil:
    """Pads each row with the code of 0, to a whole vector."""
    cdef Py_ssize_t j, n = rows.n_features
    cdef vu64 flip = splat_u64(0 if rows.dtype == U8 else TOP_BITS)
    cdef const uint8_t* x
    cdef int row
    for row in range(n_rows):
        x, j = <const uint8_t*>row_at(&rows, chosen[row]), 0
        while j + VECTOR_SIZE <= n:
            prefetch(x + j + READ_AHEAD_BYTES)
            (<vu64*>(out + j))[0] = load_bytes(x + j) ^ flip
            j += VECTOR_SIZE
        if j < n:
            (<vu64*>(out + j))[0] = first_u8(x + j, <int>(n - j)) ^ flip
        out += stride


cdef inline bint is_coded_in_float32(const Screen* s, const Rows* rows) noexcept nogil:
    return s.single_centre != NULL and fits_float32(rows)


cdef int encode(const Screen* s, Ruler* ruler, const Rows* rows, Group* group) except -1 nogil:
    """Write the rows' codes. Residuals are left squared, unless the norm is ABSOLUTES."""
    (<vf64*>group.residuals)[0] = (<vf64*>group.squares)[0] = splat_f64(0)
    # int8 rows are their own codes only where the frame has no centre, as in a matrix.
    if s.lossless and (holds(rows, U8) or (holds(rows, I8) and s.centre[0] == 0)):
        copy_bytes(rows[0], group.chosen, group.n_rows, group.out, group.stride)
    elif is_coded_in_float32(s, rows):
        encode_cells(<float*>NULL, s, ruler, rows, group)
    else:
        encode_cells(<double*>NULL, s, ruler, rows, group)
    return 0


cdef inline int encode_run(
    const Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t first, const int32_t* chosen,
    Py_ssize_t n, char* out, Py_ssize_t stride, Group* group,
) except -1 nogil:
    """Encode a group of the next n rows, and return its size. They count from `first`, unless
    they are `chosen`."""
    cdef vi32 in_order = lane_numbers()
    cdef Rows rest = rows[0]
    rest.data = row_at(rows, first)
    group.chosen, group.out, group.stride = chosen if chosen else <int32_t*>&in_order, out, stride
    group.n_rows = <int>min(n, <Py_ssize_t>ruler.group_rows)
    encode(s, ruler, &rest, group)
    return group.n_rows


cdef int encode_one(
    const Screen* s, Ruler* ruler, const Rows* rows, Py_ssize_t row, char* out, Code* code
) except -1 nogil:
    cdef Group group
    encode_run(s, ruler, rows, row, NULL, 1, out, 0, &group)
    code.residual, code.squares = group.residuals[0], group.squares[0]
    return 0


cdef void sign_bytes(const Screen* s, char* codes, Code* code) noexcept nogil:
    """Make a query's byte codes signed, as the dot product needs, and tally them."""
    cdef Py_ssize_t j, start = 0, n = s.n_words * s.word_bytes
    cdef int32_t squares, total = 0
    cdef int16_t value
    code.squares = 0
    while start < n:
        squares = 0
        for j in range(start, min(n, start + BYTES_PER_SUM)):
            value = <uint8_t>codes[j] - 128
            squares += value * value
            total += value
            codes[j] = <char>value
        code.squares += squares
        start += BYTES_PER_SUM
    code.total = total


cdef inline vi32 short_squares(const vi32* words, Py_ssize_t n_vectors) noexcept nogil:
    """Each lane's sum of squared 16-bit codes, modulo 2**32."""
    # GCC 12.2 vectorises a scalar form of this wrongly if the two sums take alternate words.
    cdef vi32 front = splat_i32(0), back = front
    cdef Py_ssize_t j, half = n_vectors // 2
    for j in range(half):
        front = dot_shorts(front, words[j], words[j])
        back = dot_shorts(back, words[half + j], words[half + j])
    if n_vectors % 2:
        back = dot_shorts(back, words[n_vectors - 1], words[n_vectors - 1])
    return <vi32>(<vu32>front + <vu32>back)
