# What one search asks for.


@cython.final
@cython.no_gc
cdef class Request:
    cdef readonly object queries, k, radii, mask
    cdef readonly object own  # the index that each query must not find
    cdef readonly object advance  # told of queries done
    cdef double allowed_share  # of the live rows, by the mask
    cdef Py_ssize_t n_queries
    cdef Py_ssize_t n_wanted  # the neighbours that each query will get; 0 within a radius

    def __cinit__(self, queries, k, radii=None, mask=None, own=None, double allowed_share=1,
                  advance=None):
        self.queries, self.k, self.radii, self.mask, self.own = queries, k, radii, mask, own
        self.allowed_share, self.advance = allowed_share, advance
        self.n_queries, self.n_wanted = len(queries), k if radii is None else 0

    cpdef Request part(self, slice some, queries=None):
        return Request(
            self.queries[some] if queries is None else queries, self.k,
            None if self.radii is None else np.ascontiguousarray(self.radii[some]), self.mask,
            None if self.own is None else np.ascontiguousarray(self.own[some]),
            self.allowed_share, self.advance,
        )

    cdef Request within(self, radii, advance):
        return Request(
            self.queries, self.k, radii, self.mask, self.own, self.allowed_share, advance
        )

    cdef Request unmasked(self):
        return Request(self.queries, self.k, self.radii, None, self.own, 1, self.advance)

    cdef Request spaced(self, Py_ssize_t gap):
        return self.part(slice(None, None, gap))

    cdef new_search(self, tuple segments):
        return _kernels.active.Search(
            segments, self.queries, self.k, self.radii, self.mask, self.own, self.allowed_share
        )
