# Verifying a batch's candidates together, where each row is wanted by several queries.
#
# Alone, a query waits for its scattered rows to arrive. Here a band of rows is converted once,
# and for cosine normalised once. It then passes through the nearest cache a chunk of columns at a
# time, while each pair's partial sums wait in memory. The terms, their order and the finish are
# those of sums.pxi and exact.pxi, and every special case is left to `measure`.

cdef enum:
    BAND_ROWS = 64  # one bit each in a word
    CHUNK_COLUMNS = 64  # a query's fit the registers, and a band's the nearest cache
    CHUNK_VECTORS = CHUNK_COLUMNS // WIDE_LANES
    PARTY_BYTES = 3 << 20  # for the converted queries that share one pass over the rows
    # A party is repaid where so many queries want each row, and each wants so many rows and
    # cells of a band. Cosine has more to gain, so there each counts COSINE_WEIGHT times.
    MIN_QUERIES_A_ROW = 8
    MIN_ROWS_A_BAND = 3
    MIN_CELLS_A_BAND = 1000
    COSINE_WEIGHT = 3

cdef struct Party:
    Query** queries
    Py_ssize_t size
    vf64* query_chunks  # the first chunk of each query, then the second of each, and so on
    vf64* row_chunks  # likewise
    vf64* sums  # of each pair in the band
    uint64_t[MAX_BATCH] wanted  # each query's rows in the band


cdef inline Py_ssize_t largest_party(Py_ssize_t n_features) noexcept nogil:
    cdef Py_ssize_t size = PARTY_BYTES // (round_up(n_features, CHUNK_COLUMNS) * sizeof(double))
    return size if size >= BAND_ROWS // 2 else 0  # a band of longer rows would take too much room


cdef bint are_shared(
    const Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t n_rows, Py_ssize_t n_each
) noexcept nogil:
    """Whether to verify together the next `n_each` candidates of each query."""
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Metric metric = w.ruler.metric
    cdef bint has_sum = metric <= CHEBYSHEV or metric == INNER_PRODUCT
    cdef Py_ssize_t i, n_wanted = 0, size = min(n_queries, largest_party(rows.n_features))
    if not (w.in_order and size > 1 and (metric == COSINE or (has_sum and rows.dtype != U8))):
        return False
    for i in range(n_queries):
        n_wanted += min(n_each, batch[i].count)
    cdef double share = <double>n_wanted * (COSINE_WEIGHT if metric == COSINE else 1)
    share /= <double>n_rows * n_queries
    return share * size >= MIN_QUERIES_A_ROW and share * BAND_ROWS >= max(
        <double>MIN_ROWS_A_BAND, <double>MIN_CELLS_A_BAND / rows.n_features
    )


