# Forms of a segment that only many queries repay, and so are not built with it.


cdef inline Py_ssize_t fewest_for_components(cnp.ndarray rows) except -1:
    if rows.shape[0] >= <Py_ssize_t>components.MIN_ROWS and rows.shape[1] in components.COLUMNS:
        return components.MIN_QUERIES
    return PY_SSIZE_T_MAX


def first_trial(Segment segment):
    """The number of queries after which `faster_form` could first find one."""
    if not segment.store.is_checked:
        return PY_SSIZE_T_MAX
    cdef Py_ssize_t fewest = segment.store.fewest_to_screen
    return min(max(2 * segment.planned_for + 1, fewest), fewest_for_components(segment.rows))


def faster_form(Segment segment, Settings settings, Request request, Py_ssize_t n_queries):
    """The segment with codes, a tree or principal components, if so many queries repay them."""
    if segment.rows_visited or segment.components is not None:
        return segment
    if n_queries > 2 * segment.planned_for:
        segment = equipped(segment, settings, request, n_queries)
    if segment.rows_visited or n_queries < fewest_for_components(segment.rows):
        return segment
    if segment.store.codes is None:
        return segment
    find_limits = functools.partial(last_distances, segment, settings, request)
    chosen = components.try_components(
        segment.rows, settings.metric, n_queries, request.queries, find_limits, settings.n_threads
    )
    return segment.with_components(chosen) if chosen else segment


cdef Segment equipped(Segment segment, Settings settings, Request request, Py_ssize_t n_queries):
    cdef cnp.ndarray rows = segment.rows
    cdef bint tree = wants_tree(rows, settings, memory_map_of(rows) is not None, n_queries)
    store = segment.store
    if not tree and (store.codes is not None or not repay_fitting(store, n_queries)):
        return segment
    store = store.copy(True)
    segment = segment.with_store(store)
    cdef bint is_first = n_queries == request.n_queries  # and so may be the only search
    if is_first and not tree and packs_as_it_goes(rows, n_queries, request.n_wanted or 1):
        store.fit(rows)
        return segment
    cdef double packing = costs.pack(rows.shape[0], rows.shape[1])
    cdef Py_ssize_t n_threads = costs.threads_for(packing, settings.n_threads)
    equip(store, rows, settings, n_queries, tree, n_threads, 0)
    segment.rows_visited = count_rows_visited(store)
    return segment


def last_distances(Segment segment, Settings settings, Request request, queries):
    """The distance of each query's last neighbour, in a search like `request`."""
    if request.radii is not None:
        return np.full(len(queries), np.clip(request.radii.max(), 0, MAX_MAGNITUDE))
    cdef Py_ssize_t k = min(request.n_wanted, segment.n_alive)
    return find_in((segment,), settings, Request(queries, k))[0][:, k - 1]
