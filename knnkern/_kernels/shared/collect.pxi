# The collector and the verifier, which every screen feeds.
#
# A hit is only noted, with its score as a 32-bit key that keeps the scores' order. Now and then
# the most promising are verified, which tightens the limit and so drops most of the others
# unverified. Codes give only lower bounds, so a certain limit comes from verified rows alone.
# A sharp screen saves that work by guessing the limit from the keys. The guess is checked against
# the verified neighbours at the end, and a query whose guess was too low is searched again.

cdef enum:
    BOX_ROWS = 64  # a whole number of panels on every level
    MAX_SPARSE_HITS = 2  # of a panel; more are noted a vector at a time
    MIN_CANDIDATES = 1024  # a query's buffer; it also holds four times k
    # A full buffer is noticed only after a panel or a leaf, and is then padded by a vector.
    OVERSHOOT = PANEL_ROWS + LEAF_ROWS + LANES
    # Verifying a row costs about as much as this many rows of the next, finer screen.
    VERIFY_COST_IN_ROWS = 24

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
    # On the first N_SUMS axes: the least, then the greatest values of each BOX_ROWS positions.
    Screen axes
    const double* boxes
    const double* points  # the queries
    const int64_t* homes  # their leaves

cdef struct Query:
    Py_ssize_t number, row  # among all the queries, and among the worker's
    Best best
    Probe probe
    double slack
    double limit  # on scores, for the tile
    double box_limit
    double guess
    bint guessing
    int32_t key_limit
    int32_t* keys
    int32_t* rows
    Py_ssize_t count, tighten_at
    Py_ssize_t wasted  # rows verified in vain
    bint gave_up

cdef struct Worker:
    Tile tile
    Ruler ruler
    Rows queries
    Py_ssize_t aimed_at  # the query in the ruler, or -1
    const uint8_t* mask  # by index, or NULL
    const Segment* segment
    Screen screen
    const Segment* first_segment
    const Components* components  # that segment's, or NULL
    bint is_sharp  # scores estimate distances, rather than merely bound them
    bint in_order  # rows still to come have higher indices, so they lose ties
    double patience  # wasted verifications allowed for each row seen
    Py_ssize_t k, capacity, interval, rows_seen
    int32_t* chosen
    int32_t* chosen_keys
    double* distances
    double rows_visited  # in trees, for planning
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


cdef inline int32_t key_of(Precision precision, double score) noexcept nogil:
    cdef Bits32 single
    cdef Bits64 real
    if precision == BYTES:
        return whole_limit(score)
    if precision == SINGLES:
        single.real = <float>(score + 0.0)  # -0 would sort below +0
        return ordered(single.whole)
    real.real = score + 0.0
    return ordered(<int32_t>(real.whole >> 32))


cdef inline double highest_score(Precision precision, int32_t key) noexcept nogil:
    cdef Bits32 single
    cdef Bits64 real
    if precision == BYTES:
        return key
    single.whole = ordered(key)
    real.whole = <int64_t>single.whole * 0x100000000LL + (0xFFFFFFFFLL if key >= 0 else 0)
    return single.real if precision == SINGLES else real.real


cdef inline double limit_at(const Worker* w, const Query* q, double distance) noexcept nogil:
    return score_limit(&w.screen, &w.ruler, &q.probe, q.slack, distance)


cdef void refresh(const Worker* w, Query* q) noexcept nogil:
    """Bring the query's limits up to date with its verified neighbours."""
    cdef double distance = q.best.limit
    q.limit = INFINITY if distance == INFINITY else limit_at(w, q, distance)
    q.key_limit = key_of(w.screen.precision, q.limit)
    if w.screen.error:
        q.box_limit = box_limit(&w.components.axes, &w.ruler, q.probe.length, distance)
    if w.in_order and q.best.n_sorted == w.k and (q.slack == 0 or distance == q.probe.nearest):
        q.limit = limit_at(w, q, nextafter(distance, -INFINITY))
    apply_guess(w, q)


cdef inline void apply_guess(const Worker* w, Query* q) noexcept nogil:
    q.limit = min(q.limit, q.guess)
    q.key_limit = min(q.key_limit, key_of(w.screen.precision, q.guess))


