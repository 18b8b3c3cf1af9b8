# Whether a store's rows get codes, and of how many bits.

cdef enum:
    # Rows too few to screen are fitted only for a batch to be ranked abreast.
    MIN_QUERIES_FOR_FEW_ROWS = 128
    # Fewer pairs of cells are measured directly. Each row costs as much as some more cells.
    MIN_PAIRS_TO_FIT = 1 << 16
    ROW_OVERHEAD = 32
    # Codes that fit the cache are cheap to keep, and then threads can share out the queries.
    MAX_CACHED_CELLS = 1 << 22
    MIN_QUERIES_TO_SHARE_CODES = 12
    # Fewer cells are packed again sooner than they are kept.
    MIN_SHARED_CELLS = 1 << 14
    # Narrower rows are swept as quickly through a finer screen than the codes that are kept.
    MIN_SHARED_WIDTH = 3
    # Where columns are contiguous, reading one row costs as much as copying this many.
    COLUMN_READ_COST = 8
    # An index has a byte a cell for codes, so only a tiny one keeps 16 bits.
    MAX_KEPT_SHORTS = 1 << 15
    EXPECTED_K = 10  # of an index's searches
    # A box that proved too small is fitted again, to this many cells.
    MAX_REFIT_CELLS = 1 << 27

# Fewer rows get neither codes nor a tree.
MIN_SCREENED_ROWS = _kernels.active.MIN_SCREENED_ROWS
# For fewer queries, a lone search packs as it goes, unless the codes fit the cache.
MIN_QUERIES_TO_KEEP_CODES = 192
# Codes that are packed for one search count as its scratch.
MAX_LENT_SHORTS = 3 * 2**22


cdef inline bint has_few_rows(cnp.ndarray rows) except -1:
    return rows.shape[0] < <Py_ssize_t>MIN_SCREENED_ROWS


def repay_fitting(store, double n_queries):
    cdef cnp.ndarray rows = store.rows
    if n_queries * rows.shape[0] * (rows.shape[1] + ROW_OVERHEAD) < MIN_PAIRS_TO_FIT:
        return False
    if has_few_rows(rows):
        return n_queries >= MIN_QUERIES_FOR_FEW_ROWS
    return n_queries >= <double>store.fewest_to_screen


cdef bint packs_as_it_goes(cnp.ndarray rows, double n_queries, double k) except -1:
    """Whether a lone search has too few queries to keep codes for, or to copy scattered cells."""
    cdef bint by_column = abs(rows.strides[0]) < abs(rows.strides[1])
    cdef double n_read = n_queries * k * (COLUMN_READ_COST if by_column else 1)
    if not is_plain(rows) and n_read > rows.shape[0]:
        if n_queries >= <double>_kernels.active.FEWEST_TO_PACK:
            return False
    cdef bint is_cached = MIN_SHARED_CELLS <= count_cells(rows) <= MAX_CACHED_CELLS
    if is_cached and rows.shape[1] >= MIN_SHARED_WIDTH and n_queries >= MIN_QUERIES_TO_SHARE_CODES:
        return False
    return n_queries < <double>MIN_QUERIES_TO_KEEP_CODES


cdef int add_codes(
    store, cnp.ndarray source, Metric metric, Py_ssize_t only_k, Py_ssize_t n_threads
) except -1:
    """Fill a fitted store from `source`, with codes to keep or for one search at `only_k`."""
    cdef cnp.ndarray rows = store.rows
    cdef double room = <double>MAX_LENT_SHORTS if only_k else MAX_KEPT_SHORTS
    if rows.shape[1] <= <Py_ssize_t>_kernels.active.MAX_CODED_COLUMNS:
        if count_cells(rows) <= room and store.can_sharpen:
            if shorts_pay(rows, metric, least_waste(only_k or EXPECTED_K), 0):
                store.sharpen()
        store.allocate_codes()
    store.fill(source, n_threads)
    if store.has_outliers:
        store.fit(rows, MAX_REFIT_CELLS // rows.shape[1])
        store.fill(rows, n_threads)
    return 0


cdef bint shorts_pay(cnp.ndarray rows, Metric metric, double wasted, double setup) except -1:
    """Whether they spare a query more verifying than their longer sweep and `setup` cost it."""
    cdef double spared = wasted * costs.verify_among(metric, rows)
    return count_cells(rows) * costs.sweep_of_a_second_byte() + setup < spared


cdef double least_waste(double k):
    """Even on data that suits them, bytes let about this many rows too many through."""
    return (1 + 0.4 * k) * (1.5 if costs.level().narrows_queries else 1)
