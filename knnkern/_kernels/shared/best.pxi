# Keeping the k nearest by (distance, index), and writing them out. It is also the one merge.

cdef enum:
    INSERTION_ITEMS = 32  # up to here, keeping a list sorted beats sorting it later

# The k of a radius search.
cdef Py_ssize_t UNLIMITED = <Py_ssize_t>1 << (8 * sizeof(Py_ssize_t) - 8)

cdef struct Neighbor:
    double distance
    int64_t index

cdef struct Best:
    Neighbor* items
    Py_ssize_t size, capacity, k
    bint settled  # sorted, and no longer than k
    double limit  # no farther row can enter: the radius, or the k-th distance when last settled


cdef inline bint precedes(Neighbor a, Neighbor b) noexcept nogil:
    return a.distance < b.distance or (a.distance == b.distance and a.index < b.index)


cdef inline void insert(Neighbor* items, Py_ssize_t place, Neighbor item) noexcept nogil:
    while place and precedes(item, items[place - 1]):
        items[place] = items[place - 1]
        place -= 1
    items[place] = item


cdef inline Py_ssize_t bucket_of(
    Neighbor item, bint tied, double low, double span, Py_ssize_t n
) noexcept nogil:
    return <Py_ssize_t>(((<double>item.index if tied else item.distance) - low) / span * (n - 1))


cdef void spread(Neighbor* items, Py_ssize_t n, Neighbor* spare, Py_ssize_t* ends) noexcept nogil:
    """Nearly sort: deal into n even buckets, and deal each crowded bucket again."""
    cdef Py_ssize_t i, bucket, start = 0, total = 0, fullest = 0
    cdef double low = items[0].distance, high = low
    for i in range(n):
        low, high = min(low, items[i].distance), max(high, items[i].distance)
    cdef bint tied = low == high
    if tied:
        low = high = items[0].index
        for i in range(n):
            low, high = min(low, <double>items[i].index), max(high, <double>items[i].index)
        if low == high:
            return
    memset(ends, 0, n * sizeof(Py_ssize_t))
    for i in range(n):
        ends[bucket_of(items[i], tied, low, high - low, n)] += 1
    for i in range(n):
        fullest = max(fullest, ends[i])
        ends[i], total = total, total + ends[i]
    for i in range(n):
        bucket = bucket_of(items[i], tied, low, high - low, n)
        spare[ends[bucket]] = items[i]
        ends[bucket] += 1
    memcpy(items, spare, n * sizeof(Neighbor))
    while fullest > INSERTION_ITEMS and start < n:
        bucket = bucket_of(items[start], tied, low, high - low, n)
        i = start + 1
        while i < n and bucket_of(items[i], tied, low, high - low, n) == bucket:
            i += 1
        if i - start > INSERTION_ITEMS:
            spread(items + start, i - start, spare, ends)
        start = i


cdef int settle(Best* best, Buffer* scratch) except -1 nogil:
    cdef Py_ssize_t i
    cdef Neighbor* spare
    if best.settled:
        return 0
    if best.size > INSERTION_ITEMS:
        spare = <Neighbor*>reserve(scratch, best.size * (sizeof(Neighbor) + sizeof(Py_ssize_t)))
        spread(best.items, best.size, spare, <Py_ssize_t*>(spare + best.size))
    for i in range(1, best.size):
        insert(best.items, i, best.items[i])
    if best.size >= best.k:
        best.size = best.k
        best.limit = best.items[best.k - 1].distance
    best.settled = True
    return 0


cdef void* resize(void* start, Py_ssize_t size) except NULL nogil:
    start = realloc(start, size)
    if start == NULL:
        out_of_memory(size)
    return start


cdef inline int offer(Best* best, double distance, int64_t index, Buffer* scratch) except -1 nogil:
    """Consider a row, and say whether it was taken."""
    cdef Neighbor item = Neighbor(distance, index)
    if not distance <= best.limit:
        return False
    if best.size >= best.k and distance == best.limit:
        if index > best.items[best.k - 1].index:
            return False
    if best.size == best.capacity:
        best.capacity = min(2 * best.k, max(2 * best.size, 2 * INSERTION_ITEMS))
        best.items = <Neighbor*>resize(best.items, best.capacity * sizeof(Neighbor))
    if best.k <= INSERTION_ITEMS:
        best.size += best.size < best.k
        insert(best.items, best.size - 1, item)
        if best.size == best.k:
            best.limit = best.items[best.k - 1].distance
        return True
    best.items[best.size] = item
    best.size += 1
    best.settled = False
    if best.size == best.k or best.size == 2 * best.k:
        settle(best, scratch)
    return True


