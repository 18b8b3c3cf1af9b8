# Sorting neighbours by (distance, index), with hardly a branch to mispredict.
#
# Each neighbour gets a 31-bit key: a coarse distance that never reverses the order, above its
# present place. The keys are sorted in vectors. Ties mostly arrive in the order of their indices,
# so few runs of one coarse distance are left unsorted; those are sorted on keys of their own.

cdef enum:
    INSERTION_ITEMS = 4
    COUNTED_ITEMS = 2 * LANES  # a key's place among so few is the count of smaller ones
    COUNTED_VECTORS = 3  # of distances, likewise
    # A coarse distance is a float of this many binades, so it resolves near rows as well as far.
    BINADE_BITS = 5
    MAX_KEYED_ITEMS = 1 << 24

cdef struct Neighbor:
    double distance
    int64_t index

cdef struct Neighbors:
    double* distances
    int64_t* indices


cdef inline bint precedes(Neighbor a, Neighbor b) noexcept nogil:
    return (a.distance < b.distance) | ((a.distance == b.distance) & (a.index < b.index))


cdef inline Neighbor neighbor_at(Neighbors items, Py_ssize_t place) noexcept nogil:
    return Neighbor(items.distances[place], items.indices[place])


cdef inline void put_neighbor(Neighbors items, Py_ssize_t place, Neighbor item) noexcept nogil:
    items.distances[place], items.indices[place] = item.distance, item.index


cdef inline Neighbors from_place(Neighbors items, Py_ssize_t place) noexcept nogil:
    return Neighbors(items.distances + place, items.indices + place)


cdef inline void copy_neighbors(Neighbors target, Neighbors source, Py_ssize_t n) noexcept nogil:
    memcpy(target.distances, source.distances, n * sizeof(double))
    memcpy(target.indices, source.indices, n * sizeof(int64_t))


cdef inline Py_ssize_t neighbors_bytes(Py_ssize_t n) noexcept nogil:
    return round_up(n + LANES, 8) * sizeof(Neighbor)


