# Keeping the k nearest by (distance, index) for one query.

cdef enum:
    MIN_PENDING = 24  # rows that may wait unsorted, when k is smaller

# The k of a radius search.
cdef Py_ssize_t UNLIMITED = <Py_ssize_t>1 << (8 * sizeof(Py_ssize_t) - 8)

cdef struct Best:
    Neighbors items
    void* grown  # their memory, once they have left scratch for memory that must be freed
    Py_ssize_t size, n_sorted, capacity, k
    double limit  # no farther row can enter: the radius, or the k-th distance when last settled


cdef inline Py_ssize_t room_for(Py_ssize_t k) noexcept nogil:
    return k + max(k, <Py_ssize_t>MIN_PENDING)


cdef int settle(Best* best, Buffer* scratch) except -1 nogil:
    """Sort, keep the first k, and tighten the limit."""
    cdef Py_ssize_t i
    if best.size - best.n_sorted <= INSERTION_ITEMS:
        for i in range(best.n_sorted, best.size):
            insert(best.items, i)
    else:
        sort_neighbors(best.items, best.size, best.k, scratch)
    best.size = best.n_sorted = min(best.size, best.k)
    if best.size == best.k:
        best.limit = best.items.distances[best.k - 1]
    return 0


cdef int grow_for(Best* best, Py_ssize_t n_more) except -1 nogil:
    cdef Py_ssize_t capacity = min(
        max(best.size + n_more, 2 * best.capacity + MIN_PENDING), room_for(best.k)
    )
    cdef void* memory = resize(NULL, neighbors_bytes(capacity))
    copy_neighbors(neighbors_in(memory, capacity), best.items, best.size)
    free(best.grown)
    best.items, best.grown, best.capacity = neighbors_in(memory, capacity), memory, capacity
    return 0


cdef inline int expect(Best* best, Py_ssize_t n_more) except -1 nogil:
    """Make room for so many at once, as far as k allows."""
    if best.capacity < min(best.size + n_more, room_for(best.k)):
        grow_for(best, n_more)
    return 0


cdef inline int offer(Best* best, double distance, int64_t index, Buffer* scratch) except -1 nogil:
    """Consider a row, and say whether it was taken for now."""
    if not distance <= best.limit:
        return False
    if distance == best.limit and best.n_sorted == best.k:
        if index > best.items.indices[best.k - 1]:
            return False
    if best.size == best.capacity:
        expect(best, 1)
        if best.size == best.capacity:
            settle(best, scratch)
    put_neighbor(best.items, best.size, Neighbor(distance, index))
    best.size += 1
    return True


cdef inline void offer_in_order(Best* best, double distance, int64_t index) noexcept nogil:
    """As `offer` then `settle`, for settled neighbours and a row that is likely to come last."""
    if not distance <= best.limit:
        return
    put_neighbor(best.items, best.size, Neighbor(distance, index))
    insert(best.items, best.size)
    best.size = best.n_sorted = min(best.size + 1, best.k)
    if best.size == best.k:
        best.limit = best.items.distances[best.k - 1]


cdef inline void restart(Best* best, Py_ssize_t k, double radius) noexcept nogil:
    best.size, best.n_sorted, best.k, best.limit = 0, 0, k, radius


cdef void forget_from(Best* best, int64_t first_index) noexcept nogil:
    """Drop the rows that will be offered again. What they proved about the limit stays."""
    cdef Py_ssize_t i, kept = 0
    for i in range(best.size):
        if best.items.indices[i] < first_index:
            put_neighbor(best.items, kept, neighbor_at(best.items, i))
            kept += 1
    best.size, best.n_sorted = kept, 0
