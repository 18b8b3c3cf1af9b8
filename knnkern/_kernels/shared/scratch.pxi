# Fresh pages cost more than a small search does, so modest scratch is kept for the next call.
# The GIL guards it.

cdef enum:
    MAX_SPARE_SETS = 16
    MAX_SPARE_BYTES = 8 << 20  # a set, most of which is never touched

cdef Buffer spare_scratch[MAX_SPARE_SETS][N_BUFFERS]
cdef int n_spare_sets = 0


cdef void borrow_scratch(Buffer* buffers) noexcept:
    global n_spare_sets
    if n_spare_sets:
        n_spare_sets -= 1
        memcpy(buffers, spare_scratch[n_spare_sets], sizeof(spare_scratch[0]))
    else:
        memset(buffers, 0, sizeof(spare_scratch[0]))


cdef void return_scratch(Buffer* buffers) noexcept:
    global n_spare_sets
    cdef Py_ssize_t i, size = 0
    for i in range(N_BUFFERS):
        size += buffers[i].size
    if size > MAX_SPARE_BYTES or n_spare_sets == MAX_SPARE_SETS:
        release(buffers, N_BUFFERS)
    else:
        memcpy(spare_scratch[n_spare_sets], buffers, sizeof(spare_scratch[0]))
        n_spare_sets += 1


def release_scratch():
    """Free what is kept, so that the next search's memory can be measured whole."""
    global n_spare_sets
    while n_spare_sets:
        n_spare_sets -= 1
        release(spare_scratch[n_spare_sets], N_BUFFERS)