cdef inline Neighbors neighbors_in(void* memory, Py_ssize_t n) noexcept nogil:
    return Neighbors(<double*>memory, <int64_t*>(<char*>memory + neighbors_bytes(n) // 2))


cdef inline void insert(Neighbors items, Py_ssize_t place) noexcept nogil:
    cdef Neighbor item = neighbor_at(items, place)
    while place and precedes(item, neighbor_at(items, place - 1)):
        put_neighbor(items, place, neighbor_at(items, place - 1))
        place -= 1
    put_neighbor(items, place, item)


cdef inline int make_keys(double* values, Py_ssize_t n, int place_bits, vi32* keys) except -1 nogil:
    """Pads `values` to a whole vector. Return False if they are all equal."""
    cdef Py_ssize_t i, n_vectors = (n + LANES - 1) // LANES
    cdef int pair = LANES // WIDE_LANES, n_binades = (1 << BINADE_BITS) - 1
    cdef vf64 least = splat_f64(values[0]), most = least, lower, upper
    cdef const vf64* vectors = <vf64*>values
    for i in range(pair):
        (<vf64*>(values + n))[i] = least
    for i in range(n_vectors * pair):
        least, most = min_f64(least, vectors[i]), max_f64(most, vectors[i])
    least = -least
    least, most = -fold_lanes(&least, 1, 1, True), fold_lanes(&most, 1, 1, True)
    cdef double span = lane(most - least, 0), stretch = MAGNIFY if span < TINY_SUM else 1
    if span == 0:
        return False
    if not span < INFINITY:  # rows that an index refers to were edited
        refuse_value()
    cdef double scale = (1LL << n_binades) / (span * stretch)
    cdef vf32 one = splat_f32(1)
    cdef vi32 coarse, places = lane_numbers()
    for i in range(n_vectors):
        lower, upper = vectors[pair * i] - least, vectors[pair * i + pair - 1] - least
        coarse = bits_of(narrow_f64(lower * stretch * scale, upper * stretch * scale) + one)
        coarse = (coarse - bits_of(one)) << (8 - BINADE_BITS)
        keys[i] = coarse >> place_bits << place_bits | places
        places += splat_i32(LANES)
    return True


cdef inline void order_pair(vi32* low, vi32* high) noexcept nogil:
    low[0], high[0] = min_i32(low[0], high[0]), max_i32(low[0], high[0])


cdef inline vi32 order_lanes(vi32 own, vi32 other, int bit) noexcept nogil:
    """The greater of each pair in the lanes whose number has this bit, else the less."""
    cdef vi32 is_upper = -(lane_numbers() >> bit & splat_i32(1))
    return min_i32(own, other) & ~is_upper | max_i32(own, other) & is_upper


cdef inline void finish_merges(vi32* keys, Py_ssize_t n_vectors, Py_ssize_t gap) noexcept nogil:
    """Order the vectors that are `gap` apart, then half that, and so on; two gaps a pass."""
    cdef Py_ssize_t i, half
    cdef vi32* four
    cdef vi32 a, b, c, d
    while gap > 1:
        half = gap >> 1
        for i in range(n_vectors >> 2):
            four = keys + i + 3 * (i & -half)
            a, b, c, d = four[0], four[half], four[gap], four[gap + half]
            order_pair(&a, &c)
            order_pair(&b, &d)
            order_pair(&a, &b)
            order_pair(&c, &d)
            four[0], four[half], four[gap], four[gap + half] = a, b, c, d
        gap >>= 2
    for i in range(n_vectors >> 1 if gap else 0):
        order_pair(keys + 2 * i, keys + 2 * i + 1)


cdef void sort_keys(vi32* keys, Py_ssize_t n_vectors) noexcept nogil:
    """A bitonic sort of 2, 4, 8... vectors. The order runs down each lane in turn, so that most
    steps compare whole vectors."""
    cdef Py_ssize_t i, first, size = 2
    cdef int bit, top
    cdef vi32 a, b, mirror, partner
    while size <= n_vectors:
        for i in range(n_vectors >> 1):
            first = i + (i & -(size >> 1))
            order_pair(keys + first, keys + (first ^ (size - 1)))
        finish_merges(keys, n_vectors, size >> 2)
        size *= 2
    for top in range(lowest_bit(LANES)):
        mirror = lane_numbers() ^ splat_i32((2 << top) - 1)
        for i in range(n_vectors >> 1):
            a, b = keys[i], keys[n_vectors - 1 - i]
            a, b = order_lanes(a, shuffle(b, mirror), top), order_lanes(b, shuffle(a, mirror), top)
            for bit in range(top - 1, -1, -1):
                partner = lane_numbers() ^ splat_i32(1 << bit)
                a = order_lanes(a, shuffle(a, partner), bit)
                b = order_lanes(b, shuffle(b, partner), bit)
            keys[i], keys[n_vectors - 1 - i] = a, b
        finish_merges(keys, n_vectors, n_vectors >> 1)


cdef inline Py_ssize_t vectors_to_sort(Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t n_vectors = 2
    while n_vectors * LANES < n:
        n_vectors *= 2
    return n_vectors


cdef inline Py_ssize_t key_bytes(Py_ssize_t n) noexcept nogil:
    return (2 * vectors_to_sort(n) + 1) * sizeof(vi32)


cdef inline const int32_t* order_keys(vi32* keys, Py_ssize_t n) noexcept nogil:
    """Sort n distinct keys within their `key_bytes`, and return where they then are."""
    cdef Py_ssize_t i, place, n_vectors = vectors_to_sort(n), shift = lowest_bit(n_vectors)
    cdef const int32_t* each = <int32_t*>keys
    cdef int32_t* out = <int32_t*>(keys + n_vectors + 1)
    cdef vi32 is_spare = (splat_i32(<int32_t>(n % LANES) - 1) - lane_numbers()) >> 31
    keys[n // LANES] = keys[n // LANES] & ~is_spare | splat_i32(INT32_MAX) & is_spare
    for i in range((n + LANES - 1) // LANES, n_vectors):
        keys[i] = splat_i32(INT32_MAX)
    if n <= COUNTED_ITEMS:
        for i in range(n):
            place = count_ones(at_most_i32(keys[0], each[i]))
            out[place + count_ones(at_most_i32(keys[1], each[i])) - 1] = each[i]
        return out
    sort_keys(keys, n_vectors)
    for i in range(n):
        out[i] = each[(i & (n_vectors - 1)) * LANES + (i >> shift)]
    return out


cdef int compare_neighbors(const void* a, const void* b) noexcept nogil:
    return 1 - 2 * precedes((<const Neighbor*>a)[0], (<const Neighbor*>b)[0])


cdef int sort_plainly(Neighbors items, Py_ssize_t n, Buffer* scratch) except -1 nogil:
    cdef Neighbor* pairs = <Neighbor*>reserve(scratch, n * sizeof(Neighbor))
    cdef Py_ssize_t i
    for i in range(n):
        pairs[i] = neighbor_at(items, i)
    qsort(pairs, n, sizeof(Neighbor), compare_neighbors)
    for i in range(n):
        put_neighbor(items, i, pairs[i])
    return 0


cdef inline bint is_sorted(Neighbors items, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, start = 1
    cdef int unsorted = 0
    while start < n and not unsorted:
        for i in range(start, min(n, start + 32)):
            unsorted |= precedes(neighbor_at(items, i), neighbor_at(items, i - 1))
        start += 32
    return not unsorted


cdef inline uint64_t count_places(
    const vf64* distances, const vf64* indices, Py_ssize_t n, int* places
) noexcept nogil:
    """Count from 1 those that do not follow each neighbour, and return a bit for each count.

    Without `indices`, ties share a place.
    """
    cdef Py_ssize_t i, j
    cdef uint64_t within, taken = 0
    cdef double distance
    cdef unsigned near
    for i in range(n):
        within, distance = 0, (<double*>distances)[i]
        for j in range((n + WIDE_LANES - 1) // WIDE_LANES):
            near = at_most_f64(distances[j], distance)
            if indices:
                near &= ~at_most_f64(-distances[j], -distance) | at_most_f64(
                    indices[j], (<double*>indices)[i]
                )
            within |= <uint64_t>near << j * WIDE_LANES
        places[i] = count_ones(within & first_lanes(n))
        taken |= 1ULL << places[i]
    return taken


cdef inline void sort_by_counting(Neighbors items, Py_ssize_t n) noexcept nogil:
    cdef vf64[COUNTED_VECTORS] distances, tie_breaks
    cdef int64_t[COUNTED_VECTORS * WIDE_LANES] indices
    cdef int[COUNTED_VECTORS * WIDE_LANES] places
    cdef Py_ssize_t i
    for i in range((n + WIDE_LANES - 1) // WIDE_LANES):
        distances[i] = load(items.distances + i * WIDE_LANES)
        (<vu64*>indices)[i] = (<vu64*>items.indices)[i]
    if count_places(distances, NULL, n, places) != first_lanes(n) << 1:
        for i in range(n):
            (<double*>tie_breaks)[i] = indices[i]
        count_places(distances, tie_breaks, n, places)
    for i in range(n):
        put_neighbor(items, places[i] - 1, Neighbor((<double*>distances)[i], indices[i]))


cdef int sort_neighbors(
    Neighbors items, Py_ssize_t n, Py_ssize_t k, Buffer* scratch
) except -1 nogil:
    """Put the first k in order, and leave the other places spoilt."""
    cdef Py_ssize_t i, place
    if n <= INSERTION_ITEMS:
        for i in range(1, n):
            insert(items, i)
        return 0
    if n <= COUNTED_VECTORS * WIDE_LANES:
        sort_by_counting(items, n)
        return 0
    if is_sorted(items, n):  # as ties mostly are
        return 0
    if n > MAX_KEYED_ITEMS:
        return sort_plainly(items, n, scratch)
    cdef int place_bits = lowest_bit(vectors_to_sort(n) * LANES)
    cdef char* memory = <char*>reserve(scratch, neighbors_bytes(n) + key_bytes(n))
    cdef Neighbors before = neighbors_in(memory, n)
    cdef vi32* keys = <vi32*>(memory + neighbors_bytes(n))
    copy_neighbors(before, items, n)
    if not make_keys(before.distances, n, place_bits, keys):
        for i in range(n):
            before.distances[i] = items.indices[i]
        if not make_keys(before.distances, n, place_bits, keys):
            return 0
        memcpy(before.distances, items.distances, n * sizeof(double))
    cdef const int32_t* in_order = order_keys(keys, n)
    # Only the run of the k-th can still hold any of the first k.
    for i in range(k, n):
        if (in_order[i] ^ in_order[k - 1]) >> place_bits:
            n = i
            break
    for i in range(n):
        place = in_order[i] & ((1 << place_bits) - 1)
        put_neighbor(items, i, neighbor_at(before, place))
    return 0 if is_sorted(items, n) else sort_runs(items, n, k, in_order, place_bits)


cdef int sort_runs(
    Neighbors items, Py_ssize_t n, Py_ssize_t k, const int32_t* keys, int place_bits
) except -1 nogil:
    cdef Buffer scratch = Buffer(NULL, 0)
    cdef Py_ssize_t start, stop = 1
    try:
        while stop < n:
            if precedes(neighbor_at(items, stop), neighbor_at(items, stop - 1)):
                start = stop - 1
                while start and (keys[start - 1] ^ keys[start]) >> place_bits == 0:
                    start -= 1
                while stop < n and (keys[stop] ^ keys[start]) >> place_bits == 0:
                    stop += 1
                sort_neighbors(from_place(items, start), stop - start, k - start, &scratch)
            stop += 1
    finally:
        free(scratch.start)
    return 0
