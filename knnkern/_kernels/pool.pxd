cdef enum:
    CACHE_LINE = 64
    N_BUFFERS = 13

cdef struct Buffer:
    void* start
    Py_ssize_t size

cdef struct Job

cdef struct Seat:  # one thread's place in a job
    Buffer[N_BUFFERS] buffers  # scratch, which outlives the job
    int number  # below the job's n_threads; the caller's is 0
    double work, next_signal
    Job* job
    Seat* next_spare
    char[CACHE_LINE] apart

# Does the items from start to stop.
ctypedef int (*Task)(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil

cdef int share(
    Task task, void* context, Py_ssize_t total, Py_ssize_t unit, Py_ssize_t longest, int n_threads
) except -1
cdef int poll(Seat* seat) except -1 nogil
cdef void enter(Seat* seat) noexcept nogil
cdef void leave(Seat* seat) noexcept nogil
