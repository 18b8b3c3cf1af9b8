"""Building segments and searching them on the CPU.

This is compiled because in Python its decisions take longer than a small search does. Those that
tests override are `def` functions and plain variables.
"""
cimport cython
cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX

from knnkern._engine cimport costs
from knnkern._engine.inputs cimport (
    AUTO, KD_TREE, Settings, check_k, is_plain, memory_map_of, read_rows, suits_tree,
)
from knnkern._kernels.metrics cimport COSINE, INNER_PRODUCT, SQEUCLIDEAN, Metric

import functools

import numpy as np

from knnkern import _kernels
from knnkern._engine import components, memory, neighbors
from knnkern._engine.costs import EXPECTED_QUERIES
from knnkern._engine.neighbors import as_lines, check_nearest_fit, check_result_fits, join
from knnkern._engine.rows import spaced_sample
from knnkern._engine.threads import resolve_threads, split
from knnkern._engine.validation import MAX_MAGNITUDE, name_bad_value

cnp.import_array()

cdef int PREFER_TREE = _kernels.active.Route.PREFER_TREE
cdef int PREFER_SCAN = _kernels.active.Route.PREFER_SCAN
cdef int PREFER_ABREAST = _kernels.active.Route.PREFER_ABREAST
cdef int TRY_BYTES = _kernels.active.Route.TRY_BYTES
cdef double NEIGHBOR_BYTES = neighbors.NEIGHBOR_BYTES

cdef enum:
    # The rows that a mask allows are copied out only up to this size, since they count as scratch.
    MAX_GATHERED_BYTES = 1 << 25


cdef inline Py_ssize_t ceil_divide(Py_ssize_t total, Py_ssize_t size) noexcept:
    return (total + size - 1) // size


# A file uses only those listed before it.
include "segments.pxi"
include "requests.pxi"
include "codes.pxi"
include "tree.pxi"
include "building.pxi"
include "planning.pxi"
include "sharpening.pxi"
include "searching.pxi"
include "adapting.pxi"


cdef class Searcher:
    """Segments to search. The first one changes its form as queries repay that.

    The answers stay the same, so it does not matter which form a concurrent search sees.
    """

    cdef readonly tuple segments, shape
    cdef readonly Py_ssize_t next_index
    cdef readonly Settings settings
    cdef Py_ssize_t queries_seen, next_trial

    def __cinit__(self, tuple segments, Py_ssize_t next_index, Settings settings):
        cdef Segment first = segments[0]
        self.segments, self.next_index, self.settings = segments, next_index, settings
        self.shape = count_alive(segments), first.rows.shape[1]
        self.next_trial = first_trial(first)

    @classmethod
    def build(cls, data, Settings settings, bint copy, Py_ssize_t n_queries):
        """Build what `n_queries` would repay. More is built if more come."""
        cdef cnp.ndarray rows = read_rows(data, "data", settings.code)
        mapping = memory_map_of(rows)
        if mapping is not None and memoryview(mapping).readonly:
            copy = False
        return cls(build_segments(rows, 0, settings, copy, n_queries), rows.shape[0], settings)

    @staticmethod
    def search_once(queries, data, k, Settings settings):
        cdef cnp.ndarray rows = read_rows(data, "data", settings.code)
        queries = read_rows(queries, "queries", settings.code, (<object>rows).shape)
        cdef Request request = Request(queries, check_k(k, rows.shape[0]))
        segments = build_segments(rows, 0, settings, False, request.n_queries, request.n_wanted)
        return Searcher(segments, rows.shape[0], settings).find(request)

    @property
    def dtype(self):
        return np.result_type(*[segment.rows.dtype for segment in self.segments])

    cpdef read(self, values, name):
        return read_rows(values, name, self.settings.code, self.shape)

    def find_nearest(self, values, k):
        queries = Searcher.read(self, values, "queries")
        return Searcher.find(self, Request(queries, check_k(k, self.shape[0])))

    cpdef find(self, Request request):
        cdef Searcher allowed
        try:
            if request.mask is None:
                self.adapt(request)
            elif (allowed := self.gathered(request)) is not None:
                return allowed.find(request.unmasked())
            found = find_in(self.segments, self.settings, request)
        except _kernels.active.BadValue:
            # Rows that are streamed are checked only as they are read.
            suspects = [(request.queries, "queries", 0)] if request.own is None else []
            name_bad_value(*suspects, *[(s.rows, "data", s.first_index) for s in self.segments])
        if self.settings.code == SQEUCLIDEAN or self.settings.code == INNER_PRODUCT:
            _kernels.active.refuse_underflow(found[0])
        return found

    cdef int adapt(self, Request request) except -1:
        self.queries_seen += request.n_queries
        if request.n_queries and self.queries_seen >= self.next_trial:
            self.next_trial = 2 * self.queries_seen
            first = faster_form(self.segments[0], self.settings, request, self.queries_seen)
            self.segments = with_first(self.segments, first)
        return 0

    cdef Searcher gathered(self, Request request):
        """Just the rows that the mask allows, if they are few and this search repays the copy."""
        cdef tuple segments = self.segments
        cdef Segment segment
        if not request.allowed_share or not gathering_pays(segments, self.settings, request):
            return None
        n_rows, n_features = self.shape
        # Beside its cells, a row may come to need a tree's 4 bytes a cell and a few indices.
        size = request.allowed_share * n_rows * (n_features * (self.dtype.itemsize + 4) + 32)
        if size > MAX_GATHERED_BYTES or not segments[0].store.is_checked:
            return None
        rows, indices = join([segment.allowed_by(request.mask) for segment in segments])
        segments = build_segments(
            rows, indices, self.settings, False, request.n_queries, request.n_wanted
        )
        return Searcher(segments, self.next_index, self.settings)
