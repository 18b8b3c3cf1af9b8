# The proof that a screen loses no neighbour. `score_limit` maps a distance T to a score such
# that every row within T of the query scores no higher. Lengths below are in code units.
#
# Norms of differences. Let q' and x' be the clamped query and row, and Q and X their codes.
# Clamping to a box never lengthens a difference, so by the triangle inequality
#     |Q - X| <= |q' - x'| + |q' - Q| + |x' - X| <= T * scale + slack.
# For integers, the slack is the query's measured residual plus the largest of the rows'. For
# floats, rounding moves a code by at most eps / 2 of its length, and |x'| <= |q'| + T * scale, so
# the slack is eps * |q'| and the rest goes into the relative margin.
#
# Principal components. The coded vectors are P(q) and P(x), where |P(x) - Bx| <= error * |x| up
# to a shared sign and offset. With |x| <= |q| + T and |B| <= norm,
#     |P(q) - P(x)| <= T * (norm + error) + 2 * error * |q|,
# and the first paragraph goes on from there. For cosine, q and x are the normalised rows, and
# the error is absolute, so |q| counts as 1. The same bound on a few axes, with no codes, rules
# out a whole box of rows.
#
# 16-bit codes. Their sums wrap at 2**32. That can only lower |Q - X| ** 2, which is never
# negative, so the tile adds about |Q| ** 2 - 2**31 before it compares. A product has no such
# floor: where one could wrap, the slack is infinite.
#
# Unequal elements. Equal values get equal codes, so the score never exceeds the true count.
#
# Inner product. With x = centre + (X + r) / scale and q = (Q + s) / gain,
#     (q.x - q.centre) * gain * scale = Q.X + s.X + (Q + s).r
#                                    <= Q.X + |s| * max|X| + (|Q| + |s|) * max|r|.
#
# Rounding. `margin` covers the float64 steps here, in `quantise` and in the definition of the
# distance; `tile_margin` covers a float tile's sum, and `tally_margin` the float32 sums of
# residuals and squares. COLUMN_SLACK covers what floats flush to 0, and for integers the three
# float32 roundings before a code: 1.5 eps of the largest code, for the query and for the row.

cdef double[4] COLUMN_SLACK = [2.0**-14, 2.0**-6, 2.0**-70, 2.0**-500]  # by Precision
cdef double SHORT_QUERY_LENGTH = 2.0**13.9

cdef struct Probe:  # a query, as one screen sees it
    char* code
    Code stats
    double offset  # from a tile's score to the whole sum
    int32_t start  # of the tile's sums of 16-bit products
    int32_t half_steps  # of narrow codes
    double gain, shift  # inner product: the query's own scale, and q.centre
    double centre_length
    double length  # principal components: the query's own
    double nearest  # no row can be nearer than this
    bint exact  # scores are the definition's own sums


cdef inline Probe plain_probe(double squares) noexcept nogil:
    """For float codes of this squared length, and a norm of differences."""
    cdef Probe probe
    memset(&probe, 0, sizeof(probe))
    probe.stats.squares = squares
    return probe


cdef bint is_zero(const Rows* rows, Py_ssize_t row, double* scratch) noexcept nogil:
    if read_cell(rows, row, 0):
        return False
    return is_modest(as_doubles(rows, row, scratch), rows.n_features, 0)


cdef inline bint is_bytes(Ruler* ruler, const Rows* rows, Py_ssize_t row) noexcept nogil:
    return rows.dtype == U8 or narrow_to_bytes(
        as_doubles(rows, row, ruler.row), rows.n_features, <uint8_t*>ruler.spare
    )