cdef inline void restart(Best* best, Py_ssize_t k, double radius) noexcept nogil:
    best.size, best.k, best.limit, best.settled = 0, k, radius, True


cdef void forget_from(Best* best, int64_t first_index) noexcept nogil:
    """Drop the rows that will be offered again. What they proved about the limit stays."""
    cdef Py_ssize_t i, kept = 0
    for i in range(best.size):
        if best.items[i].index < first_index:
            best.items[kept] = best.items[i]
            kept += 1
    best.size = kept


cdef struct Sink:
    double* distances
    int64_t* indices
    int64_t* offsets  # NULL for (m, k) arrays; otherwise the two arrays grow as needed
    Py_ssize_t capacity


cdef int emit(
    Sink* sink, Py_ssize_t line, Best* best, Py_ssize_t k, int64_t omit, Buffer* scratch
) except -1 nogil:
    """Write up to k neighbours other than the row `omit`. Flat lines come in order."""
    cdef Py_ssize_t i, start = line * k if sink.offsets == NULL else sink.offsets[line]
    cdef Py_ssize_t end = start
    settle(best, scratch)
    if sink.offsets != NULL and start + best.size > sink.capacity:
        sink.capacity = 2 * (start + best.size)
        sink.distances = <double*>resize(sink.distances, sink.capacity * sizeof(double))
        sink.indices = <int64_t*>resize(sink.indices, sink.capacity * sizeof(int64_t))
    for i in range(best.size):
        if best.items[i].index != omit and end - start < k:
            sink.distances[end], sink.indices[end] = best.items[i].distance, best.items[i].index
            end += 1
    if sink.offsets != NULL:
        sink.offsets[line + 1] = end
    return 0


cdef open_flat(Sink* sink, Py_ssize_t n_lines):
    offsets = np.zeros(n_lines + 1, np.int64)
    sink[0] = Sink(NULL, NULL, <int64_t*>address(offsets), 0)
    return offsets


cdef tuple close_flat(const Sink* sink, cnp.ndarray offsets):
    cdef Py_ssize_t total = sink.offsets[offsets.shape[0] - 1]
    distances, indices = np.empty(total), np.empty(total, np.int64)
    if total:
        memcpy(address(distances), sink.distances, total * sizeof(double))
        memcpy(address(indices), sink.indices, total * sizeof(int64_t))
    return distances, indices, offsets


def merge(list parts, k):
    """The k nearest (all, for None) of each line of flat (distances, indices, offsets) parts."""
    cdef Py_ssize_t line, i, j, n_parts = len(parts), n_lines = len(parts[0][2]) - 1
    cdef Py_ssize_t wanted = UNLIMITED if k is None else k
    cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
    cdef Best best = Best(NULL, 0, 0, 0, True, 0)
    cdef Sink sink
    cdef Sink* sources
    offsets = open_flat(&sink, n_lines)
    try:
        sources = <Sink*>reserve(&buffers[0], n_parts * sizeof(Sink))
        for i in range(n_parts):
            sources[i].distances = <double*>address(parts[i][0])
            sources[i].indices = <int64_t*>address(parts[i][1])
            sources[i].offsets = <int64_t*>address(parts[i][2])
        with nogil:
            for line in range(n_lines):
                restart(&best, wanted, INFINITY)
                for i in range(n_parts):
                    for j in range(sources[i].offsets[line], sources[i].offsets[line + 1]):
                        offer(&best, sources[i].distances[j], sources[i].indices[j], &buffers[1])
                emit(&sink, line, &best, wanted, -1, &buffers[1])
        return close_flat(&sink, offsets)
    finally:
        release(buffers, 2)
        free(best.items)
        free(sink.distances)
        free(sink.indices)
