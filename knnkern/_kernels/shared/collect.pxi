# The collector, which every screen feeds. A hit is only noted, with its score as a 32-bit key
# that keeps the scores' order.

cdef enum:
    BOX_ROWS = 64  # a whole number of panels on every level
    BOX_AXES = 8
    MAX_BATCH = 512  # queries that share one pass over the rows
    MAX_SPARSE_HITS = 2  # of a panel; more are noted a vector at a time
    MIN_CANDIDATES = 1024  # in a query's buffer
    # A full buffer is noticed only after a panel or a leaf, and is then padded by a vector.
    OVERSHOOT = PANEL_ROWS + LEAF_ROWS + LANES

cdef struct Segment:
    const Shelf* shelf
    int64_t first_index
    const int64_t* indices  # ascending, or NULL if they count up from first_index
    const uint8_t* alive  # or NULL

cdef struct Codes:  # packed for a whole segment
    const char* strips
    const int32_t* biases
    const int32_t* order  # the row at each position, or NULL if they are the same
    Py_ssize_t home  # the position to start at

cdef struct Components:
    Screen screen
    Codes codes
    Rows queries  # projected
    Screen axes  # the first BOX_AXES, uncoded
    const float* boxes  # the least, then the greatest values of each BOX_ROWS positions
    const float* points  # the queries
    const int64_t* homes  # their leaves

cdef struct Query:
    Py_ssize_t number, row  # among all the queries, and among the worker's
    Best best
    Probe probe
    double slack
    double limit  # on scores, for the tile
    Limit tile_limit  # the same, in the tile's precision
    double guess
    bint guessing
    int32_t key_limit
    int32_t* keys
    int32_t* rows  # or their positions, where the worker has an order
    Py_ssize_t count, tighten_at
    Py_ssize_t next_aside, end_aside  # after the candidates: rows for `verify_together`
    Py_ssize_t wasted  # rows verified in vain
    bint has_ties, gave_up

cdef struct Worker:
    Tile tile
    Ruler ruler
    Rows queries
    Py_ssize_t aimed_at  # the query in the ruler, or -1
    const uint8_t* mask  # by index, or NULL
    double allowed_share  # of the rows, by the mask
    const Segment* segment
    Screen screen
    Limit lowest_limit  # for the tile's unused places
    const Segment* first_segment
    const Components* components  # that segment's, or NULL
    # Its view of the batch, by the queries' rows: the values on each axis, then the box limits.
    Query* by_row
    float* box_points
    float* box_limits
    bint is_sharp  # scores estimate distances, rather than merely bound them
    const int32_t* order  # the row at each position of the codes, or NULL
    bint in_order  # rows still to come have higher indices, so they lose ties
    double patience  # wasted verifications allowed for each row seen
    Py_ssize_t k, capacity, interval, rows_seen
    int32_t* chosen
    int32_t* chosen_keys
    double* distances
    double rows_visited  # for planning: in trees, or in vain in a trial
    Seat* seat
    Buffer* buffers  # the seat's


cdef inline int64_t index_of(const Segment* segment, Py_ssize_t row) noexcept nogil:
    return segment.indices[row] if segment.indices else segment.first_index + row


cdef inline bint is_allowed(const Worker* w, Py_ssize_t row) noexcept nogil:
    return (not w.segment.alive or w.segment.alive[row]) and (
        not w.mask or w.mask[index_of(w.segment, row)]
    )


cdef inline int32_t ordered(int32_t bits) noexcept nogil:
    return bits ^ ((bits >> 31) & INT32_MAX)


cdef inline vi32 ordered_lanes(vi32 bits) noexcept nogil:
    return bits ^ (bits >> 31 & splat_i32(INT32_MAX))


cdef inline int32_t key_of(Precision precision, double score) noexcept nogil:
    cdef Bits32 single
    cdef Bits64 real
    if is_whole(precision):
        return whole_limit(score)
    if precision == SINGLES:
        single.real = <float>(score + 0.0)  # -0 would sort below +0
        return ordered(single.whole)
    real.real = score + 0.0
    return ordered(<int32_t>(real.whole >> 32))


