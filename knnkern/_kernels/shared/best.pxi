# Keeping the k nearest by (distance, index), and writing them out. It is also the one merge.

cdef enum:
    MIN_PENDING = 24  # rows that may wait unsorted, when k is smaller

# The k of a radius search.
cdef Py_ssize_t UNLIMITED = <Py_ssize_t>1 << (8 * sizeof(Py_ssize_t) - 8)

cdef struct Best:
    Neighbor* items
    Py_ssize_t size, n_sorted, capacity, k
    double limit  # no farther row can enter: the radius, or the k-th distance when last settled


cdef int settle(Best* best, Buffer* scratch) except -1 nogil:
    """Sort, keep the first k, and tighten the limit."""
    cdef Py_ssize_t i
    if best.size - best.n_sorted <= INSERTION_ITEMS:
        for i in range(best.n_sorted, best.size):
            insert(best.items, i)
    else:
        sort_neighbors(best.items, best.size, scratch)
    best.size = best.n_sorted = min(best.size, best.k)
    if best.size == best.k:
        best.limit = best.items[best.k - 1].distance
    return 0


cdef void* resize(void* start, Py_ssize_t size) except NULL nogil:
    start = realloc(start, size)
    if start == NULL:
        out_of_memory(size)
    return start


cdef inline int offer(Best* best, double distance, int64_t index, Buffer* scratch) except -1 nogil:
    """Consider a row, and say whether it was taken for now."""
    if not distance <= best.limit:
        return False
    if distance == best.limit and best.n_sorted == best.k:
        if index > best.items[best.k - 1].index:
            return False
    if best.size == best.capacity:
        if best.size >= best.k + max(best.k, <Py_ssize_t>MIN_PENDING):
            settle(best, scratch)
        else:
            best.capacity = min(2 * best.size + 2 * MIN_PENDING, 2 * best.k + MIN_PENDING)
            best.items = <Neighbor*>resize(best.items, best.capacity * sizeof(Neighbor))
    best.items[best.size] = Neighbor(distance, index)
    best.size += 1
    return True


cdef inline void restart(Best* best, Py_ssize_t k, double radius) noexcept nogil:
    best.size, best.n_sorted, best.k, best.limit = 0, 0, k, radius


cdef void forget_from(Best* best, int64_t first_index) noexcept nogil:
    """Drop the rows that will be offered again. What they proved about the limit stays."""
    cdef Py_ssize_t i, kept = 0
    for i in range(best.size):
        if best.items[i].index < first_index:
            best.items[kept] = best.items[i]
            kept += 1
    best.size, best.n_sorted = kept, 0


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
    cdef Py_ssize_t wanted = UNLIMITED if k is None else min(k, <object>UNLIMITED)
    cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
    cdef Best best = Best(NULL, 0, 0, 0, 0, 0)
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
