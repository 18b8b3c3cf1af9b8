# The tile: up to TILE_QUERIES queries against one panel of rows, summed in registers.
# It is left only when some score is within its query's limit.

ctypedef fused lanes:
    vi32  # four bytes or two shorts to a lane: the dot product
    vu64  # bytes, eight to a lane: the other norms
    vf32
    vf64

ctypedef fused scores:
    vi32
    vf32
    vf64

cdef enum Dot:
    NO_DOT, BYTE_DOT, NARROW_DOT, SHORT_DOT

cdef union Limit:
    int32_t whole
    float single
    double real

cdef union Scores:  # of one query, in the panel's row order
    int32_t[PANEL_ROWS] whole
    float[PANEL_ROWS] single
    double[TILE_STRIPS * WIDE_LANES] real

cdef struct Tile:
    Scores[TILE_QUERIES] scores
    uint64_t[TILE_QUERIES] hits  # a bit for each row within the limit
    unsigned queries_hit
    # Set by the caller:
    const char* queries[TILE_QUERIES]
    Limit[TILE_QUERIES] limits
    int32_t[TILE_QUERIES] starts  # of the sums, for SHORT_DOT
    int32_t[TILE_QUERIES] half_steps  # for NARROW_DOT
    bint single  # only queries[0] counts
    bint keep_all  # stop at every panel
    const char* strips
    const int32_t* biases  # added to dot products' scores, or NULL
    Py_ssize_t n_words
    int n_halves  # of the power, for POWERS


cdef inline Limit tile_limit(const Screen* s, double limit) noexcept nogil:
    # Rounding keeps order, so a score within `limit` is also within the rounded limit.
    cdef Limit rounded
    rounded.real = limit
    if is_whole(s.precision):
        rounded.whole = whole_limit(limit)
    elif s.precision == SINGLES:
        rounded.single = <float>limit
    return rounded


cdef inline int32_t whole_limit(double limit) noexcept nogil:
    return <int32_t>floor(max(<double>INT32_MIN, min(limit, <double>INT32_MAX)))


cdef inline lanes step(
    Norm norm, Dot form, int n_halves, lanes total, lanes rows, lanes query
) noexcept nogil:
    if lanes is vi32:
        return dot_shorts(total, rows, query) if form == SHORT_DOT else dot(total, rows, query)
    elif lanes is vu64:
        return byte_step(norm, total, rows, query)
    else:
        if norm == SQUARES:
            return multiply_add(rows - query, rows - query, total)
        if norm == ABSOLUTES:
            return total + magnitude(rows - query)
        if norm == LARGEST:
            return maximum(total, magnitude(rows - query))
        if norm == PRODUCTS:
            return multiply_add(rows, query, total)
        if norm == POWERS:
            return total + rough_power(magnitude(rows - query), n_halves)
        return total + unequal(rows, query)


cdef inline lanes broadcast(lanes* kind, const char* word) noexcept nogil:
    if lanes is vi32:
        return splat_i32((<const int32_t*>word)[0])
    elif lanes is vu64:
        return splat_u64((<const uint64_t*>word)[0])
    elif lanes is vf32:
        return splat_f32((<const float*>word)[0])
    else:
        return splat_f64((<const double*>word)[0])


cdef inline void accumulate(
    lanes* sums, const Tile* tile, const char* panel, Py_ssize_t strip_bytes, Norm norm,
    Dot form, int n_queries, int n_strips,
) noexcept nogil:
    cdef int q, strip, i, width = LANES if lanes is vi32 or lanes is vf32 else WIDE_LANES
    cdef int word_bytes = sizeof(lanes) // width
    cdef Py_ssize_t offset = 0, end = tile.n_words * word_bytes
    cdef lanes query, following
    cdef const lanes* rows
    cdef uint64_t zero = 0
    for q in range(n_queries):
        for strip in range(n_strips):
            sums[q * n_strips + strip] = broadcast(
                sums, <const char*>&tile.starts[q] if form == SHORT_DOT else <const char*>&zero
            )
    while True:
        for q in range(n_queries):
            query = broadcast(sums, tile.queries[q] + offset)
            for strip in range(n_strips):
                i = q * n_strips + strip
                rows = <const lanes*>(panel + strip * strip_bytes + offset * width)
                if lanes is vi32:
                    if form == NARROW_DOT:
                        following = broadcast(sums, tile.queries[q] + offset + word_bytes)
                        sums[i] = narrow_dot(sums[i], rows[0], query, rows[1], following)
                        continue
                sums[i] = step(norm, form, tile.n_halves, sums[i], rows[0], query)
        offset += word_bytes << (form == NARROW_DOT)
        if offset >= end:
            return


cdef inline uint64_t at_most(scores a, const Limit* limit) noexcept nogil:
    if scores is vi32:
        return at_most_i32(a, limit.whole)
    elif scores is vf32:
        return at_most_f32(a, limit.single)
    else:
        return at_most_f64(a, limit.real)


cdef inline bint report(
    Tile* tile, const scores* found, int n_vectors, int n_queries
) noexcept nogil:
    """If any score is within its limit, write the scores and hits to the tile."""
    cdef int q, i, width = WIDE_LANES if scores is vf64 else LANES
    cdef uint64_t hits = tile.keep_all
    cdef unsigned queries_hit = 0
    cdef scores least
    for q in range(n_queries):
        least = found[q * TILE_STRIPS]
        for i in range(1, n_vectors):
            if scores is vi32:
                least = min_i32(least, found[q * TILE_STRIPS + i])
            elif scores is vf32:
                least = min_f32(least, found[q * TILE_STRIPS + i])
            else:
                least = min_f64(least, found[q * TILE_STRIPS + i])
        hits |= at_most(least, &tile.limits[q])
    if not hits:
        return False
    for q in range(n_queries):
        hits = 0
        for i in range(n_vectors):
            (<scores*>&tile.scores[q])[i] = found[q * TILE_STRIPS + i]
            hits |= at_most(found[q * TILE_STRIPS + i], &tile.limits[q]) << (i * width)
        tile.hits[q] = hits
        queries_hit |= <unsigned>(hits != 0) << q
    tile.queries_hit = queries_hit
    return True