cdef inline vi32 keys_of(Precision precision, const Scores* scores, Py_ssize_t i) noexcept nogil:
    """Those of one vector of 32-bit scores."""
    cdef vi32 found = (<const vi32*>scores)[i]
    return ordered_lanes(found) if precision == SINGLES else found


cdef inline double highest_score(Precision precision, int32_t key) noexcept nogil:
    cdef Bits32 single
    cdef Bits64 real
    if is_whole(precision):
        return key
    single.whole = ordered(key)
    real.whole = <int64_t>single.whole * 0x100000000LL + (0xFFFFFFFFLL if key >= 0 else 0)
    return single.real if precision == SINGLES else real.real


cdef inline double limit_at(const Worker* w, const Query* q, double distance) noexcept nogil:
    return score_limit(&w.screen, &w.ruler, &q.probe, q.slack, distance)


cdef inline bint has_only_copies(const Worker* w, const Query* q) noexcept nogil:
    """Whether it has k rows that are as near as any can be, and that later ones would lose to."""
    return w.in_order and q.best.n_sorted == w.k and q.best.limit == q.probe.nearest


cdef void refresh(const Worker* w, Query* q) noexcept nogil:
    """Bring the query's limits up to date with its verified neighbours."""
    cdef double distance = q.best.limit
    q.limit = INFINITY if distance == INFINITY else limit_at(w, q, distance)
    q.key_limit = key_of(w.screen.precision, q.limit)
    if w.screen.error:
        w.box_limits[q.row] = box_limit(&w.components.axes, &w.ruler, q.probe.length, distance)
    if has_only_copies(w, q) or (w.in_order and q.best.n_sorted == w.k and q.slack == 0):
        q.limit = limit_at(w, q, nextafter(distance, -INFINITY))
    apply_guess(w, q)


cdef inline void apply_guess(const Worker* w, Query* q) noexcept nogil:
    q.limit = min(q.limit, q.guess)
    q.tile_limit = tile_limit(&w.screen, q.limit)
    q.key_limit = min(q.key_limit, key_of(w.screen.precision, q.guess))


cdef double expected_limit(const Worker* w, const Query* q, int32_t key) noexcept nogil:
    """The limit that the k-th neighbour is likely to set, if its key is this one."""
    cdef const Screen* s = &w.screen
    cdef double total = highest_score(s.precision, key) + q.probe.offset, excess = 2 * q.slack
    if q.slack == 0:
        return total - q.probe.offset
    if is_whole(s.precision) and s.norm != LARGEST and s.norm != PRODUCTS:
        # Over many columns, rounding errors mostly cancel, so codes beat their worst case.
        excess = q.slack * (1 + min(1, 4 / sqrt(w.ruler.n_features)))
    if s.norm == SQUARES:
        total += excess * (2 * sqrt(total) + excess)
    else:
        total += excess * (1.5 if s.norm == PRODUCTS else 1)
    total += fabs(total) * 4 * tile_margin(s, &w.ruler)
    return total - q.probe.offset if total < INFINITY else INFINITY


