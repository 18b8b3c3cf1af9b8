# Segments: immutable runs of rows, each with its own codes or tree.


@cython.final
@cython.no_gc
cdef class Segment:
    # The kernels read these four.
    cdef readonly object store
    cdef readonly Py_ssize_t first_index
    cdef readonly object indices  # ascending; None if they count up from first_index
    cdef readonly object alive  # None if no row was removed
    cdef readonly cnp.ndarray rows  # the store's
    cdef readonly Py_ssize_t n_alive
    cdef readonly double rows_visited  # by a query in the tree, if there is one
    cdef readonly object components  # in place of the store's own codes
    cdef Py_ssize_t planned_for  # queries

    cdef Segment with_store(self, store):
        """A copy on a store of the same rows. A tree stays with its own store."""
        cdef Segment other = new_segment(store, self.first_index)
        other.indices, other.alive, other.n_alive = self.indices, self.alive, self.n_alive
        other.components, other.planned_for = self.components, self.planned_for
        other.rows_visited = self.rows_visited if store is self.store else 0
        return other

    def with_components(self, components):
        cdef Segment other = self.with_store(self.store.copy(with_codes=False))
        other.components = components
        return other

    def without(self, places):
        cdef Segment other = self.with_store(self.store)
        other.alive = np.ones(len(self.rows), bool) if self.alive is None else self.alive.copy()
        other.alive[places] = False
        other.n_alive = np.count_nonzero(other.alive)
        return other

    def live_indices(self):
        indices = self.indices
        if indices is None:
            indices = np.arange(self.first_index, self.first_index + len(self.rows), dtype=np.int64)
        return indices if self.alive is None else indices[self.alive]

    def live_rows(self):
        return self.rows if self.alive is None else self.rows[self.alive]

    cdef tuple allowed_by(self, mask):
        """A copy of the live rows that the mask allows, and their indices."""
        first, indices = self.first_index, self.indices
        allowed = mask[first : first + len(self.rows)] if indices is None else mask[indices]
        places = np.flatnonzero(allowed if self.alive is None else allowed & self.alive)
        return self.rows[places], places + first if indices is None else indices[places]


cdef Segment new_segment(store, indices):
    """`indices` are the rows' own, or the first of consecutive ones."""
    cdef Segment segment = Segment.__new__(Segment)
    segment.store, segment.rows = store, store.rows
    segment.n_alive = segment.rows.shape[0]
    if not cnp.PyArray_Check(indices):
        segment.first_index = indices
    elif segment.n_alive:
        segment.first_index = indices[0]
        if indices[segment.n_alive - 1] - indices[0] >= segment.n_alive:
            segment.indices = np.array(indices)
    return segment


cdef Py_ssize_t count_alive(tuple segments) except -1:
    cdef Segment segment
    cdef Py_ssize_t n_alive = 0
    for segment in segments:
        n_alive += segment.n_alive
    return n_alive


cdef tuple with_first(tuple segments, Segment first):
    return segments if first is segments[0] else (first,) + segments[1:]


cdef inline double count_cells(cnp.ndarray rows) noexcept:
    return <double>rows.shape[0] * rows.shape[1]


cdef new_store(cnp.ndarray rows, Settings settings, bint is_checked):
    return _kernels.active.Store(rows, <int>settings.code, settings.metric.p, is_checked)