cdef double expected_limit(const Worker* w, const Query* q, int32_t key) noexcept nogil:
    """The limit that the k-th neighbour is likely to set, if its key is this one."""
    cdef const Screen* s = &w.screen
    cdef double total = highest_score(s.precision, key) + q.probe.offset, excess = 2 * q.slack
    if q.slack == 0:
        return total - q.probe.offset
    if s.precision == BYTES and s.norm != LARGEST and s.norm != PRODUCTS:
        # Over many columns, rounding errors mostly cancel, so codes beat their worst case.
        excess = q.slack * (1 + min(1, 4 / sqrt(w.ruler.n_features)))
    if s.norm == SQUARES:
        total += excess * (2 * sqrt(total) + excess)
    else:
        total += excess * (1.5 if s.norm == PRODUCTS else 1)
    total += fabs(total) * 4 * tile_margin(s, &w.ruler)
    return total - q.probe.offset if total < INFINITY else INFINITY


cdef int begin_screen(
    Worker* w, const Screen* screen, Query** batch, Py_ssize_t n_queries, Py_ssize_t n_buffers
) except -1 nogil:
    """Set the worker up for a screen, with a candidate buffer for each query, or one for all."""
    cdef const Shelf* shelf = w.segment.shelf
    cdef Py_ssize_t i, place, k = min(w.k, shelf.rows.n) if w.k < UNLIMITED else MIN_CANDIDATES // 4
    w.screen = screen[0]
    w.capacity = max(<Py_ssize_t>MIN_CANDIDATES, 4 * k) * (2 if screen.error else 1)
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
    q.tighten_at = min(w.capacity, w.interval)
    # Rows outside the box are farther than their bytes say, so those guesses fail too often.
    q.guessing = w.is_sharp and (w.screen.precision != BYTES or q.probe.exact)
    refresh(w, q)
    return 0


cdef inline void collect(
    const Worker* w, Query* q, int slot, uint64_t hits, Py_ssize_t first, const int32_t* order
) noexcept nogil:
    """Note the hits of a panel that starts at position `first`. `order` gives the row at each
    position, and may be read a panel on."""
    cdef const Scores* scores = &w.tile.scores[slot]
    cdef Precision precision = w.screen.precision
    cdef bint all_allowed = not w.mask and not w.segment.alive
    cdef Py_ssize_t row, count = q.count
    cdef int32_t* rows = q.rows
    cdef int32_t* keys = q.keys
    cdef vi32 found
    cdef int strip, lane
    if LANES > 1 and count_ones(hits) > MAX_SPARSE_HITS and all_allowed and precision != DOUBLES:
        for strip in range(TILE_STRIPS):
            lane = strip * LANES
            found = (<const vi32*>(scores.whole + lane))[0]
            if precision == SINGLES:
                found ^= found >> 31 & splat_i32(INT32_MAX)
            (<vi32*>(keys + count))[0] = compress(found, hits & EVERY_LANE)
            (<vi32*>(rows + count))[0] = compress(
                (<const vi32*>(order + first + lane))[0] if order
                else lane_numbers() + splat_i32(<int32_t>(first + lane)), hits & EVERY_LANE
            )
            count += count_ones(hits & EVERY_LANE)
            hits >>= LANES
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        row = rows[count] = order[first + lane] if order else <int32_t>(first + lane)
        keys[count] = (
            scores.whole[lane] if precision == BYTES
            else ordered(scores.whole[lane]) if precision == SINGLES
            else key_of(DOUBLES, scores.real[lane])
        )
        count += all_allowed or is_allowed(w, row)
    q.count = count