cdef inline Py_ssize_t capacity_for(Py_ssize_t k, Py_ssize_t n_features) noexcept nogil:
    """A full buffer has to be verified early, and so partly in vain. Wide rows make that dear."""
    return max(<Py_ssize_t>MIN_CANDIDATES, k * min(16, 4 + n_features // 64))


cdef int begin_screen(
    Worker* w, const Screen* screen, Query** batch, Py_ssize_t n_queries, Py_ssize_t n_buffers
) except -1 nogil:
    """Set the worker up for a screen, with a candidate buffer for each query, or one for all."""
    cdef const Shelf* shelf = w.segment.shelf
    cdef Py_ssize_t i, place, k = min(w.k, shelf.rows.n) if w.k < UNLIMITED else MIN_CANDIDATES // 4
    w.screen, w.lowest_limit = screen[0], tile_limit(screen, -INFINITY)
    w.capacity = capacity_for(k, shelf.rows.n_features) * (2 if screen.error else 1)
    # The dearer a verification, the longer it pays to wait for better candidates.
    w.interval = 16 + k * (2 + (screen.code_bytes // 32 if screen.precision == BYTES else 0))
    w.is_sharp = w.ruler.metric != MINKOWSKI and not screen.error
    w.tile.n_words, w.tile.keep_all = w.screen.n_words, False
    cdef Py_ssize_t room = round_up(min(w.capacity, shelf.rows.n) + OVERSHOOT, 16)
    cdef Py_ssize_t code_bytes = query_stride(screen)
    cdef char* codes = <char*>reserve(&w.buffers[CODE_BUFFER], n_buffers * code_bytes)
    cdef int32_t* rows = <int32_t*>reserve(
        &w.buffers[CANDIDATE_BUFFER], 2 * n_buffers * room * sizeof(int32_t)
    )
    reserve_chosen(w, room)
    for i in range(n_queries):
        place = i if n_buffers > 1 else 0
        batch[i].probe.code = codes + place * code_bytes
        batch[i].rows = rows + 2 * place * room
        batch[i].keys = batch[i].rows + room
    return 0


cdef int reserve_chosen(Worker* w, Py_ssize_t n) except -1 nogil:
    n = round_up(n + LANES, 16)
    w.distances = <double*>reserve(
        &w.buffers[CHOSEN_BUFFER], n * (sizeof(double) + 2 * sizeof(int32_t))
    )
    w.chosen = <int32_t*>(w.distances + n)
    w.chosen_keys = w.chosen + n
    return 0


cdef int begin_query(Worker* w, Query* q) except -1 nogil:
    if w.screen.error:
        encode_projected(
            &w.screen, &w.ruler, &w.queries, q.row, &w.components.queries, q.number, &q.probe
        )
    else:
        encode_query(&w.screen, &w.ruler, &w.queries, q.row, &q.probe, w.segment.shelf.origin)
    w.aimed_at = -1
    settle(&q.best, &w.buffers[SORT_BUFFER])
    q.slack = slack_of(&w.screen, &w.ruler, &q.probe)
    q.guess, q.count, q.wasted, q.gave_up = INFINITY, 0, 0, False
    q.tighten_at, q.has_ties = min(w.capacity, w.interval), False
    # Rows outside the box are farther than their bytes say, so those guesses fail too often.
    q.guessing = w.is_sharp and (w.screen.precision != BYTES or q.probe.exact)
    refresh(w, q)
    return 0


cdef inline void collect(
    const Worker* w, Query* q, int slot, uint64_t hits, Py_ssize_t first, const int32_t* packed
) noexcept nogil:
    """Note the hits of a panel that starts at position `first`. `packed` gives the rows of a
    panel that was packed for the moment, and may be read a panel on."""
    cdef const Scores* scores = &w.tile.scores[slot]
    cdef Precision precision = w.screen.precision
    cdef bint all_allowed = not w.mask and not w.segment.alive
    cdef Py_ssize_t row, count = q.count
    cdef int32_t* rows = q.rows
    cdef int32_t* keys = q.keys
    cdef int strip, lane
    if LANES > 1 and count_ones(hits) > MAX_SPARSE_HITS and all_allowed and precision != DOUBLES:
        for strip in range(TILE_STRIPS):
            lane = strip * LANES
            (<vi32*>(keys + count))[0] = compress(
                keys_of(precision, scores, strip), hits & EVERY_LANE
            )
            (<vi32*>(rows + count))[0] = compress(
                (<const vi32*>(packed + first + lane))[0] if packed
                else lane_numbers() + splat_i32(<int32_t>(first + lane)), hits & EVERY_LANE
            )
            count += count_ones(hits & EVERY_LANE)
            hits >>= LANES
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        row = rows[count] = packed[first + lane] if packed else <int32_t>(first + lane)
        keys[count] = (
            scores.whole[lane] if is_whole(precision)
            else ordered(scores.whole[lane]) if precision == SINGLES
            else key_of(DOUBLES, scores.real[lane])
        )
        count += all_allowed or is_allowed(w, w.order[row] if w.order else row)
    q.count = count
