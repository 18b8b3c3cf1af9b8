cimport numpy as cnp

from knnkern._kernels.metrics cimport Metric

cdef enum Algorithm:
    AUTO, BRUTE, KD_TREE

cdef class Settings:
    cdef readonly object metric, algorithm, n_threads
    cdef Metric code
    cdef Algorithm method

cdef bint suits_tree(Metric metric) noexcept
cpdef cnp.ndarray as_matrix(values, name, like=*)
cpdef cnp.ndarray read_rows(values, name, Metric metric, like=*)
cpdef check_k(k, limit, name=*, among=*)
cpdef bint is_plain(cnp.ndarray rows) noexcept
cpdef memory_map_of(cnp.ndarray array)
