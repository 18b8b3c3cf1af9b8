# Writing neighbours out, and the one merge: of threads' parts, slices of a file and Dask chunks.

cdef enum:
    MIN_SINK_ROOM = 256
    MIN_KEPT_LINE = 8192  # such a line keeps the memory that it grew in, as fresh pages are dear

cdef struct Sink:  # where a thread's next lines go
    Neighbors items
    Py_ssize_t room, n_found
    char[CACHE_LINE] apart  # from the next thread's

cdef struct Line:  # one query's sorted neighbours, among one part of the rows
    Neighbors items
    Py_ssize_t count
    void* memory  # to be freed after the merge, or NULL; later lines may lie in it too

cdef struct Merge:
    const Line* lines  # part after part
    Py_ssize_t n_parts, n_lines
    const int64_t* offsets
    Neighbors out


cdef inline Py_ssize_t emit(
    Neighbors out, const Best* best, Py_ssize_t k, int64_t omit
) noexcept nogil:
    """Write up to k settled neighbours other than the row `omit`, and return how many."""
    cdef Py_ssize_t n, gap = best.size
    if omit >= 0:
        gap = 0
        while gap < best.size and best.items.indices[gap] != omit:
            gap += 1
    n = min(k, best.size - (gap < best.size))
    copy_neighbors(out, best.items, min(gap, n))
    if gap < n:
        copy_neighbors(from_place(out, gap), from_place(best.items, gap + 1), n - gap)
    return n


cdef int append_line(
    Sink* sink, Line* line, Best* best, Py_ssize_t k, int64_t omit
) except -1 nogil:
    if best.grown and best.size >= MIN_KEPT_LINE and omit < 0:
        line[0] = Line(best.items, best.size, best.grown)
        best.grown, best.size, best.capacity = NULL, 0, 0
    else:
        if best.size >= sink.room:
            sink.room = best.size + max(sink.n_found, <Py_ssize_t>MIN_SINK_ROOM)
            line.memory = resize(NULL, neighbors_bytes(sink.room))
            sink.items = neighbors_in(line.memory, sink.room)
        line.items, line.count = sink.items, emit(sink.items, best, k, omit)
        sink.items, sink.room = from_place(sink.items, line.count), sink.room - line.count
    sink.n_found += line.count
    return 0


cdef tuple new_result(Neighbors* out, int n_axes, cnp.npy_intp* shape):
    distances = cnp.PyArray_EMPTY(n_axes, shape, cnp.NPY_FLOAT64, 0)
    indices = cnp.PyArray_EMPTY(n_axes, shape, cnp.NPY_INT64, 0)
    out[0] = Neighbors(<double*>address(distances), <int64_t*>address(indices))
    return distances, indices


cdef inline Py_ssize_t merge_line(
    const Line* line, Neighbors held, Py_ssize_t n_held, Py_ssize_t k
) noexcept nogil:
    """Merge a line into the sorted neighbours held, from the far end. Return how many stay."""
    cdef Neighbors offered = line.items
    cdef Py_ssize_t old = n_held, new = line.count
    cdef Neighbor a, b
    cdef bint is_last
    while old and new:
        a, b = neighbor_at(held, old - 1), neighbor_at(offered, new - 1)
        is_last = precedes(a, b)
        if old + new <= k:
            held.distances[old + new - 1] = max(a.distance, b.distance)
            held.indices[old + new - 1] = b.index if is_last else a.index
        old, new = old - (not is_last), new - is_last
    if new:
        copy_neighbors(held, offered, min(new, k))
    return min(k, n_held + line.count)


cdef int merge_lines(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* _) except -1 nogil:
    cdef const Merge* job = <Merge*>context
    cdef Py_ssize_t line, part, first, n_held
    for line in range(start, stop):
        first, n_held = job.offsets[line], 0
        for part in range(job.n_parts):
            n_held = merge_line(
                job.lines + part * job.n_lines + line, from_place(job.out, first), n_held,
                job.offsets[line + 1] - first,
            )
    return 0


cdef tuple merged(
    const Line* lines, Py_ssize_t n_parts, Py_ssize_t n_lines, Py_ssize_t k, int n_threads
):
    """Flat (distances, indices, offsets), with the k nearest of each query's lines."""
    cdef Merge job
    cdef Py_ssize_t line, part, count
    cdef cnp.npy_intp size = n_lines + 1
    offset_array = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
    cdef int64_t* offsets = <int64_t*>address(offset_array)
    offsets[0] = size = 0
    for line in range(n_lines):
        count = 0
        for part in range(n_parts):
            count += lines[part * n_lines + line].count
        size = offsets[line + 1] = size + min(count, k)
    job.lines, job.n_parts, job.n_lines, job.offsets = lines, n_parts, n_lines, offsets
    distances, indices = new_result(&job.out, 1, &size)
    # A unit of about this many neighbours is worth a thread's while.
    cdef Py_ssize_t unit = 1 + 4096 * n_lines // (size * n_parts + 1)
    share(merge_lines, &job, n_lines, unit, 256 * unit, n_threads)
    return distances, indices, offset_array


cdef inline Py_ssize_t read_k(k) except -1:
    return UNLIMITED if k is None else min(k, <object>UNLIMITED)


def merge(list parts, k):
    """The k nearest (all, for None) of each line of flat (distances, indices, offsets) parts."""
    cdef Py_ssize_t i, line, n_parts = len(parts), n_lines = len(parts[0][2]) - 1
    cdef const int64_t* offsets
    cdef Neighbors items
    memory = aligned_bytes(n_parts * n_lines * sizeof(Line))
    cdef Line* lines = <Line*>address(memory)
    for i in range(n_parts):
        items = Neighbors(<double*>address(parts[i][0]), <int64_t*>address(parts[i][1]))
        offsets = <const int64_t*>address(parts[i][2])
        for line in range(n_lines):
            lines[i * n_lines + line] = Line(
                from_place(items, offsets[line]), offsets[line + 1] - offsets[line], NULL
            )
    return merged(lines, n_parts, n_lines, read_k(k), 1)
