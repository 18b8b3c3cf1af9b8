cimport numpy as cnp

from knnkern._kernels.metrics cimport Metric

cdef enum:
    HAND_OFF = 6_000  # the least work that repays bringing in a helper thread

cdef struct Level:  # what costs depend on, of the instruction set in use
    double panel_rows, queries_a_vector
    bint narrows_queries

cdef const Level* level() except NULL
cpdef double read(double n_bytes) noexcept
cdef double copy(double n_cells) noexcept
cpdef double pack(double n_rows, double n_features) noexcept
cdef double sweep_of_a_second_byte()
cpdef double sweep(Metric metric, double n_rows, double n_features)
cdef double select(Metric metric, double k, double n_features) noexcept
cdef double abreast(Metric metric, double n_rows, double n_features, double k, double n_queries)
cdef double verify_one(Metric metric, double n_features) noexcept
cpdef double verify(Metric metric, double n_rows, double n_features, int itemsize) noexcept
cdef double verify_among(Metric metric, cnp.ndarray rows) noexcept
cdef double plant(double n_rows, double n_features) noexcept
cdef double walk(double rows_visited, double n_features, double k=*) noexcept
cpdef Py_ssize_t threads_for(double time, n_threads)
cpdef Py_ssize_t threads_to_plant(cnp.ndarray rows, n_threads)
