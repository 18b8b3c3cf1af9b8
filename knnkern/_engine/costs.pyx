"""Rough times in nanoseconds on one core. They choose routes, and never change an answer.

This and the planner are compiled because in Python they take as long as a small search.
"""
from libc.math cimport ilogb, sqrt

from knnkern import _kernels
from knnkern._engine.threads import resolve_threads

# The least work that repays bringing in a helper thread.
HAND_OFF = 6_000
# The queries that an index is built for. It adapts if many more come, or with a larger k.
EXPECTED_QUERIES, EXPECTED_K = 1000, 10
# Rows that fit a core's own cache are verified without waiting for memory.
cdef double CACHE_BYTES = _kernels.cpu.l2_bytes()


cpdef double read(double n_bytes):
    return n_bytes / 30


def copy(double n_cells):
    return n_cells * 0.1


cpdef double pack(double n_rows, double n_features):
    return n_rows * (min(4.0, 1.5 + n_features / 16) + 0.2 * n_features)


cdef double sweep_of_a_byte():
    return 0.15 / <double>_kernels.active.ROW_MULTIPLE


def sweep_of_a_second_byte():
    """What 16-bit codes add. It is less where bytes have no instruction of their own."""
    return sweep_of_a_byte() * (0.6 if _kernels.active.NARROWS_QUERIES else 1)


cpdef double sweep(metric, double n_rows, double n_features):
    """One query against packed rows."""
    if metric.name == "minkowski":
        return n_rows * (1 + 0.1 * n_features)
    return 7 * sqrt(n_rows) + n_rows * (21 + n_features) * sweep_of_a_byte()


cdef double select(metric, double k, double n_features):
    """Finding and verifying one query's neighbours among its hits."""
    return 250 + k * (25 + (3 if metric.name == "minkowski" else 0.15) * n_features)


cdef double abreast(metric, double n_rows, double n_features, double k, double n_queries):
    """One of so many queries that are ranked side by side, with its selection."""
    cdef double share = 1 / <double>_kernels.active.QUERIES_A_VECTOR + 1 / n_queries
    cdef double ranking = n_rows * (1.6 * n_features + 2.25 * k + 7) * 0.115 * share
    return 80 + ranking + k * verify_one(metric, n_features)


cdef double verify_one(metric, double n_features):
    """A row that is in the cache."""
    return 10 + n_features * (0.11 if metric.name == "cosine" else 0.07)


cpdef double verify(metric, double n_rows, double n_features, int itemsize):
    """Rows that a loose screen lets through, with the hits that come with them."""
    cdef double per_cell = 0.4 if metric.name == "cosine" else 0.1 * (itemsize > 1)
    return n_rows * (25 + n_features * (per_cell + 0.04 * itemsize))


def verify_among(metric, rows):
    """One of these rows, from wherever they fit."""
    if <double>rows.nbytes <= CACHE_BYTES:
        return verify_one(metric, rows.shape[1])
    return verify(metric, 1, rows.shape[1], rows.itemsize)


def project(double n_rows, double n_features, double width):
    cdef double per_row = n_features * width * 0.8 / <double>_kernels.active.ROW_MULTIPLE
    return pack(n_rows, n_features) + n_rows * per_row


def plant(double n_rows, double n_features):
    return 3000 + n_rows * (2 + (1 + ilogb(max(1.0, n_rows))) * (0.1 + 0.2 * n_features))


cpdef double walk(double rows_visited, double n_features, double k=10):
    """One query in a tree, where about ten neighbours take `rows_visited`."""
    return rows_visited * (k / 10) ** 0.45 * (2 + 0.08 * n_features)


cpdef Py_ssize_t threads_for(double time, n_threads):
    """Few enough threads that each has more to do than joining in costs."""
    cdef double hand_offs = time / <double>HAND_OFF
    if hand_offs < 2:
        return 1
    # The caller wakes the helpers one by one, so each has to repay the delay to all the others.
    return min(resolve_threads(n_threads), 1 + int(sqrt(hand_offs)))
