# Scratch memory, interruption, and the vector operations that float32 and float64 share.

cdef enum:
    CACHE_LINE = 64
    # Estimated nanoseconds of work between two looks at the clock.
    WORK_BETWEEN_LOOKS = 200000

# Rows are visited in blocks of this size, which leaves half of the cache to everything else.
cdef Py_ssize_t BLOCK_BYTES = l2_bytes() // 2
cdef double SECONDS_BETWEEN_SIGNALS = 0.05

ctypedef fused floats:
    vf32
    vf64


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline floats magnitude(floats a) noexcept nogil:
    if floats is vf32:
        return abs_f32(a)
    else:
        return abs_f64(a)


cdef inline floats maximum(floats a, floats b) noexcept nogil:
    if floats is vf32:
        return max_f32(a, b)
    else:
        return max_f64(a, b)


cdef inline floats multiply_add(floats a, floats b, floats c) noexcept nogil:
    if floats is vf32:
        return fma_f32(a, b, c)
    else:
        return fma_f64(a, b, c)


cdef inline floats unequal(floats a, floats b) noexcept nogil:
    if floats is vf32:
        return unequal_f32(a, b)
    else:
        return unequal_f64(a, b)


cdef int out_of_memory(size_t size) except -1 with gil:
    raise MemoryError(f"could not allocate {size / 2**20:.0f} MiB of scratch memory")


cdef struct Buffer:
    void* start
    Py_ssize_t size


cdef void* reserve(Buffer* buffer, Py_ssize_t size) except NULL nogil:
    """At least `size` bytes that start on a cache line. Earlier contents are lost."""
    if size > buffer.size or buffer.start == NULL:
        free(buffer.start)
        buffer.start = malloc(size + CACHE_LINE)
        buffer.size = size
        if buffer.start == NULL:
            out_of_memory(size)
    return <void*>((<uintptr_t>buffer.start + CACHE_LINE - 1) & ~<uintptr_t>(CACHE_LINE - 1))


cdef void release(Buffer* buffers, int n_buffers) noexcept nogil:
    cdef int i
    for i in range(n_buffers):
        free(buffers[i].start)


cdef struct Pacer:
    double work
    double next_signal
    const bint* cancelled


cdef int poll(Pacer* pacer) except -1 nogil:
    cdef double now = monotonic()
    pacer.work = 0
    if pacer.next_signal == 0:
        pacer.next_signal = now + SECONDS_BETWEEN_SIGNALS
    if pacer.cancelled[0] or now > pacer.next_signal:
        pacer.next_signal = 0
        with gil:
            PyErr_CheckSignals()
            if pacer.cancelled[0]:
                raise InterruptedError("another thread of this call failed")
    return 0


cdef inline int spend(Pacer* pacer, double nanoseconds) except -1 nogil:
    """Count work done, and now and then let Ctrl-C or another thread's error end the call."""
    pacer.work += nanoseconds
    return poll(pacer) if pacer.work > WORK_BETWEEN_LOOKS else 0


cdef class Cancellable:
    """Work that several threads share, and that one of them can end for all."""

    cdef bint cancelled

    def cancel(self):
        self.cancelled = True


cdef inline void* address(array):
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)
