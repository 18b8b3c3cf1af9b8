# Sorting neighbours by (distance, index), with hardly a branch to mispredict.
#
# Each neighbour gets a 30-bit key that never reverses the order. Keys are dealt into buckets, and
# a key's place in its bucket is the count of smaller ones, which takes a few vector compares.
# That leaves runs of equal keys, which are sorted likewise on keys of their own.

cdef enum:
    KEY_BITS = 30
    ONE_BUCKET_ITEMS = 4 * LANES
    CROWDED_ITEMS = 16 * LANES  # a bucket this full is left as a run rather than counted
    INSERTION_ITEMS = 6
    SORT_BYTES = 40  # of scratch, an item

cdef struct Neighbor:
    double distance
    int64_t index


cdef inline bint precedes(Neighbor a, Neighbor b) noexcept nogil:
    return (a.distance < b.distance) | ((a.distance == b.distance) & (a.index < b.index))


cdef inline void insert(Neighbor* items, Py_ssize_t place) noexcept nogil:
    cdef Neighbor item = items[place]
    while place and precedes(item, items[place - 1]):
        items[place] = items[place - 1]
        place -= 1
    items[place] = item


cdef bint make_keys(const Neighbor* items, Py_ssize_t n, int32_t* keys) noexcept nogil:
    """Spread the distances over the keys' range, or the indices if all distances are equal."""
    cdef Py_ssize_t i
    cdef double low = items[n - 1].distance, high = low, scale, stretch
    cdef int64_t first = items[0].index, last = first
    for i in range(n // 2):
        low = min(low, min(items[2 * i].distance, items[2 * i + 1].distance))
        high = max(high, max(items[2 * i].distance, items[2 * i + 1].distance))
    if low < high:
        stretch = MAGNIFY if high - low < TINY_SUM else 1
        scale = ((1 << KEY_BITS) - 1) / ((high - low) * stretch)
        for i in range(n):
            keys[i] = <int32_t>((items[i].distance - low) * stretch * scale)
        return True
    for i in range(n):
        first, last = min(first, items[i].index), max(last, items[i].index)
    scale = ((1 << KEY_BITS) - 1) / max(1.0, <double>(last - first))
    for i in range(n):
        keys[i] = <int32_t>((items[i].index - first) * scale)
    return first < last


cdef inline Py_ssize_t count_below(const int32_t* keys, Py_ssize_t n, int32_t key) noexcept nogil:
    """Reads on to a whole vector, so the keys that follow must be no smaller than `key`."""
    cdef Py_ssize_t i = 0, count = 0
    while True:
        count += count_ones(at_most_i32((<const vi32*>(keys + i))[0], key - 1))
        i += LANES
        if i >= n:
            return count


cdef int sort_neighbors(Neighbor* items, Py_ssize_t n, Buffer* scratch) except -1 nogil:
    cdef Py_ssize_t i, bucket, place, size, total = 0, n_buckets = 1
    cdef int shift = KEY_BITS
    cdef bint has_runs = False
    if n <= INSERTION_ITEMS:
        for i in range(1, n):
            insert(items, i)
        return 0
    cdef Neighbor* unsorted = <Neighbor*>reserve(scratch, (n + LANES) * SORT_BYTES)
    cdef Py_ssize_t* starts = <Py_ssize_t*>(unsorted + n)
    cdef Py_ssize_t* ends = starts + n // 2
    cdef Py_ssize_t* taken = ends + n // 2
    cdef int32_t* keys = <int32_t*>(taken + n)
    cdef int32_t* dealt = keys + n
    if not make_keys(items, n, keys):
        return 0
    while n > ONE_BUCKET_ITEMS and 4 * n_buckets <= n and shift:
        n_buckets, shift = 2 * n_buckets, shift - 1
    if n_buckets == 1:
        dealt, starts[0], ends[0] = keys, 0, n
    else:
        memset(ends, 0, n_buckets * sizeof(Py_ssize_t))
        for i in range(n):
            ends[keys[i] >> shift] += 1
        for bucket in range(n_buckets):
            starts[bucket], ends[bucket], total = total, total, total + ends[bucket]
        for i in range(n):
            dealt[ends[keys[i] >> shift]] = keys[i]
            ends[keys[i] >> shift] += 1
    (<vi32*>(dealt + n))[0] = splat_i32(INT32_MAX)
    memcpy(unsorted, items, n * sizeof(Neighbor))
    memset(taken, 0, n * sizeof(Py_ssize_t))
    for i in range(n):
        place = starts[keys[i] >> shift]
        size = ends[keys[i] >> shift] - place
        if size < CROWDED_ITEMS:
            place += count_below(dealt + place, size, keys[i])
        items[place + taken[place]] = unsorted[i]
        has_runs |= taken[place] != 0
        taken[place] += 1
    return sort_runs(items, n, taken) if has_runs else 0


cdef int sort_runs(Neighbor* items, Py_ssize_t n, const Py_ssize_t* lengths) except -1 nogil:
    """Finish the runs that keys left unsorted. `lengths` has each one's at its first place."""
    cdef Buffer scratch = Buffer(NULL, 0)
    cdef Py_ssize_t i, start = 0
    cdef bint in_order = True
    # Ties mostly arrive in the order of their indices, and dealing keeps that order.
    for i in range(1, n):
        in_order &= precedes(items[i - 1], items[i])
    if in_order:
        return 0
    try:
        while start < n:
            if lengths[start] > 1:
                sort_neighbors(items + start, lengths[start], &scratch)
            start += lengths[start]
    finally:
        release(&scratch, 1)
    return 0