cdef inline bint is_whole_row(const double* cells, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef int whole = 1
    for j in range(n):
        whole &= cells[j] == floor(cells[j])
    return whole


cdef inline void start_short_sums(const Screen* s, Probe* probe) noexcept nogil:
    """The tile doubles its sums, so an odd |Q| ** 2 leaves 1 to the offset. Another 2 keep equal
    codes above the lowest limit."""
    cdef const int16_t* codes = <int16_t*>probe.code
    cdef uint32_t squares = 0
    cdef Py_ssize_t j
    for j in range(s.code_bytes // 2):
        squares += <uint32_t>(codes[j] * codes[j])
    probe.start = (1 << 30) - 1 - <int32_t>(squares >> 1) - <int32_t>(squares & 1)
    probe.offset = 2.0**31 - 2 - (squares & 1)


cdef inline Screen product_frame(
    const Screen* s, const Ruler* ruler, const double* origin, Probe* probe
) noexcept nogil:
    """That of a query's codes for an inner product, once the probe has its gain."""
    cdef Screen own = s[0]
    own.centre, own.scale, own.lossless, own.single_centre = origin, probe.gain, False, NULL
    if s.precision != DOUBLES and suits_float32(probe.gain):
        own.single_centre = <const float*>origin
    probe.centre_length = reduce(ABSOLUTES, origin, s.centre, ruler.n_features) * s.scale
    return own


cdef int encode_query(
    const Screen* s, Ruler* ruler, const Rows* queries, Py_ssize_t query, Probe* probe,
    const double* origin,
) except -1 nogil:
    """Fill `probe`, whose `code` has room. `origin` is a row of zeros. Spoils the ruler's aim."""
    cdef Py_ssize_t n = ruler.n_features
    cdef Screen own
    cdef const Screen* frame = s
    cdef double size, length
    probe.nearest, probe.offset, probe.start, probe.exact = 0, 0, 0, False
    if s.norm == PRODUCTS:
        read_row(queries, query, ruler.row)
        size = reduce(LARGEST, origin, ruler.row, n)
        probe.shift = reduce(PRODUCTS, s.centre, ruler.row, n)
        probe.gain = scale_for(size / (s.highest if s.precision == BYTES else 1))
        if s.precision == SHORTS:
            length = max(size, sqrt(rough_squares(ruler.row, n)))  # the squares may underflow
            probe.gain = scale_for(length / SHORT_QUERY_LENGTH)
        elif s.lossless and size <= s.highest and is_whole_row(ruler.row, n):
            probe.gain, probe.exact = 1, True
        probe.nearest = -INFINITY if size else 0
        own = product_frame(s, ruler, origin, probe)
        frame = &own
    else:
        probe.exact = s.lossless and ruler.metric != MINKOWSKI and is_bytes(ruler, queries, query)
    encode_one(frame, ruler, queries, query, probe.code, &probe.stats)
    if ruler.metric == COSINE:
        probe.nearest = is_zero(queries, query, ruler.row)
    if s.precision == SHORTS and s.norm == SQUARES:
        start_short_sums(s, probe)
    elif s.precision == BYTES and uses_dot(s):
        if NARROW_DOT_PAYS and s.narrow:
            probe.half_steps = narrow_query(frame, ruler, queries, query, probe.code, &probe.stats)
            probe.exact &= probe.half_steps == 2
        else:
            sign_bytes(s, probe.code, &probe.stats)
        # The tile multiplies by unsigned row codes, which are too large by -lowest.
        probe.offset = -2 * (DOT_ROW_OFFSET + s.lowest) * probe.stats.total
        if s.norm == SQUARES:
            probe.offset += probe.stats.squares
        elif probe.exact:
            probe.offset = -2 * DOT_ROW_OFFSET * probe.stats.total  # to -2 q.x
    return 0


cdef int encode_projected(
    const Screen* s, Ruler* ruler, const Rows* queries, Py_ssize_t query, const Rows* projected,
    Py_ssize_t place, Probe* probe,
) except -1 nogil:
    """`encode_query` for the principal-component screen."""
    cdef Ruler coder = ruler[0]
    coder.metric, coder.n_features = EUCLIDEAN, projected.n_features
    encode_query(s, &coder, projected, place, probe, NULL)
    probe.length = 1 if ruler.metric == COSINE else sqrt(
        rough_squares(as_doubles(queries, query, ruler.row), ruler.n_features)
    )
    return 0


cdef float box_limit(
    const Screen* axes, const Ruler* ruler, double length, double distance
) noexcept nogil:
    """The squared distance, on these few projections, within which a row could count."""
    cdef Probe probe = plain_probe(0)
    cdef double limit = score_limit(axes, ruler, &probe, projection_slack(axes, length), distance)
    # The test is made in float32.
    return <float>(limit * (1 + 16 * FLT_EPSILON) + FLT_MIN) if limit < FLT_MAX / 2 else INFINITY


cdef inline double projection_slack(const Screen* s, double length) noexcept nogil:
    # The last term is for projections that underflow float32.
    return (2 * s.error * length + 1e-40) * s.scale


cdef inline double margin(const Ruler* ruler) noexcept nogil:
    return (ruler.n_features + 64) * 16 * DBL_EPSILON


cdef inline double tile_margin(const Screen* s, const Ruler* ruler) noexcept nogil:
    return (ruler.n_features + 8) * FLT_EPSILON if s.precision == SINGLES else margin(ruler)


cdef inline double tally_margin(const Ruler* ruler) noexcept nogil:
    return (ruler.n_features + 16) * FLT_EPSILON


cdef inline double residual_length(
    const Screen* s, const Ruler* ruler, double residual
) noexcept nogil:
    residual *= 1 + tally_margin(ruler)
    if s.norm == ABSOLUTES:
        return residual
    return min(0.5, sqrt(residual)) if s.norm == LARGEST else sqrt(residual)


cdef inline double slack_of(const Screen* s, const Ruler* ruler, const Probe* probe) noexcept nogil:
    """How far the codes can stray from the rows; see the top of this file."""
    cdef double own = residual_length(s, ruler, probe.stats.residual)
    cdef double rows = residual_length(s, ruler, s.residual)
    cdef double width = ruler.n_features, spare = 1 + tally_margin(ruler), length, reach
    cdef double slack = COLUMN_SLACK[<int>s.precision] * (
        width if s.norm == ABSOLUTES else sqrt(width)
    )
    if probe.exact or s.norm == UNEQUAL:
        return 0
    if s.norm == PRODUCTS:
        length, reach = sqrt(probe.stats.squares * spare) + own, sqrt(s.reach * spare)
        if s.precision == SHORTS and length * reach >= 2.0**30:
            return INFINITY
        slack = (slack + COLUMN_SLACK[<int>SINGLES]) * (1 + reach + length + rows)
        slack += own * reach + length * rows + tile_margin(s, ruler) * length * reach
        return slack + margin(ruler) * length * (probe.centre_length + reach + rows)
    if s.error:
        slack += projection_slack(s, probe.length)
    if ruler.metric == COSINE:
        # Codes come from a product, not the quotient.
        slack += (margin(ruler) + (3 * FLT_EPSILON if s.single_centre else 0)) * s.scale
    if is_whole(s.precision):
        return slack + own + rows
    length = sqrt(probe.stats.squares * spare * (width if s.norm == ABSOLUTES else 1))
    return slack + 2 * (FLT_EPSILON if s.precision == SINGLES else 2 * DBL_EPSILON) * length


cdef double score_limit(
    const Screen* s, const Ruler* ruler, const Probe* probe, double slack, double distance
) noexcept nogil:
    cdef Metric metric = ruler.metric
    cdef double limit = distance + DBL_MIN
    if distance < probe.nearest:
        return -INFINITY
    if s.norm == PRODUCTS and probe.exact:
        return 2 * floor(distance) - probe.offset
    if s.norm == PRODUCTS:
        limit = 2 * ((limit + probe.shift) * probe.gain * s.scale + slack * (1 + margin(ruler)))
        return limit - probe.offset if limit < INFINITY else INFINITY
    if s.norm == UNEQUAL:
        limit *= ruler.n_features
    else:
        if metric == SQEUCLIDEAN or metric == COSINE:
            limit = sqrt(2 * limit if metric == COSINE else limit)
        limit = (limit * s.scale / s.norm_factor + slack) * (1 + margin(ruler))
        if s.norm == SQUARES:
            limit *= limit
    limit *= 1 + tile_margin(s, ruler)
    if (probe.exact or s.norm == UNEQUAL) and limit < INT32_MAX:
        # Whole sums let the limit be sharp, which keeps ties out.
        limit = floor(limit)
        while limit >= 0 and finish(metric, limit, ruler.n_features) > distance:
            limit -= 1
    return limit - probe.offset
