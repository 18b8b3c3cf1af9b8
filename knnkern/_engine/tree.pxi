# Judging whether a kd-tree would beat the scan.

cdef enum:
    # `auto` tries no tree on more columns than this, and needs no trial up to the second number.
    MAX_TREE_COLUMNS = 48
    SURE_COLUMNS = 3
    MIN_TREE_QUERIES = 32
    MIN_TREE_ROWS = 256
    # A trial takes a quarter of the rows, within these limits.
    MAX_TRIAL_ROWS = 2048
    MIN_TRIAL_ROWS = 512
    TREE_TRIAL_QUERIES = 24
    TREE_TRIAL_K = 8

# A trial foretells only roughly, so its tree has to promise this share of the scan's time.
cdef double WORTHWHILE_TREE = 0.75


cdef double count_rows_visited(store) except -1:
    """How many rows a search of this store's tree scores, for a query like its rows."""
    if store.tree_order is None:
        return 0
    cdef Segment segment = new_segment(store, 0)
    cdef Request trial = Request(
        spaced_sample(segment.rows, TREE_TRIAL_QUERIES), min(TREE_TRIAL_K, segment.n_alive)
    )
    search = trial.new_search((segment,))
    search.run(PREFER_TREE)
    return <double>search.rows_visited / trial.n_queries


cdef bint tree_pays(cnp.ndarray rows, Settings settings, double n_queries) except -1:
    """Whether building and walking a tree beats the scan, for so many queries."""
    cdef Metric metric = settings.code
    cdef double n_rows = rows.shape[0], n_features = rows.shape[1]
    if n_queries < MIN_TREE_QUERIES or n_features > MAX_TREE_COLUMNS or not suits_tree(metric):
        return False
    if n_features == 1 and metric == COSINE:
        return True  # there are three directions, and a tree keeps equal rows together
    if n_rows < MIN_TREE_ROWS:
        return False
    cdef double scan = costs.sweep(metric, n_rows, n_features) * n_queries
    cdef double planting = costs.plant(n_rows, n_features)
    # Directions can be closer than float32 resolves, and then a tree prunes nothing.
    cdef bint is_sure = n_features <= SURE_COLUMNS and (
        metric != COSINE or cnp.PyArray_ITEMSIZE(rows) == 1
    )
    if not is_sure:
        scan *= WORTHWHILE_TREE
        planting += 2 * costs.plant(trial_rows(rows.shape[0]), n_features)
    cdef double budget = (scan + costs.pack(n_rows, n_features) - planting) / n_queries
    if budget < costs.walk(<double>_kernels.active.TREE_LEAF_ROWS * min(n_features, 6), n_features):
        return False
    return is_sure or costs.walk(foretell_rows_visited(rows, settings), n_features) < budget


cdef inline Py_ssize_t trial_rows(Py_ssize_t n_rows) noexcept:
    return min(n_rows, max(MIN_TRIAL_ROWS, min(n_rows // 4, MAX_TRIAL_ROWS)))


cdef double foretell_rows_visited(cnp.ndarray rows, Settings settings) except -1:
    cdef cnp.ndarray sample = rows[:: ceil_divide(rows.shape[0], trial_rows(rows.shape[0]))]
    store = new_store(sample, settings, False)
    store.fit(sample)
    store.plant(1)
    cdef double visited = count_rows_visited(store), n_sampled = sample.shape[0]
    # A tree that prunes nothing grows with the rows; one that prunes well hardly does.
    return visited * (rows.shape[0] / n_sampled) ** (0.9 * visited / n_sampled)
