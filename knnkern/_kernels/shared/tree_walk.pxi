# Searching the kd-tree. It is the float32 screen with pruning: a subtree is skipped when the
# score of the nearest corner of its cell already exceeds the query's limit.

cdef struct Walk:
    Worker* worker
    Query* query
    const Tree* tree
    const float* code
    double* gaps  # from the query to the current cell, along each column


cdef inline double widen_gap(Norm norm, double score, double old, double new) noexcept nogil:
    if norm == SQUARES:
        return score + (new * new - old * old)
    return score + (new - old) if norm == ABSOLUTES else max(score, new)


cdef int visit_leaf(Walk* walk, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef Worker* w = walk.worker
    cdef Query* q = walk.query
    cdef Py_ssize_t first = start - start % LANES
    w.rows_visited += stop - start
    while first < stop:
        w.tile.strips = walk.tree.strips + first // LANES * w.screen.strip_bytes
        if sweep(&w.tile, &w.screen, 0, 1) == 0:
            collect(
                w, q, 0, w.tile.hits[0] & first_lanes(stop - first) & ~first_lanes(start - first),
                first, NULL,
            )
        first += PANEL_ROWS
    if q.count >= q.tighten_at:
        tighten(w, q)
        w.tile.limits[0] = q.tile_limit
    return 0


cdef int visit_twins(Walk* walk, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """Equal rows, in ascending order: one stands for all, and only the first k can count."""
    cdef Worker* w = walk.worker
    cdef Query* q = walk.query
    cdef Py_ssize_t n_wanted = w.k
    cdef int64_t index
    w.tile.strips = walk.tree.strips + start // LANES * w.screen.strip_bytes
    if q.gave_up or sweep(&w.tile, &w.screen, 0, 1) or not w.tile.hits[0] >> start % LANES & 1:
        return 0
    w.chosen[0] = w.order[start]
    verify(w, q, &w.segment.shelf.rows, 1)
    cdef double distance = w.distances[0]
    if distance <= q.best.limit:
        expect(&q.best, min(stop - start, n_wanted))
    while start < stop and n_wanted:
        if is_allowed(w, w.order[start]):
            index = index_of(w.segment, w.order[start])
            if not offer(&q.best, distance, index, &w.buffers[SORT_BUFFER]):
                break
            n_wanted -= 1
        start += 1
    w.rows_visited += LANES
    take_stock(w, q)
    w.tile.limits[0] = q.tile_limit
    return 0


cdef int visit(
    Walk* walk, const Node* node, Py_ssize_t start, Py_ssize_t stop, double score
) except -1 nogil:
    if stop - start <= LEAF_ROWS:
        return visit_leaf(walk, start, stop)
    if node.column == TWINS:
        return visit_twins(walk, start, stop)
    cdef double value = walk.code[node.column], old = walk.gaps[node.column], gap, child_score
    cdef bint right = value - node.left_high > node.right_low - value
    cdef int turn
    for turn in range(2):
        gap = max(old, node.right_low - value if right else value - node.left_high)
        child_score = widen_gap(walk.worker.screen.norm, score, old, gap)
        if child_score <= walk.query.limit:
            walk.gaps[node.column] = gap
            if right:
                visit(walk, node + node.right, node.middle, stop, child_score)
            else:
                visit(walk, node + 1, start, node.middle, child_score)
        right = not right
    walk.gaps[node.column] = old
    return 0


cdef Py_ssize_t walk_tree(Worker* w, Query** batch, Py_ssize_t n_queries) except -1 nogil:
    """Search the segment's tree. Return how many queries gave up; they come first."""
    cdef const Shelf* shelf = w.segment.shelf
    cdef Py_ssize_t i, j, n = shelf.rows.n_features
    cdef const float* box = shelf.tree.box
    cdef double score, visited
    cdef Walk walk
    begin_screen(w, &shelf.screens[<int>SINGLES], batch, n_queries, 1)
    w.in_order, w.rows_seen, w.tile.single = False, shelf.rows.n, True
    w.order = shelf.tree.order
    w.interval = 2 + min(w.k // 2, w.capacity)  # an early limit prunes
    walk.worker, walk.tree, walk.code = w, &shelf.tree, <const float*>batch[0].probe.code
    walk.gaps = <double*>reserve(&w.buffers[ROW_BUFFER], n * sizeof(double))
    w.tile.queries[0] = batch[0].probe.code
    for i in range(n_queries):
        walk.query = batch[i]
        begin_query(w, batch[i])
        # With no direction, all rows tie. A scan meets the first at once, as do a column's twins.
        if batch[i].probe.nearest and n > 1:
            batch[i].gave_up = True
            continue
        batch[i].tighten_at = min(w.k, w.capacity)
        score, visited = 0, w.rows_visited
        for j in range(n):
            walk.gaps[j] = max(0, <double>box[j] - walk.code[j], <double>walk.code[j] - box[n + j])
            score = widen_gap(w.screen.norm, score, 0, walk.gaps[j])
        while True:
            w.tile.limits[0] = batch[i].tile_limit
            visit(&walk, shelf.tree.nodes, 0, shelf.rows.n, score)
            drain(w, batch[i])
            if not guessed_wrong(w, batch[i]):
                break
        spend(w.seat, (w.rows_visited - visited) * (1 + n / 16))
        if batch[i].gave_up:
            w.rows_visited = visited + shelf.rows.n
    return bring_forward(w, batch, n_queries, starts_afresh)
