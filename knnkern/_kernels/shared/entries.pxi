# Turning a tile's scores into a matrix's entries. One that may have under- or overflowed is
# measured again.

cdef double[4] SMALLEST_SAFE_SUM = [0, 0, 1e-25, 1e-280], LARGEST_SAFE_SUM = [0, 0, 1e25, 1e280]
# A sum of powers that is this large for each column has lost too little to underflow to matter.
cdef double[4] SMALLEST_SAFE_TERM = [0, 0, 2.0**-106, 2.0**-940]

cdef enum:
    MAX_SINGLE_WORDS = 4096

cdef struct Doubts:  # about a panel's rows, a bit for each
    uint64_t unsafe  # too long or too short for an angular metric's tile
    uint64_t zero  # those of them that are all zeros

cdef struct Filler:
    Tile tile
    Ruler ruler
    Screen screen
    Rows queries, rows, out
    Py_ssize_t aimed_at  # the query in the ruler, or -1
    Py_ssize_t stretch  # the words that the tile sums at a time
    bint may_write_panels  # as far as the screen and the coded queries go
    Seat* seat
    Buffer* buffers  # the seat's


class BeyondFloat32(ValueError):
    pass


cdef inline bint adds_up_as_is(const Screen* s) noexcept nogil:
    """Whether the stretches' sums are added in the tile's own precision."""
    return s.precision == DOUBLES or (s.precision == SINGLES and s.n_words <= MAX_SINGLE_WORDS)


