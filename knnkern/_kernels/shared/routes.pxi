# Taking a batch of queries through one segment, by the cheapest route that filters well.

# As `patience_before`, where much has to be set up anew for the next screen.
cdef double TREE_PATIENCE = 1 / 24.0, COMPONENT_PATIENCE = 1 / 4.0, ENDLESS_PATIENCE = 2
cdef double TRIAL_PATIENCE = 1 / 16.0
cdef double MASK_TIME = 1  # nanoseconds to look a row up in the mask

cpdef enum Route:
    # The planner picks one of the first three. A trial only counts what the bytes let through,
    # and its results are void. The others allow one route only, for tests.
    PREFER_TREE, PREFER_SCAN, PREFER_ABREAST, TRY_BYTES,
    ONLY_NARROW, ONLY_BYTES, ONLY_SHORTS, ONLY_SINGLES, ONLY_DOUBLES, ONLY_DIRECT


cdef Py_ssize_t try_screen(
    Worker* w, const Screen* s, const Screen* finer, const Codes* codes, Query** batch,
    Py_ssize_t n, Py_ssize_t start, Py_ssize_t stop,
) except -1 nogil:
    """`scan`, unless this screen has been failing and a `finer` one follows."""
    cdef int record = NARROW_BYTES if s.narrow and s.lossless else <int>s.precision
    if not n or (finer and pass_over(w.segment.shelf, record)):
        return n
    if not finer:
        w.patience = ENDLESS_PATIENCE
    elif finer.precision == s.precision:  # it needs no packing, and verifies nothing
        w.patience = sweep_time(s, 1) / (HIT_TIME + measuring_time(&w.ruler, 1))
    else:
        w.patience = patience_before(w, finer, n)
    cdef Py_ssize_t n_left = scan(w, s, codes, batch, n, start, stop)
    note_failures(w.segment.shelf, record, n_left, n)
    return n_left


cdef inline int next_finer(const Shelf* shelf, int precision) noexcept nogil:
    return precision + 1 if offers(shelf, precision + 1) else min(precision + 2, <int>DOUBLES)


cdef inline bint is_outdone(const Shelf* shelf, int precision) noexcept nogil:
    """On a column or two, a finer screen can take no more room. Cosine's floats pack slowly."""
    cdef const Screen* s = &shelf.screens[precision]
    cdef const Screen* finer = &shelf.screens[next_finer(shelf, precision)]
    if s.lossless or not is_whole(finer.precision if shelf.metric == COSINE else s.precision):
        return False
    return finer.strip_bytes <= s.strip_bytes


cdef inline bint repacking_pays(const Worker* w, Py_ssize_t n_queries) noexcept nogil:
    """Whether to pack just the rows that a mask allows, in place of the kept codes."""
    cdef const Screen* kept = coded_screen(<Shelf*>w.segment.shelf)
    cdef double spared = (1 - w.allowed_share) * n_queries * sweep_time(kept, 1)
    return spared > MASK_TIME + 2 * w.allowed_share * packing_time(w, 1)


cdef Py_ssize_t scan_screens(
    Worker* w, Route route, int coarsest, Query** batch, Py_ssize_t n, Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    """Pass the queries that give up on to ever finer screens, and return how many are left."""
    cdef const Shelf* shelf = w.segment.shelf
    cdef Codes kept = Codes(shelf.codes, shelf.biases, NULL, 0)
    cdef const Codes* codes
    cdef const Screen* finer
    cdef int precision, fewest, finest = DOUBLES
    cdef bint forced = route >= ONLY_NARROW
    cdef Screen s
    if shelf.rows.n < MIN_SCREENED and not forced:
        return n
    if forced:
        coarsest = finest = max(0, <int>route - <int>ONLY_BYTES)
    for precision in range(coarsest, min(finest, <int>DOUBLES) + 1):
        codes = NULL
        if precision == <int>shelf.coarsest and shelf.codes and not repacking_pays(w, n):
            codes = &kept
        fewest = queries_to_pack(&shelf.rows, shelf.metric, <Precision>precision)
        if (n < fewest and not codes and not forced) or not offers(shelf, precision):
            continue
        if precision < finest and not codes and is_outdone(shelf, precision):
            continue
        s = shelf.screens[precision]
        s.top = s.top if codes else 255  # it is known only of the kept codes
        s.narrow = narrowing_pays(&s, stop - start, w.k)
        if forced:
            s.narrow = route == ONLY_NARROW and uses_dot(&s)
        elif s.narrow and s.lossless:  # the whole bytes follow, as they score such rows exactly
            n = try_screen(w, &s, &shelf.screens[precision], codes, batch, n, start, stop)
            s.narrow = False
        finer = NULL
        # A finer screen is no help to Minkowski, whose bound is loose by nature.
        if precision < finest and w.ruler.metric != MINKOWSKI:
            finer = &shelf.screens[next_finer(shelf, precision)]
        n = try_screen(w, &s, finer, codes, batch, n, start, stop)
    return n


cdef int count_waste(Worker* w, Query** batch, Py_ssize_t n) except -1 nogil:
    """Count as visited the rows that the kept bytes leave to be verified in vain."""
    cdef const Shelf* shelf = w.segment.shelf
    cdef Codes kept = Codes(shelf.codes, shelf.biases, NULL, 0)
    cdef Screen s = shelf.screens[<int>BYTES]
    cdef Py_ssize_t i
    s.narrow, w.patience = narrowing_pays(&s, shelf.rows.n, w.k), TRIAL_PATIENCE
    scan(w, &s, &kept, batch, n, 0, shelf.rows.n)
    for i in range(n):
        w.rows_visited += shelf.rows.n / 2.0 if batch[i].gave_up else batch[i].wasted
    return 0


cdef int search_segment(
    Worker* w, Route route, Query** batch, Py_ssize_t n, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef const Shelf* shelf = w.segment.shelf
    cdef int coarsest = shelf.coarsest
    cdef Screen s
    cdef Codes projections
    cdef bint is_entire = stop - start == shelf.rows.n
    w.aimed_at = -1
    if route == TRY_BYTES:
        return count_waste(w, batch, n)
    if route == PREFER_ABREAST and is_entire and can_go_abreast(shelf, w.k):
        n, route = scan_abreast(w, batch, n), PREFER_TREE  # which copes with the ties that are left
    if not n:
        return 0
    if route == PREFER_TREE and is_entire and shelf.tree.order:
        w.patience = TREE_PATIENCE
        n, coarsest = walk_tree(w, batch, n), DOUBLES
    elif w.components and w.segment == w.first_segment and route < ONLY_NARROW:
        # Its positions are not rows, so a query cannot give up on just a part of them.
        w.patience = COMPONENT_PATIENCE if is_entire else ENDLESS_PATIENCE
        projections = w.components.codes
        projections.home = w.components.homes[batch[0].number]
        s = w.components.screen
        s.narrow = narrowing_pays(&s, stop - start, w.k)
        n = scan(w, &s, &projections, batch, n, start, stop)
    n = scan_screens(w, route, coarsest, batch, n, start, stop)
    return scan_directly(w, batch, n, start, stop)
