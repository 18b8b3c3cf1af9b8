# Choosing among a query's candidates by their keys, a vector at a time.


cdef inline int32_t count_up_to(const int32_t* keys, Py_ssize_t n, int32_t pivot) noexcept nogil:
    """Counts in whole vectors, so the keys must be padded with INT32_MAX."""
    cdef Py_ssize_t i
    cdef int32_t count = 0
    for i in range((n + LANES - 1) // LANES):
        count += count_ones(at_most_i32((<const vi32*>keys)[i], pivot))
    return count


cdef inline int32_t halfway(int32_t low, int32_t high) noexcept nogil:
    return <int32_t>((<int64_t>low + high) >> 1)


cdef inline int32_t lane_at_rank(vi32 keys, Py_ssize_t rank) noexcept nogil:
    cdef int32_t key, found = INT32_MAX
    cdef int i
    for i in range(LANES):
        key = (<int32_t*>&keys)[i]
        found = min(found, key if count_ones(at_most_i32(keys, key)) >= rank else INT32_MAX)
    return found


cdef int32_t key_at_rank(
    int32_t* keys, Py_ssize_t n, Py_ssize_t rank, double spare
) noexcept nogil:
    """A key that `rank` of the keys, or up to `spare` more, do not exceed. Bisection vectorises."""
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
    # A few least keys mostly lie in different lanes, which gives a good first try.
    middle = lane_at_rank(least, rank) if 2 * rank <= LANES else halfway(low, high)
    while low < high:
        below = count_up_to(keys, n, middle)
        if <size_t>(below - rank) <= <size_t>(spare + 0.5):
            return middle
        low, high = (middle + 1 if below < rank else low), (high if below < rank else middle)
        middle = halfway(low, high)
    return high


cdef inline unsigned real_lanes(Py_ssize_t count, Py_ssize_t vector) noexcept nogil:
    return <unsigned>first_lanes(count - vector * LANES) & EVERY_LANE


cdef inline Py_ssize_t move_lanes(
    vi32 keys, vi32 rows, unsigned moved, int32_t* to_keys, int32_t* to_rows, Py_ssize_t count
) noexcept nogil:
    (<vi32*>(to_keys + count))[0] = compress(keys, moved)
    (<vi32*>(to_rows + count))[0] = compress(rows, moved)
    return count + count_ones(moved)


cdef inline void drop_above(Query* q, int32_t pivot) noexcept nogil:
    cdef Py_ssize_t i, kept = 0, count = q.count
    cdef int32_t* keys = q.keys
    cdef int32_t* rows = q.rows
    cdef unsigned near
    for i in range((count + LANES - 1) // LANES):
        near = at_most_i32((<vi32*>keys)[i], pivot) & real_lanes(count, i)
        kept = move_lanes((<vi32*>keys)[i], (<vi32*>rows)[i], near, keys, rows, kept)
    q.count = kept


cdef inline Py_ssize_t choose_up_to(Worker* w, Query* q, int32_t pivot) noexcept nogil:
    """Move the candidates up to this key to the worker's chosen rows, and return their number."""
    cdef Py_ssize_t i, n_chosen = 0, kept = 0, count = q.count
    cdef int32_t* all_keys = q.keys
    cdef int32_t* all_rows = q.rows
    cdef unsigned near
    cdef vi32 keys, rows
    for i in range((count + LANES - 1) // LANES):
        keys, rows = (<vi32*>all_keys)[i], (<vi32*>all_rows)[i]
        near = at_most_i32(keys, pivot) & real_lanes(count, i)
        n_chosen = move_lanes(keys, rows, near, w.chosen_keys, w.chosen, n_chosen)
        kept = move_lanes(keys, rows, real_lanes(count, i) ^ near, all_keys, all_rows, kept)
    q.count = kept
    return n_chosen