cdef inline Py_ssize_t stretch_words(const Screen* s) noexcept nogil:
    """Bytes must not overflow. A float32 term must meet at most 128 additions, its stretch's and
    those of the stretches, to lose under 1e-5."""
    if s.precision != SINGLES:
        return 1024 if s.precision == BYTES else 512
    return 128 - (s.n_words // 64 if 128 < s.n_words <= MAX_SINGLE_WORDS else 0)


cdef inline void add_scores_as(
    const number* scores, double* sums, int n, Norm norm, bint first, bint in_singles
) noexcept nogil:
    cdef int i
    for i in range(n):
        if first:
            sums[i] = scores[i]
        elif norm == LARGEST:
            sums[i] = max(sums[i], <double>scores[i])
        elif in_singles:
            sums[i] = <float>(sums[i] + scores[i])
        else:
            sums[i] += scores[i]


cdef inline void add_scores(
    const Screen* s, const Scores* scores, double* sums, bint first
) noexcept nogil:
    if s.precision == SINGLES:
        add_scores_as(<const float*>scores, sums, PANEL_ROWS, s.norm, first, adds_up_as_is(s))
    elif s.precision == DOUBLES:
        add_scores_as(<const double*>scores, sums, TILE_STRIPS * WIDE_LANES, s.norm, first, False)
    else:
        add_scores_as(<const int32_t*>scores, sums, s.panel_rows, s.norm, first, False)


cdef inline char* entry_at(const Filler* f, Py_ssize_t query, Py_ssize_t row) noexcept nogil:
    return <char*>row_at(&f.out, query) + row * f.out.itemsize


cdef int write_line(
    Filler* f, Py_ssize_t query, Py_ssize_t first, const double* distances, Py_ssize_t n
) except -1 nogil:
    cdef char* out = entry_at(f, query, first)
    cdef Py_ssize_t i
    cdef int out_of_range = 0
    # The tolerance of the two angular metrics is absolute.
    cdef double least = 0 if is_angular(f.ruler.metric) else 1e-38
    if f.out.dtype == F64:
        memcpy(out, distances, n * sizeof(double))
        return 0
    for i in range(n):
        (<float*>out)[i] = <float>distances[i]
        out_of_range |= fabs(distances[i]) > 3.4e38
        out_of_range |= (0 < distances[i]) & (distances[i] < least)
    if out_of_range:
        with gil:
            raise BeyondFloat32("a distance is outside the range of float32; pass dtype=np.float64")
    return 0


cdef int measure_again(
    Filler* f, Py_ssize_t query, Py_ssize_t first, uint64_t rows
) except -1 nogil:
    """Write the definition's distances for these rows of the panel at `first`."""
    cdef double[PANEL_ROWS + WIDE_LANES] distances
    cdef int32_t[PANEL_ROWS] chosen
    cdef Py_ssize_t i, n = list_bits(rows, 0, chosen)
    cdef Rows panel = f.rows
    panel.data, panel.is_large = row_at(&f.rows, first), False
    if f.aimed_at != query:
        aim(&f.ruler, &f.queries, query, &f.rows)
        f.aimed_at = query
    measure(&f.ruler, &panel, chosen, n, INFINITY, distances)
    for i in range(n):
        write_line(f, query, first + chosen[i], distances + i, 1)
    return spend(f.seat, measuring_time(&f.ruler, n))


cdef inline void write_zeros(
    Filler* f, Py_ssize_t query, Py_ssize_t first, uint64_t rows
) noexcept nogil:
    """The entries of these rows of the panel, where the row or the query is all zeros."""
    cdef char* out = entry_at(f, query, first)
    cdef float distance = f.ruler.metric == COSINE
    while rows:
        if f.out.dtype == F64:
            (<double*>out)[lowest_bit(rows)] = distance
        else:
            (<float*>out)[lowest_bit(rows)] = distance
        rows &= rows - 1


cdef inline int mend(Filler* f, Py_ssize_t query, Py_ssize_t first, Doubts doubts) except -1 nogil:
    write_zeros(f, query, first, doubts.zero)
    if doubts.unsafe != doubts.zero:
        measure_again(f, query, first, doubts.unsafe ^ doubts.zero)
    return 0


cdef inline int byte_centre(const Rows* rows) noexcept nogil:
    return 128 if rows.dtype == U8 else 0


cdef inline unsigned unsafe_lanes(const Filler* f, vf64 squares) noexcept nogil:
    """The vectors that a float tile cannot be trusted with, by their squared lengths."""
    cdef int precision = f.screen.precision
    if precision == BYTES or not is_angular(f.ruler.metric):
        return 0
    return at_most_f64(squares, SMALLEST_SAFE_SUM[precision]) | at_most_f64(
        -squares, -LARGEST_SAFE_SUM[precision]
    )


cdef inline Doubts doubt_rows(
    const Filler* f, Py_ssize_t first, Py_ssize_t n_left, const double* squares
) noexcept nogil:
    cdef Doubts doubts = Doubts(0, 0)
    cdef int32_t[PANEL_ROWS] rows
    cdef Py_ssize_t i
    for i in range(f.screen.panel_rows // WIDE_LANES):
        doubts.unsafe |= <uint64_t>unsafe_lanes(f, (<vf64*>squares)[i]) << i * WIDE_LANES
    doubts.unsafe &= first_lanes(n_left)
    for i in range(list_bits(doubts.unsafe, 0, rows)):
        doubts.zero |= <uint64_t>is_zero(&f.rows, first + rows[i], f.ruler.row) << rows[i]
    return doubts


cdef inline Doubts doubt_query(const Filler* f, Py_ssize_t query, double squares) noexcept nogil:
    """What it adds to the doubts about every panel."""
    if not unsafe_lanes(f, splat_f64(squares)):
        return Doubts(0, 0)
    cdef uint64_t every = first_lanes(f.screen.panel_rows)
    return Doubts(every, every if is_zero(&f.queries, query, f.ruler.row) else 0)


cdef inline Doubts either(Doubts a, Doubts b) noexcept nogil:
    return Doubts(a.unsafe | b.unsafe, a.zero | b.zero)


cdef inline int finish_bytes(
    Filler* f, const Probe* probe, Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, double* sums,
    const double* lengths,
) except -1 nogil:
    """`lengths` are as `pack` gives them."""
    cdef const Screen* s = &f.screen
    cdef Py_ssize_t i
    cdef double offset = probe.offset, own = byte_centre(&f.queries)
    if s.norm == SQUARES:
        for i in range(n):
            sums[i] += lengths[i] + offset
    elif s.norm == PRODUCTS:
        # From the product of the centred codes to that of the bytes.
        offset = byte_centre(&f.rows) * (probe.stats.total + own * 4 * s.n_words)
        offset += (DOT_ROW_OFFSET - 128) * probe.stats.total
        for i in range(n):
            sums[i] = sums[i] / -2 + own * lengths[i] + offset
    finish_all(f.ruler.metric, sums, n, f.ruler.n_features)
    return write_line(f, query, first, sums, n)


cdef inline int finish_floats(
    Filler* f, floats* scores, Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, Doubts doubts
) except -1 nogil:
    """Turn one query's scores for a panel into distances."""
    cdef Metric metric = f.ruler.metric
    cdef int i, width = LANES if floats is vf32 else WIDE_LANES
    cdef uint64_t good, unsafe = 0
    cdef double smallest = -1
    cdef bint as_is = floats is vf32 or f.out.dtype == F64
    cdef bint direct = as_is and n == TILE_STRIPS * width
    cdef floats* out = <floats*>entry_at(f, query, first) if direct else scores
    cdef floats score
    if metric == EUCLIDEAN or metric == SQEUCLIDEAN or metric == MINKOWSKI:
        smallest = SMALLEST_SAFE_TERM[<int>f.screen.precision] * f.ruler.n_features
    for i in range(TILE_STRIPS):
        score = scores[i]
        if metric == INNER_PRODUCT:
            score *= splat(scores, -0.5)
        good = at_most_float(magnitude(score), FLT_MAX if floats is vf32 else DBL_MAX)
        good &= ~at_most_float(magnitude(score), smallest)
        if floats is vf32:
            if metric == MANHATTAN or metric == CHEBYSHEV:
                good &= ~at_most_f32(score, 1e-38) | at_most_f32(score, 0)
        unsafe |= (good ^ ((1 << width) - 1)) << (i * width)
        out[i] = finish_lanes(metric, score, f.ruler.n_features)
    for i in range(n if metric == MINKOWSKI else 0):
        if floats is vf32:
            (<float*>out)[i] = powf((<float*>out)[i], <float>(1 / f.ruler.p))
        else:
            (<double*>out)[i] = pow((<double*>out)[i], 1 / f.ruler.p)
    cdef uint64_t doubtful = (doubts.unsafe | unsafe) & first_lanes(n)
    if not direct and as_is:
        memcpy(entry_at(f, query, first), scores, n * f.out.itemsize)
    elif not direct:
        for i in range(n):
            (<double*>scores)[i] = 0 if doubtful >> i & 1 else (<double*>scores)[i]
        write_line(f, query, first, <double*>scores, n)
    return mend(f, query, first, Doubts(doubtful, doubtful & doubts.zero))


cdef inline int finish_panel(
    Filler* f, const Probe* probe, Scores* scores, double* sums, bint only_stretch,
    Py_ssize_t query, Py_ssize_t first, Py_ssize_t n, const double* lengths, Doubts doubts,
) except -1 nogil:
    cdef const Screen* s = &f.screen
    cdef int i
    if s.precision == BYTES or not only_stretch:
        add_scores(s, scores, sums, only_stretch)
    if s.precision == BYTES:
        return finish_bytes(f, probe, query, first, n, sums, lengths)
    if s.precision == DOUBLES:
        sums = <double*>scores if only_stretch else sums
        return finish_floats(f, <vf64*>sums, query, first, n, doubts)
    for i in range(0 if only_stretch else PANEL_ROWS):
        scores.single[i] = <float>sums[i]
    return finish_floats(f, <vf32*>scores, query, first, n, doubts)


cdef inline int finish_sums(
    Filler* f, Py_ssize_t query, Py_ssize_t first, Doubts doubts
) except -1 nogil:
    """Turn a whole panel's sums, which lie in the matrix, into distances."""
    cdef char* sums = entry_at(f, query, first)
    if f.screen.precision == SINGLES:
        return finish_floats(f, <vf32*>sums, query, first, f.screen.panel_rows, doubts)
    return finish_floats(f, <vf64*>sums, query, first, f.screen.panel_rows, doubts)


cdef inline bint is_tame(const floats* cells, Py_ssize_t n_vectors) noexcept nogil:
    """Whether each cell is 0, or so ordinary that `finish_floats` would doubt no score of one
    stretch but a true 0. Both then give the same entries, which keeps a matrix symmetric."""
    cdef double largest = 2.0**26 if floats is vf32 else 2.0**400
    cdef unsigned every = EVERY_LANE if floats is vf32 else EVERY_WIDE_LANE
    cdef floats size, most = splat(<floats*>cells, 0), flaws = most
    cdef floats least = splat(&most, 1 / largest)
    cdef Py_ssize_t i
    for i in range(n_vectors):
        size = magnitude(cells[i])
        most, flaws = maximum(most, size), maximum(flaws, minimum(size, least - size))
    return at_most_float(most, largest) & at_most_float(flaws, 0) == every


cdef bint suits_panels(const Filler* f, const char* codes, Py_ssize_t size) noexcept nogil:
    """Whether `write_panels` can take these codes, which fill whole vectors."""
    if f.screen.n_words > f.stretch:
        return True  # it finishes no entry
    if is_angular(f.ruler.metric) or f.ruler.metric == HAMMING:
        return True  # the vectors' lengths raise every doubt
    if f.screen.precision == SINGLES:
        return is_tame(<const vf32*>codes, size // sizeof(vf32))
    return is_tame(<const vf64*>codes, size // sizeof(vf64))


cdef inline floats* entries_at(floats* kind, char** lines, Py_ssize_t panel, int i) noexcept nogil:
    return <floats*>lines[i // TILE_STRIPS] + panel * TILE_STRIPS + i % TILE_STRIPS


cdef inline void write_panels_as(
    floats* kind, const Filler* f, Metric metric, char** lines, Py_ssize_t n_panels,
    Py_ssize_t word,
) noexcept nogil:
    cdef floats sums[TILE_QUERIES * TILE_STRIPS]
    cdef Py_ssize_t panel, strip_bytes = f.screen.strip_bytes, width = f.ruler.n_features
    cdef bint only_stretch = f.screen.n_words <= f.stretch
    cdef int i
    for panel in range(n_panels):
        accumulate(
            sums, &f.tile, f.tile.strips + panel * TILE_STRIPS * strip_bytes, strip_bytes,
            norm_of(metric), NO_DOT, TILE_QUERIES, TILE_STRIPS,
        )
        if metric == INNER_PRODUCT and not only_stretch:
            for i in range(TILE_QUERIES * TILE_STRIPS):
                sums[i] = -(sums[i] + sums[i])  # as `sweep` gives them
        if word:
            for i in range(TILE_QUERIES * TILE_STRIPS):
                sums[i] = join(metric == CHEBYSHEV, entries_at(kind, lines, panel, i)[0], sums[i])
        if only_stretch:
            for i in range(TILE_QUERIES * TILE_STRIPS):
                sums[i] = finish_lanes(metric, sums[i], width)
        for i in range(TILE_QUERIES * TILE_STRIPS):
            entries_at(kind, lines, panel, i)[0] = sums[i]


cdef void write_panels(
    floats* kind, const Filler* f, Py_ssize_t query, int n, Py_ssize_t first, Py_ssize_t n_panels,
    Py_ssize_t word,
) noexcept nogil:
    """Write whole panels for the tile's n queries straight from its registers. The sums of
    several stretches gather in the matrix, for `finish_sums`."""
    cdef char* lines[TILE_QUERIES]
    cdef Metric metric = f.ruler.metric
    cdef int slot
    for slot in range(TILE_QUERIES):
        lines[slot] = entry_at(f, query + min(slot, n - 1), first)
    if metric == EUCLIDEAN:
        write_panels_as(kind, f, EUCLIDEAN, lines, n_panels, word)
    elif metric == SQEUCLIDEAN:
        write_panels_as(kind, f, SQEUCLIDEAN, lines, n_panels, word)
    elif metric == MANHATTAN:
        write_panels_as(kind, f, MANHATTAN, lines, n_panels, word)
    elif metric == CHEBYSHEV:
        write_panels_as(kind, f, CHEBYSHEV, lines, n_panels, word)
    elif metric == COSINE:
        write_panels_as(kind, f, COSINE, lines, n_panels, word)
    elif metric == INNER_PRODUCT:
        write_panels_as(kind, f, INNER_PRODUCT, lines, n_panels, word)
    else:
        write_panels_as(kind, f, HAMMING, lines, n_panels, word)