cdef inline void write_chunks(
    const operand* x, Py_ssize_t n, const Divisors* divisors, int row, vf64* out, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t j = 0, i
    cdef vf64 cells
    while j < n:
        for i in range(CHUNK_VECTORS):
            if j + CHUNK_COLUMNS <= n:
                cells = load(x + j + i * WIDE_LANES)
            else:
                cells = load_up_to(x + j + i * WIDE_LANES, n - j - i * WIDE_LANES)
            out[i] = quotient(x, cells, divisors, row) if divisors else cells
        j, out = j + CHUNK_COLUMNS, out + n_rows * CHUNK_VECTORS


cdef inline void convert_as(
    const operand* kind, const Ruler* ruler, const Rows* rows, const int32_t* chosen, int n,
    vf64* out, Py_ssize_t n_rows,
) noexcept nogil:
    cdef const operand* xs[WIDE_LANES]
    cdef Divisors divisors
    cdef vf64 squares
    cdef int row
    point_at(ruler, rows, chosen, n, xs)
    if ruler.metric != COSINE:
        for row in range(n):
            write_chunks(xs[row], rows.n_features, NULL, row, out + row * CHUNK_VECTORS, n_rows)
        return
    squares = squared_lengths(xs, WIDE_LANES, rows.n_features)
    divide_by(kind, sqrt_f64(squares), WIDE_LANES, &divisors)
    for row in range(n):
        write_chunks(xs[row], rows.n_features, &divisors, row, out + row * CHUNK_VECTORS, n_rows)
        if lane(squares, row) < TINY_SUM:
            out[row * CHUNK_VECTORS] = splat_f64(NAN)  # its pairs are then measured alone


cdef void convert(
    const Ruler* ruler, const Rows* rows, const int32_t* chosen, Py_ssize_t n, vf64* out
) noexcept nogil:
    """Write the chosen rows in float64, chunk after chunk."""
    cdef Py_ssize_t done = 0
    cdef int size
    while done < n:
        size = <int>min(n - done, <Py_ssize_t>WIDE_LANES)
        if holds(rows, U8):
            convert_as(<uint8_t*>NULL, ruler, rows, chosen + done, size, out, n)
        elif fits_float32(rows):
            convert_as(<float*>NULL, ruler, rows, chosen + done, size, out, n)
        else:
            convert_as(<double*>NULL, ruler, rows, chosen + done, size, out, n)
        done, out = done + size, out + size * CHUNK_VECTORS


cdef inline void add_chunk(
    Norm norm, const Party* party, const vf64* queries, const vf64* rows, int n_vectors
) noexcept nogil:
    cdef vf64[CHUNK_VECTORS] query
    cdef vf64[SUM_VECTORS] totals
    cdef vf64* sums = party.sums
    cdef const vf64* x
    cdef uint64_t wanted
    cdef Py_ssize_t member
    cdef int i
    for member in range(party.size):
        wanted = party.wanted[member]
        for i in range(CHUNK_VECTORS):
            query[i] = queries[i]
        for i in range(CHUNK_COLUMNS * 8 // CACHE_LINE):
            prefetch(<const char*>(queries + 2 * CHUNK_VECTORS) + i * CACHE_LINE)
        while wanted:
            x = rows + lowest_bit(wanted) * CHUNK_VECTORS
            wanted &= wanted - 1
            for i in range(SUM_VECTORS):
                totals[i] = sums[i]
            for i in range(n_vectors):
                totals[i % SUM_VECTORS] = add_term(
                    <double*>NULL, norm, totals[i % SUM_VECTORS], <double*>(query + i), x[i]
                )
            for i in range(SUM_VECTORS):
                sums[i] = totals[i]
            sums += SUM_VECTORS
        queries += CHUNK_VECTORS


cdef inline void add_chunks(
    Norm norm, const Party* party, Py_ssize_t n_rows, Py_ssize_t n_features
) noexcept nogil:
    """The padding of the last chunk adds zeros, which change no sum."""
    cdef Py_ssize_t chunk
    cdef const vf64* queries = party.query_chunks
    cdef const vf64* rows = party.row_chunks
    for chunk in range((n_features + CHUNK_COLUMNS - 1) // CHUNK_COLUMNS):
        if n_features - chunk * CHUNK_COLUMNS <= CHUNK_COLUMNS // 2:
            add_chunk(norm, party, queries, rows, CHUNK_VECTORS // 2)
        else:
            add_chunk(norm, party, queries, rows, CHUNK_VECTORS)
        queries, rows = queries + party.size * CHUNK_VECTORS, rows + n_rows * CHUNK_VECTORS


cdef void sum_pairs(const Ruler* ruler, const Party* party, Py_ssize_t n_rows) noexcept nogil:
    cdef Norm norm = norm_of(ruler.metric)
    if norm == ABSOLUTES:
        add_chunks(ABSOLUTES, party, n_rows, ruler.n_features)
    elif norm == LARGEST:
        add_chunks(LARGEST, party, n_rows, ruler.n_features)
    elif norm == PRODUCTS:
        add_chunks(PRODUCTS, party, n_rows, ruler.n_features)
    else:
        add_chunks(SQUARES, party, n_rows, ruler.n_features)


cdef void fold_all(Metric metric, vf64* sums, Py_ssize_t n_rows) noexcept nogil:
    """Replace the rows' partial sums by their totals, side by side."""
    cdef vf64[N_SUMS] group
    cdef Py_ssize_t i
    for i in range((n_rows + WIDE_LANES - 1) // WIDE_LANES):
        memcpy(group, sums + i * N_SUMS, sizeof(group))
        if metric == CHEBYSHEV:
            sums[i] = fold(LARGEST, group, WIDE_LANES)
        else:
            sums[i] = fold(ABSOLUTES, group, WIDE_LANES)


cdef int offer_band(Worker* w, const Party* party, Py_ssize_t first) except -1 nogil:
    """`party.sums` hold each pair's total."""
    cdef const double* totals = <double*>party.sums
    cdef const Rows* rows = &w.segment.shelf.rows
    cdef Py_ssize_t i, n, member
    cdef unsigned doubtful
    cdef vf64 some
    for member in range(party.size):
        n, doubtful = list_bits(party.wanted[member], first, w.chosen), 0
        for i in range((n + WIDE_LANES - 1) // WIDE_LANES):
            some = load(totals + i * WIDE_LANES)
            (<vf64*>w.distances)[i] = finish_lanes(w.ruler.metric, some, rows.n_features)
            # Underflow, and a cosine with no direction, are left to `measure`.
            doubtful |= ~at_most_f64(-abs_f64(some), -TINY_SUM) & <unsigned>first_lanes(
                min(n - i * WIDE_LANES, <Py_ssize_t>WIDE_LANES)
            )
        if doubtful:
            verify(w, party.queries[member], rows, n)
        offer_chosen(w, party.queries[member], n, 0)
        totals += n
    return 0


cdef int verify_band(Worker* w, Party* party, Py_ssize_t first, Py_ssize_t n_rows) except -1 nogil:
    cdef Py_ssize_t i, n_pairs = 0
    cdef int32_t[BAND_ROWS] in_order
    cdef uint64_t wanted
    cdef Rows band
    cdef Query* q
    for i in range(party.size):
        q, wanted = party.queries[i], 0
        while q.next_aside < q.end_aside and q.rows[q.next_aside] < first + n_rows:
            wanted |= 1ULL << (q.rows[q.next_aside] - first)
            q.next_aside += 1
        party.wanted[i] = wanted
        n_pairs += count_ones(wanted)
    for i in range(BAND_ROWS):
        in_order[i] = <int32_t>i
    view_plainly(&w.segment.shelf.rows, first, first + n_rows, &w.buffers[COPY_BUFFER], &band)
    convert(&w.ruler, &band, in_order, n_rows, party.row_chunks)
    cdef Py_ssize_t size = (n_pairs + WIDE_LANES) * N_SUMS * sizeof(double)
    party.sums = <vf64*>memset(reserve(&w.buffers[REPEAT_BUFFER], size), 0, size)
    sum_pairs(&w.ruler, party, n_rows)
    fold_all(w.ruler.metric, party.sums, n_pairs)
    offer_band(w, party, first)
    return spend(w.seat, measuring_time(&w.ruler, n_pairs + n_rows))


cdef int verify_together(
    Worker* w, Query** batch, Py_ssize_t n_queries, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t n_each,
) except -1 nogil:
    """One round of `drain`, for all the queries. Their candidates are in the rows' order."""
    cdef Py_ssize_t i, row, n, most = largest_party(w.ruler.n_features)
    cdef Py_ssize_t row_bytes = round_up(w.ruler.n_features, CHUNK_COLUMNS) * sizeof(double)
    cdef int32_t[MAX_BATCH] members
    cdef Party party
    cdef Query* q
    party.row_chunks = <vf64*>reserve(&w.buffers[BLOCK_BUFFER], BAND_ROWS * row_bytes)
    while n_queries:
        n = round_up(n_queries, most) // most
        party.queries, party.size = batch, round_up(n_queries, n) // n
        for i in range(party.size):
            q, members[i] = batch[i], <int32_t>batch[i].row
            n = choose_up_to(w, q, choose_pivot(w, q, n_each))
            memcpy(q.rows + q.count, w.chosen, n * sizeof(int32_t))
            q.next_aside, q.end_aside = q.count, q.count + n
        party.query_chunks = <vf64*>reserve(&w.buffers[SUM_BUFFER], party.size * row_bytes)
        convert(&w.ruler, &w.queries, members, party.size, party.query_chunks)
        row = start
        while row < stop:
            verify_band(w, &party, row, min(stop - row, <Py_ssize_t>BAND_ROWS))
            row += BAND_ROWS
        for i in range(party.size):
            take_stock(w, batch[i])
            give_up_unless_done(w, batch[i])
        batch, n_queries = batch + party.size, n_queries - party.size
    return 0