cdef inline int32_t count_up_to(const int32_t* keys, Py_ssize_t n, int32_t pivot) noexcept nogil:
    """Counts in whole vectors, which `key_at_rank` has padded."""
    cdef Py_ssize_t i
    cdef int32_t count = 0
    for i in range((n + LANES - 1) // LANES):
        count += count_ones(at_most_i32((<const vi32*>keys)[i], pivot))
    return count


cdef int32_t key_at_rank(int32_t* keys, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """A key that `rank` of the keys, or a few more, do not exceed. Bisection vectorises."""
    cdef Py_ssize_t i, last = (n - 1) // LANES
    cdef int32_t middle, below, low = INT32_MAX, high = INT32_MIN
    cdef vi32 least, most  # the bits of `most` are flipped, which reverses their order
    (<vi32*>(keys + n))[0] = splat_i32(keys[0])
    least, most = (<vi32*>keys)[last], ~(<vi32*>keys)[last]
    for i in range(last):
        least, most = min_i32(least, (<vi32*>keys)[i]), min_i32(most, ~(<vi32*>keys)[i])
    (<vi32*>(keys + n))[0] = splat_i32(INT32_MAX)
    for i in range(LANES):
        low = min(low, (<int32_t*>&least)[i])
    if rank == 1:
        return low
    for i in range(LANES):
        high = max(high, ~(<int32_t*>&most)[i])
    while low < high:
        middle = <int32_t>((<int64_t>low + high) >> 1)
        below = count_up_to(keys, n, middle)
        if <size_t>(below - rank) <= <size_t>((rank + 4) >> 3):
            return middle
        low, high = (middle + 1 if below < rank else low), (high if below < rank else middle)
    return high


cdef int verify(Worker* w, Query* q, const Rows* rows, Py_ssize_t n) except -1 nogil:
    """Measure the first n of w.chosen, into w.distances."""
    if w.aimed_at != q.number:
        aim(&w.ruler, &w.queries, q.row, rows)
        w.aimed_at = q.number
    measure(&w.ruler, rows, w.chosen, n, q.best.limit, w.distances)
    return spend(w.seat, measuring_time(&w.ruler, n))


cdef int offer_chosen(Worker* w, Query* q, Py_ssize_t n, Py_ssize_t first_row) except -1 nogil:
    cdef Py_ssize_t i = 0, taken = 0
    cdef const double* distances = w.distances
    cdef const int32_t* chosen = w.chosen
    cdef Best* best = &q.best
    cdef int64_t first_index = w.segment.first_index + first_row
    cdef int64_t* indices
    cdef unsigned near
    cdef int row
    if best.limit == INFINITY and not w.segment.indices:
        taken = min(n, best.capacity - best.size)
        indices = best.items.indices + best.size
        memcpy(best.items.distances + best.size, distances, taken * sizeof(double))
        for i in range(taken):
            indices[i] = first_index + chosen[i]
        i, best.size = taken, best.size + taken
    while i < n:
        near = at_most_f64(load(distances + i), best.limit) & <unsigned>first_lanes(n - i)
        while near:
            row = lowest_bit(near)
            near &= near - 1
            taken += offer(
                best, distances[i + row], index_of(w.segment, first_row + chosen[i + row]),
                &w.buffers[SORT_BUFFER],
            )
        i += WIDE_LANES
    q.wasted += n - min(taken, w.k)
    return 0


cdef inline Py_ssize_t move_lanes(
    vi32 keys, vi32 rows, unsigned moved, int32_t* to_keys, int32_t* to_rows, Py_ssize_t count
) noexcept nogil:
    (<vi32*>(to_keys + count))[0] = compress(keys, moved)
    (<vi32*>(to_rows + count))[0] = compress(rows, moved)
    return count + count_ones(moved)


cdef inline Py_ssize_t sift(Query* q, int32_t pivot, Worker* chooser) noexcept nogil:
    """Keep the candidates up to this key or, given a worker, move them to its chosen rows and
    return their number."""
    cdef Py_ssize_t i, n_chosen = 0, kept = 0, count = q.count
    cdef int32_t* all_keys = q.keys
    cdef int32_t* all_rows = q.rows
    cdef unsigned real, near
    cdef vi32 keys, rows
    for i in range((count + LANES - 1) // LANES):
        keys, rows = (<vi32*>all_keys)[i], (<vi32*>all_rows)[i]
        real = <unsigned>first_lanes(count - i * LANES) & EVERY_LANE
        near = at_most_i32(keys, pivot) & real
        if chooser:
            n_chosen = move_lanes(keys, rows, near, chooser.chosen_keys, chooser.chosen, n_chosen)
        kept = move_lanes(keys, rows, real ^ near if chooser else near, all_keys, all_rows, kept)
    q.count = kept
    return n_chosen


cdef inline void drop_ruled_out(Query* q) noexcept nogil:
    sift(q, q.key_limit, NULL)


cdef int verify_up_to(Worker* w, Query* q, int32_t pivot) except -1 nogil:
    """Verify the candidates up to this key, then drop those that the result rules out."""
    cdef Py_ssize_t i, n_chosen = sift(q, pivot, w)
    cdef double* distances = w.distances
    cdef const int32_t* keys = w.chosen_keys
    cdef double offset = q.probe.offset
    if n_chosen == 0:
        return 0
    if q.probe.exact:
        for i in range(n_chosen):
            distances[i] = keys[i] + offset
        finish_all(w.ruler.metric, distances, n_chosen, w.ruler.n_features)
    else:
        verify(w, q, &w.segment.shelf.rows, n_chosen)
    offer_chosen(w, q, n_chosen, 0)
    if q.best.size >= w.k:
        settle(&q.best, &w.buffers[SORT_BUFFER])
    refresh(w, q)
    drop_ruled_out(q)
    return 0


cdef inline bint should_give_up(const Worker* w, Query* q, Py_ssize_t n_doubtful) noexcept nogil:
    """Stop if this screen filters so badly that a finer one would be cheaper."""
    q.gave_up = not q.probe.exact and q.wasted + n_doubtful > (
        w.patience * w.rows_seen + 2 * min(w.k, <Py_ssize_t>MIN_CANDIDATES) + 64
    )
    if q.gave_up:
        q.count, q.limit = 0, -INFINITY
    return q.gave_up


cdef int drain(Worker* w, Query* q) except -1 nogil:
    """Verify every candidate that is not ruled out on the way, the most promising first."""
    cdef Py_ssize_t n_wanted = w.k, n_free
    cdef int32_t pivot, wider
    # This many verifications cost no more than another round of choosing and sorting.
    n_free = <Py_ssize_t>((120 + 8 * min(w.k, q.count)) / measuring_time(&w.ruler, 1))
    while q.count:
        pivot = INT32_MAX
        if q.count > n_wanted + n_free:
            pivot = key_at_rank(q.keys, q.count, n_wanted)
            if w.is_sharp and not q.probe.exact:
                wider = key_of(w.screen.precision, expected_limit(w, q, pivot))
                if count_up_to(q.keys, q.count, wider) <= n_wanted + n_free:
                    pivot = wider
        verify_up_to(w, q, pivot)
        if should_give_up(w, q, q.count):
            break
        n_wanted = max(6 * n_wanted, 32)
    return 0


cdef int tighten(Worker* w, Query* q) except -1 nogil:
    """Lower the limit part way through the rows, by the k most promising candidates."""
    cdef int32_t pivot
    if q.count >= w.k:
        pivot = key_at_rank(q.keys, q.count, w.k)
        if q.guessing:
            q.guess = min(q.guess, expected_limit(w, q, pivot))
            apply_guess(w, q)
            drop_ruled_out(q)
        else:
            # Those that only the slack keeps in can wait: most will be ruled out unverified.
            verify_up_to(w, q, min(pivot, key_of(
                w.screen.precision, score_limit(&w.screen, &w.ruler, &q.probe, 0, q.best.limit)
            )))
    if not should_give_up(w, q, 0) and q.count > w.capacity // 2:
        drain(w, q)
    q.tighten_at = min(w.capacity, q.count + max(w.interval, q.count >> w.is_sharp))
    return 0


cdef int guessed_wrong(Worker* w, Query* q) except -1 nogil:
    """After `drain`: if the guess hid rows that could count, start the query again without it."""
    if q.gave_up or q.guess == INFINITY or limit_at(w, q, q.best.limit) <= q.guess:
        return False
    forget_from(&q.best, w.segment.first_index)
    begin_query(w, q)
    q.guessing = False
    return True
