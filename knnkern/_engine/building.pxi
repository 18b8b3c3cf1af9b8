# Making rows into segments, with the codes or the tree that their queries will repay.

# The kernels number a segment's rows in 32 bits.
MAX_ROWS = 2**31 - 2**10
# A memory map gets codes or a tree only where those are small. Otherwise it is streamed in
# slices, which stay in the page cache while all the queries see them.
MAX_MAPPED_CODE_BYTES, MAX_MAPPED_TREE_BYTES, SLICE_BYTES = 2**26, 2**29, 2**29


cdef bint wants_tree(
    cnp.ndarray rows, Settings settings, bint is_mapped, double n_queries
) except -1:
    if settings.method != AUTO or has_few_rows(rows):
        return rows.shape[0] > 0 and settings.method == KD_TREE
    if is_mapped and rows.shape[0] * (8.0 * rows.shape[1] + 24) > MAX_MAPPED_TREE_BYTES:
        return False
    return tree_pays(rows, settings, n_queries)


cpdef tuple build_segments(
    cnp.ndarray rows, indices, Settings settings, bint copy, Py_ssize_t n_queries,
    Py_ssize_t only_k=0,
):
    """Make rows searchable, with what `n_queries` would repay, perhaps for one search at `only_k`.

    `indices` are the rows' own, or the first of consecutive ones.
    """
    cdef tuple segments = ()
    try:
        if rows.shape[0] <= <Py_ssize_t>MAX_ROWS:
            return build_part(rows, indices, settings, copy, n_queries, only_k)
        for part, its_indices in cut_up(rows, indices, ceil_divide(rows.shape[0], MAX_ROWS)):
            segments += build_part(part, its_indices, settings, copy, n_queries, 0)
        return segments
    except _kernels.active.BadValue:
        name_bad_value((rows, "data", 0))


cdef list cut_up(rows, indices, Py_ssize_t n_parts):
    return [
        (rows[start:stop], indices[start:stop] if cnp.PyArray_Check(indices) else indices + start)
        for start, stop in split(len(rows), n_parts)
    ]


cdef tuple build_part(
    cnp.ndarray source, indices, Settings settings, bint copy, Py_ssize_t n_queries,
    Py_ssize_t only_k,
):
    cdef bint is_mapped = not copy and memory_map_of(source) is not None
    cdef bint tree = wants_tree(source, settings, is_mapped, n_queries)
    if not tree and is_mapped and count_cells(source) > MAX_MAPPED_CODE_BYTES:
        slices = cut_up(source, indices, ceil_divide(cnp.PyArray_NBYTES(source), SLICE_BYTES))
        return tuple([
            planned(unpacked_store(rows, settings, EXPECTED_QUERIES), its_indices, n_queries)
            for rows, its_indices in slices
        ])
    if only_k and not tree and packs_as_it_goes(source, n_queries, only_k):
        return (planned(unpacked_store(source, settings, n_queries), indices, n_queries),)
    cdef double time = (
        costs.pack(source.shape[0], source.shape[1]) if n_queries
        else costs.copy(count_cells(source))
    )
    cdef Py_ssize_t n_threads = costs.threads_for(time, settings.n_threads)
    cdef cnp.ndarray held = source
    if not is_mapped:
        held = _kernels.active.as_bytes_if_lossless(source, n_threads)
        if held is not source:
            source = held
        elif copy or not is_plain(source):
            held = cnp.PyArray_EMPTY(2, source.shape, cnp.PyArray_TYPE(source), 0)
    store = new_store(held, settings, True)
    equip(store, source, settings, n_queries, tree, n_threads, only_k)
    return (planned(store, indices, n_queries),)


cdef bint wants_codes(cnp.ndarray rows, Settings settings, bint tree) except -1:
    # Between a few columns and many, large batches can prefer the scan to the tree.
    if tree and (settings.method == KD_TREE or rows.shape[1] <= SURE_COLUMNS):
        return False
    return not has_few_rows(rows)


cdef int equip(
    store, cnp.ndarray source, Settings settings, Py_ssize_t n_queries, bint tree,
    Py_ssize_t n_threads, Py_ssize_t only_k,
) except -1:
    """Fill a store's rows from `source`, and give it the codes and the tree that it lacks."""
    cdef bint screened = repay_fitting(store, n_queries)
    if (screened or tree) and not store.is_fitted:
        store.fit(source)
    if store.codes is None:
        if screened and wants_codes(source, settings, tree):
            add_codes(store, source, settings.code, only_k, n_threads)
        elif not tree or store.rows is not source:
            store.fill(source, n_threads)
    if tree:
        store.plant(costs.threads_to_plant(source, settings.n_threads))
    return 0


cdef Segment planned(store, indices, Py_ssize_t n_queries):
    cdef Segment segment = new_segment(store, indices)
    segment.rows_visited, segment.planned_for = count_rows_visited(store), n_queries
    return segment


cdef unpacked_store(cnp.ndarray rows, Settings settings, Py_ssize_t n_queries):
    """A store that reads nothing but a sample now; each search checks what it reads."""
    store = new_store(rows, settings, False)
    if repay_fitting(store, n_queries):
        store.fit(rows, max(32, n_queries))  # the more queries, the more a good fit repays
    return store
