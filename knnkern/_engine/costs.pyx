"""Rough times in nanoseconds on one core. They choose routes, and never change an answer."""
cimport numpy as cnp
from libc.math cimport ilogb, sqrt

from knnkern._kernels.metrics cimport COSINE, MINKOWSKI, Metric

from knnkern import _kernels
from knnkern._engine.threads import resolve_threads

cnp.import_array()

# The queries that an index is built for. It adapts if many more come.
EXPECTED_QUERIES = 1000
# Rows that fit a core's own cache are verified without waiting for memory.
cdef double CACHE_BYTES = _kernels.cpu.l2_bytes()

cdef Level known_level
cdef object known_kernels = None


cdef const Level* level() except NULL:
    global known_level, known_kernels
    kernels = _kernels.active
    if kernels is not known_kernels:
        known_level = Level(kernels.ROW_MULTIPLE, kernels.QUERIES_A_VECTOR, kernels.NARROWS_QUERIES)
        known_kernels = kernels
    return &known_level


cpdef double read(double n_bytes) noexcept:
    return n_bytes / 30


cdef double copy(double n_cells) noexcept:
    return n_cells * 0.1


cpdef double pack(double n_rows, double n_features) noexcept:
    return n_rows * (min(4.0, 1.5 + n_features / 16) + 0.2 * n_features)


cdef double sweep_of_a_byte():
    return 0.15 / level().panel_rows


cdef double sweep_of_a_second_byte():
    """What 16-bit codes add. It is less where bytes have no instruction of their own."""
    return sweep_of_a_byte() * (0.6 if level().narrows_queries else 1)


cpdef double sweep(Metric metric, double n_rows, double n_features):
    """One query against packed rows."""
    if metric == MINKOWSKI:
        return n_rows * (1 + 0.1 * n_features)
    return 7 * sqrt(n_rows) + n_rows * (21 + n_features) * sweep_of_a_byte()


cdef double select(Metric metric, double k, double n_features) noexcept:
    """Finding and verifying one query's neighbours among its hits."""
    return 250 + k * (25 + (3 if metric == MINKOWSKI else 0.15) * n_features)


cdef double abreast(Metric metric, double n_rows, double n_features, double k, double n_queries):
    """One of so many queries that are ranked side by side, with its selection."""
    cdef double share = 1 / level().queries_a_vector + 1 / n_queries
    cdef double ranking = n_rows * (1.6 * n_features + 2.25 * k + 7) * 0.115 * share
    return 80 + ranking + k * verify_one(metric, n_features)


cdef double verify_one(Metric metric, double n_features) noexcept:
    """A row that is in the cache."""
    return 10 + n_features * (0.11 if metric == COSINE else 0.07)


cpdef double verify(Metric metric, double n_rows, double n_features, int itemsize) noexcept:
    """Rows that a loose screen lets through, with the hits that come with them."""
    cdef double per_cell = 0.4 if metric == COSINE else 0.1 * (itemsize > 1)
    return n_rows * (25 + n_features * (per_cell + 0.04 * itemsize))


cdef double verify_among(Metric metric, cnp.ndarray rows) noexcept:
    """One of these rows, from wherever they fit."""
    if cnp.PyArray_NBYTES(rows) <= CACHE_BYTES:
        return verify_one(metric, rows.shape[1])
    return verify(metric, 1, rows.shape[1], cnp.PyArray_ITEMSIZE(rows))


def project(double n_rows, double n_features, double width):
    return pack(n_rows, n_features) + n_rows * n_features * width * 0.8 / level().panel_rows


cdef double plant(double n_rows, double n_features) noexcept:
    return 3000 + n_rows * (2 + (1 + ilogb(max(1.0, n_rows))) * (0.1 + 0.2 * n_features))


cdef double walk(double rows_visited, double n_features, double k=10) noexcept:
    """One query in a tree, where about ten neighbours take `rows_visited`."""
    return rows_visited * (k / 10) ** 0.45 * (2 + 0.08 * n_features)


cpdef Py_ssize_t threads_for(double time, n_threads):
    """Few enough threads that each has more to do than joining in costs."""
    cdef double hand_offs = time / HAND_OFF
    if hand_offs < 2:
        return 1
    # The caller wakes the helpers one by one, so each has to repay the delay to all the others.
    return min(resolve_threads(n_threads), 1 + int(sqrt(hand_offs)))


cpdef Py_ssize_t threads_to_plant(cnp.ndarray rows, n_threads):
    """A tree's first splits keep only a few busy."""
    return threads_for(plant(rows.shape[0], rows.shape[1]) / 4, n_threads)
