# cython: language_level=3, boundscheck=False, wraparound=False
"""The explicit loops in plain Cython: C types, no index checks, and nothing else."""

import numpy as np

from libc.math cimport fabs, sqrt


def distances(const double[:, ::1] queries, const double[:, ::1] data, bint manhattan):
    if queries.shape[1] != data.shape[1]:
        raise ValueError("queries and data differ in their number of columns")
    result = np.empty((queries.shape[0], data.shape[0]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j, column
    cdef double total, difference
    with nogil:
        for i in range(queries.shape[0]):
            for j in range(data.shape[0]):
                total = 0.0
                for column in range(data.shape[1]):
                    difference = queries[i, column] - data[j, column]
                    total += fabs(difference) if manhattan else difference * difference
                out[i, j] = total if manhattan else sqrt(total)
    return result
