# The verifier, which measures the most promising candidates first.
#
# That tightens the limit, and so drops most of the others unverified. Codes give only lower
# bounds, so a certain limit comes from verified rows alone. A sharp screen saves that work by
# guessing the limit from the keys. The guess is checked against the verified neighbours at the
# end, and a query whose guess was too low is searched again.

# No finer screen parts rows that tie, so more of those are verified before a query gives up.
cdef double TIE_PATIENCE = 1 / 20.0

cdef enum:
    MIN_TIES = 8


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
        refuse_edited(distances, taken)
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


cdef inline int take_stock(Worker* w, Query* q) except -1 nogil:
    """After verifying, drop the candidates that the result rules out."""
    if q.best.size >= w.k:
        settle(&q.best, &w.buffers[SORT_BUFFER])
    refresh(w, q)
    drop_above(q, q.key_limit)
    return 0


cdef inline Py_ssize_t count_equal(const double* values, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        count += values[i] == value
    return count


cdef int verify_up_to(Worker* w, Query* q, int32_t pivot) except -1 nogil:
    cdef Py_ssize_t i, n = choose_up_to(w, q, pivot)
    cdef double* distances = w.distances
    cdef const int32_t* keys = w.chosen_keys
    cdef double offset = q.probe.offset, factor = -0.5 if w.screen.norm == PRODUCTS else 1
    if n == 0:
        return 0
    for i in range(n if w.order else 0):
        w.chosen[i] = w.order[w.chosen[i]]
    if q.probe.exact:
        for i in range(n):
            distances[i] = (keys[i] + offset) * factor
        finish_all(w.ruler.metric, distances, n, w.ruler.n_features)
    else:
        verify(w, q, &w.segment.shelf.rows, n)
    offer_chosen(w, q, n, 0)
    take_stock(w, q)
    if n > MIN_TIES and not q.probe.exact:
        q.has_ties |= count_equal(distances, n, q.best.limit) > max(<Py_ssize_t>MIN_TIES, n // 8)
    return 0


cdef inline bint give_up_if_hopeless(
    const Worker* w, Query* q, Py_ssize_t n_doubtful
) noexcept nogil:
    """Stop for good if this screen filters so badly that a finer one would be cheaper."""
    # A finer screen would waste some too.
    cdef Py_ssize_t allowed = 64 + 2 * min(w.k, <Py_ssize_t>MIN_CANDIDATES)
    if w.k >= UNLIMITED:
        allowed = 64 + q.best.size // 2
    cdef double patience = w.patience + (TIE_PATIENCE if q.has_ties else 0)
    q.gave_up |= not q.probe.exact and q.wasted + n_doubtful > patience * w.rows_seen + allowed
    if q.gave_up:
        q.count, q.guess = 0, -INFINITY
        apply_guess(w, q)
    return q.gave_up


cdef inline void give_up_unless_done(const Worker* w, Query* q) noexcept nogil:
    if q.count:
        give_up_if_hopeless(w, q, q.count)


cdef inline int32_t key_without_slack(const Worker* w, const Query* q) noexcept nogil:
    return key_of(w.screen.precision, score_limit(&w.screen, &w.ruler, &q.probe, 0, q.best.limit))


cdef inline Py_ssize_t count_candidates(Query* q, int32_t pivot) noexcept nogil:
    (<vi32*>(q.keys + q.count))[0] = splat_i32(INT32_MAX)
    return count_up_to(q.keys, q.count, pivot)


cdef inline int verify_copies(Worker* w, Query* q) except -1 nogil:
    """k copies of a query end its search. Rows that may be such would be verified in any case."""
    if q.count < w.k:
        return 0
    cdef int32_t pivot = key_of(w.screen.precision, limit_at(w, q, q.probe.nearest))
    return verify_up_to(w, q, pivot) if count_candidates(q, pivot) >= w.k else 0


cdef inline int32_t choose_pivot(const Worker* w, Query* q, Py_ssize_t n_wanted) noexcept nogil:
    """The key up to which to verify next. The query may give up instead."""
    # This many verifications cost no more than another round of choosing and sorting.
    cdef double n_free = (100 + 3 * min(w.k, q.count)) / (3 + measuring_time(&w.ruler, 1))
    cdef Py_ssize_t n_sure
    if w.k >= UNLIMITED and q.count > n_free and w.is_sharp:
        n_sure = count_candidates(q, key_without_slack(w, q))
        give_up_if_hopeless(w, q, max(0, q.count - 2 * n_sure))
    if q.count <= n_wanted + n_free:
        return INT32_MAX
    cdef int32_t pivot = key_at_rank(q.keys, q.count, n_wanted, min(n_wanted, 4 * n_free) / 8)
    if not w.is_sharp or q.probe.exact:
        return pivot
    cdef int32_t wider = key_of(w.screen.precision, expected_limit(w, q, pivot))
    return wider if count_up_to(q.keys, q.count, wider) <= n_wanted + n_free else pivot


cdef inline Py_ssize_t next_round(Py_ssize_t n_wanted) noexcept nogil:
    return max(6 * min(n_wanted, UNLIMITED), 32)


cdef int drain(Worker* w, Query* q) except -1 nogil:
    """Verify every candidate that is not ruled out on the way."""
    cdef Py_ssize_t n_wanted = w.k
    while q.count:
        verify_up_to(w, q, choose_pivot(w, q, n_wanted))
        give_up_unless_done(w, q)
        n_wanted = next_round(n_wanted)
    return 0


cdef int tighten(Worker* w, Query* q) except -1 nogil:
    """Lower the limit part way through the rows, by the k most promising candidates."""
    cdef int32_t pivot
    if q.count >= w.k:
        pivot = key_at_rank(q.keys, q.count, w.k, w.k / 8)
        if q.guessing:
            q.guess = min(q.guess, expected_limit(w, q, pivot))
            apply_guess(w, q)
            drop_above(q, q.key_limit)
            if q.probe.exact and q.count > 2 * w.k + MIN_TIES:
                verify_up_to(w, q, pivot)  # so that later ties are kept out
        else:
            # Those that only the slack keeps in can wait: most will be ruled out unverified.
            verify_up_to(w, q, min(pivot, key_without_slack(w, q)))
    if not give_up_if_hopeless(w, q, 0) and q.count > w.capacity // 2:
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
