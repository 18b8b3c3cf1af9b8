# Giving one search 16-bit codes, where the bytes would leave it too many rows to verify.

cdef enum:
    # A trial takes a few queries through the first rows: an eighth, or TRIAL_CELLS if that is more.
    BYTE_TRIAL_QUERIES = 4
    MAX_TRIAL_PARTS = 8
    MIN_SEARCH_IN_TRIALS = 64  # the search has to be this many times as long

TRIAL_CELLS, MIN_TIME_TO_TRY = 2**20, 10**6
# Rows that are packed as a search goes take this much longer in 16 bits.
cdef double SECOND_BYTE_PACKING = 0.3
# Under a stricter mask, most of the codes would be packed in vain.
cdef double MIN_ALLOWED_SHARE = 0.5


cdef Segment sharpened(Segment segment, Settings settings, Request request):
    """The segment with 16-bit codes, if this search would repay them, or else as it is."""
    cdef cnp.ndarray rows = segment.rows
    cdef Py_ssize_t n_queries = request.n_queries, k = request.n_wanted or TYPICAL_IN_RADIUS
    if n_queries < MIN_QUERIES_TO_SHARE_CODES or request.allowed_share < MIN_ALLOWED_SHARE:
        return segment
    store = segment.store
    if segment.components is not None or not store.can_sharpen:
        return segment
    cdef double packing = costs.pack(rows.shape[0], rows.shape[1]), setup
    cdef bint has_codes = store.codes is not None
    cdef bint at_once = has_codes and has_room_to_lend(count_cells(rows), settings)
    if at_once:
        setup = (packing + costs.HAND_OFF) / n_queries
    else:
        setup = packing / min(n_queries, AMPLE_STRETCH) * (1 if has_codes else SECOND_BYTE_PACKING)
    cdef bint pays = shorts_pay(rows, settings.code, least_waste(k), setup)
    if not pays and has_codes:
        pays = shorts_pay(rows, settings.code, tried_waste(segment, settings.code, request), setup)
    if not pays:
        return segment
    store = store.copy(False)
    store.sharpen()
    if at_once:
        add_codes(store, rows, settings.code, k, costs.threads_for(packing, settings.n_threads))
    return segment.with_store(store)


cdef bint has_room_to_lend(double n_cells, Settings settings) except -1:
    """Each thread brings its own allowance of scratch. Counting them takes a system call."""
    room = MAX_LENT_SHORTS
    return n_cells <= room or n_cells <= room * resolve_threads(settings.n_threads)


cdef double tried_waste(Segment segment, Metric metric, Request request) except -1:
    """The rows that a query would verify in vain, or 0 if the search is too short for a trial."""
    cdef cnp.ndarray rows = segment.rows
    if request.n_queries * costs.sweep(metric, rows.shape[0], rows.shape[1]) < MIN_TIME_TO_TRY:
        return 0
    k = request.k
    n_parts = max(1, min(MAX_TRIAL_PARTS, rows.size // TRIAL_CELLS, k or MAX_TRIAL_PARTS))
    if request.n_queries * n_parts < MIN_SEARCH_IN_TRIALS * BYTE_TRIAL_QUERIES:
        return 0
    cdef Request some = request.spaced(ceil_divide(request.n_queries, BYTE_TRIAL_QUERIES))
    cdef Segment head = new_segment(segment.store.head(len(rows) // n_parts), 0)
    search = Request(some.queries, k and k // n_parts, some.radii).new_search((head,))
    search.run(TRY_BYTES)
    return search.rows_visited * n_parts / some.n_queries
