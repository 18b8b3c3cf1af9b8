"""What every call is given: its settings, its k, and its arrays and how they lie in memory."""
cimport numpy as cnp

from knnkern._kernels.metrics cimport COSINE, HAMMING_BITS, Metric

import mmap

import numpy as np

from knnkern._engine.metrics import resolve_metric
from knnkern._engine.validation import as_array, as_real, check_values

cnp.import_array()

cdef enum:
    MAX_FEATURES = 1 << 21

cdef tuple ALGORITHMS = ("auto", "brute", "kd_tree")  # in the order of Algorithm


cdef class Settings:
    def __init__(self, metric, p, algorithm, n_threads):
        self.metric = resolve_metric(metric, p)
        check_choice(algorithm, "algorithm", ALGORITHMS)
        self.algorithm, self.n_threads = algorithm, check_threads(n_threads)
        self.code, self.method = self.metric.code, <Algorithm><int>ALGORITHMS.index(algorithm)
        if self.method == KD_TREE and not suits_tree(self.code):
            raise ValueError(f"a kd-tree cannot search by {metric!r}; use algorithm='auto'")


cdef bint suits_tree(Metric metric) noexcept:
    return metric <= COSINE


cpdef check_choice(value, name, tuple choices):
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


cpdef check_k(k, limit, name="k", among="rows"):
    """Return `k` as an int from 1 to `limit`, the number of rows that may be returned."""
    whole = type(k) is int or (isinstance(k, (int, np.integer)) and not isinstance(k, bool))
    if whole and k >= 1 and (limit is None or k <= limit):
        return int(k)
    span = "of 1 or more" if limit is None else f"from 1 to {limit}, the number of {among}"
    raise ValueError(f"{name} must be a whole number {span}; got {name}={k!r}")


cpdef check_threads(n_threads):
    return None if n_threads is None else check_k(n_threads, None, "n_threads")


cpdef cnp.ndarray as_matrix(values, name, like=None):
    """View `values` as a real 2-D array without reading it.

    `like` is the shape of the data that these rows go with; only then may there be no rows.
    """
    cdef cnp.ndarray matrix = values if cnp.PyArray_CheckExact(values) else as_array(values, name)
    cdef bint is_real = cnp.PyArray_ISINTEGER(matrix) or cnp.PyArray_ISFLOAT(matrix)
    if not is_real or cnp.PyArray_ITEMSIZE(matrix) > 8:
        matrix = as_real(matrix, name)
    check_shape((<object>matrix).shape, name, like)
    return matrix


cpdef cnp.ndarray read_rows(values, name, Metric metric, like=None):
    """`as_matrix`, and for hamming_bits the packed bytes that its kernels need."""
    cdef cnp.ndarray rows = as_matrix(values, name, like)
    if metric != HAMMING_BITS:
        return rows
    if cnp.PyArray_TYPE(rows) != cnp.NPY_UINT8:
        check_values(rows, name, bits=True)
    return np.ascontiguousarray(rows, np.uint8)


cpdef check_shape(tuple shape, name, like=None):
    if len(shape) != 2:
        beside = f" for data of shape {like}" if like else ""
        mend = (
            "reshape(len(array), -1) to flatten each row"
            if len(shape) > 2
            else "reshape(1, -1) for one row, or reshape(-1, 1) for one column"
        )
        raise ValueError(
            f"{name} must be 2-D (rows, columns), got shape {shape}{beside}; use {mend}"
        )
    cdef Py_ssize_t n_features = shape[1]
    if like is not None:
        if n_features != <Py_ssize_t>like[1]:
            raise ValueError(
                f"{name} of shape {shape} and data of shape {like} differ in their number of "
                "columns; pass the same features in the same order"
            )
    elif not shape[0] or not n_features:
        raise ValueError(f"{name} has shape {shape}; pass at least one row and one column")
    elif n_features > MAX_FEATURES:
        raise ValueError(
            f"{name} has shape {shape}, past the limit of {MAX_FEATURES} columns; "
            "reduce the columns, or transpose it if its columns are the samples"
        )


cpdef bint is_plain(cnp.ndarray rows) noexcept:
    """Whether kernels can read and write the rows as they lie."""
    return cnp.PyArray_ISBEHAVED_RO(rows) and rows.strides[1] == cnp.PyArray_ITEMSIZE(rows)


cpdef memory_map_of(cnp.ndarray array):
    owner = cnp.get_array_base(array)
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = getattr(owner, "base", None)
    return owner