cdef inline Py_ssize_t sweep_as(
    lanes* kind, Tile* tile, const Screen* s, Py_ssize_t panel, Py_ssize_t stop, Norm norm,
    Dot form, int n_queries,
) noexcept nogil:
    cdef lanes sums[TILE_QUERIES * TILE_STRIPS]
    cdef vi32[TILE_QUERIES * TILE_STRIPS] halves
    cdef vi32 bias
    cdef vu32 weight
    cdef int q, i, j, pair = LANES // WIDE_LANES
    cdef Py_ssize_t strip_bytes = s.strip_bytes
    while panel < stop:
        accumulate(
            sums, tile, tile.strips + panel * TILE_STRIPS * strip_bytes, strip_bytes, norm, form,
            n_queries, TILE_STRIPS,
        )
        if lanes is vu64:
            for q in range(n_queries):
                for i in range(TILE_STRIPS // pair):
                    j = q * TILE_STRIPS + i * pair
                    halves[q * TILE_STRIPS + i] = narrow_u64(
                        byte_score(norm, sums[j]), byte_score(norm, sums[j + pair - 1])
                    )
            if report(tile, &halves[0], TILE_STRIPS // pair, n_queries):
                break
        else:
            for i in range(TILE_STRIPS):
                if lanes is vi32:
                    bias = splat_i32(0)
                    if tile.biases:
                        bias = (<const vi32*>tile.biases)[panel * TILE_STRIPS + i]
                for q in range(n_queries):
                    j = q * TILE_STRIPS + i
                    if lanes is vi32:
                        weight = <vu32>splat_i32(tile.half_steps[q] if form == NARROW_DOT else 2)
                        sums[j] = <vi32>(<vu32>bias - <vu32>sums[j] * weight)
                    elif norm == PRODUCTS:
                        sums[j] = -(sums[j] + sums[j])
            if report(tile, &sums[0], TILE_STRIPS, n_queries):
                break
        panel += 1
    return panel


cdef Py_ssize_t sweep_with(
    lanes* kind, Tile* tile, const Screen* s, Py_ssize_t panel, Py_ssize_t stop
) noexcept nogil:
    # Each call below compiles to a loop of its own.
    if lanes is vi32:
        if NARROW_DOT_PAYS and s.narrow:
            return sweep_shaped(kind, tile, s, panel, stop, PRODUCTS, NARROW_DOT)
        if s.precision == SHORTS:
            return sweep_shaped(kind, tile, s, panel, stop, PRODUCTS, SHORT_DOT)
        return sweep_shaped(kind, tile, s, panel, stop, PRODUCTS, BYTE_DOT)
    else:
        if s.norm == ABSOLUTES:
            return sweep_shaped(kind, tile, s, panel, stop, ABSOLUTES, NO_DOT)
        if s.norm == LARGEST:
            return sweep_shaped(kind, tile, s, panel, stop, LARGEST, NO_DOT)
        if s.norm == UNEQUAL:
            return sweep_shaped(kind, tile, s, panel, stop, UNEQUAL, NO_DOT)
        if lanes is vu64:
            return sweep_shaped(kind, tile, s, panel, stop, BITS, NO_DOT)
        else:
            if s.norm == SQUARES:
                return sweep_shaped(kind, tile, s, panel, stop, SQUARES, NO_DOT)
            if s.norm == POWERS:
                return sweep_shaped(kind, tile, s, panel, stop, POWERS, NO_DOT)
            return sweep_shaped(kind, tile, s, panel, stop, PRODUCTS, NO_DOT)


cdef inline Py_ssize_t sweep_shaped(
    lanes* kind, Tile* tile, const Screen* s, Py_ssize_t panel, Py_ssize_t stop, Norm norm,
    Dot form,
) noexcept nogil:
    if tile.single:
        return sweep_as(kind, tile, s, panel, stop, norm, form, 1)
    return sweep_as(kind, tile, s, panel, stop, norm, form, TILE_QUERIES)


cdef inline Py_ssize_t sweep(
    Tile* tile, const Screen* s, Py_ssize_t panel, Py_ssize_t stop
) noexcept nogil:
    """Score panels until one has a hit, and return its number, or `stop`.

    A score is the norm's sum over the codes, but bias - 2 * sum for products.
    """
    if s.precision == SINGLES:
        return sweep_with(<vf32*>NULL, tile, s, panel, stop)
    if s.precision == DOUBLES:
        return sweep_with(<vf64*>NULL, tile, s, panel, stop)
    if s.word_bytes == 4:
        return sweep_with(<vi32*>NULL, tile, s, panel, stop)
    return sweep_with(<vu64*>NULL, tile, s, panel, stop)


cdef inline Py_ssize_t query_stride(const Screen* s) noexcept nogil:
    # An odd number of cache lines keeps the tile's queries from evicting each other.
    return round_up(s.code_bytes, VECTOR_SIZE) + CACHE_LINE * (s.code_bytes % 512 == 0)


cdef inline Py_ssize_t panels_per_block(const Screen* s) noexcept nogil:
    return max(1, BLOCK_BYTES // (packed_bytes(s, 1) + s.panel_rows * <int>sizeof(int32_t)))
