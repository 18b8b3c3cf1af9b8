# Building a kd-tree over float32 codes. While it is built, each column's codes lie together, and
# so do the rows' numbers. Splits keep the rows' order, so those ascend within every node.

cdef enum:
    # A leaf that starts anywhere in a strip should still end within one sweep or two.
    LEAF_ROWS = 48
    SPLIT_SAMPLE_ROWS = 16
    TWINS = -1  # the column of a node that has no children, because its rows are all equal
    MAX_TREE_DEPTH = 200  # deeper nodes are halved by position, which bounds the recursion

cdef struct Node:
    # Rows before `middle` are the left child's. A child with LEAF_ROWS or fewer has no node;
    # otherwise the left one is the next node, and the right one is `right` nodes on.
    int32_t column, middle, right
    float left_high, right_low

cdef struct Records:  # each array may be read a vector past its end
    float* cells
    Py_ssize_t stride  # from one column to the next
    int32_t* order
    const Rows* rows
    Ruler* ruler
    Seat* seat

TREE_LEAF_ROWS = LEAF_ROWS


cdef inline float* column_at(const Records* records, Py_ssize_t j, Py_ssize_t start) noexcept nogil:
    return records.cells + j * records.stride + start


cdef inline float highest(const float* cells, Py_ssize_t n, float sign) noexcept nogil:
    """The lowest, for a sign of -1."""
    cdef Py_ssize_t i
    cdef float most = sign * cells[0]
    if n < LANES:
        for i in range(n):
            most = max(most, sign * cells[i])
        return sign * most
    cdef vf32 each = (<const vf32*>(cells + n - LANES))[0] * sign
    for i in range(n // LANES):
        each = max_f32(each, (<const vf32*>cells)[i] * sign)
    each = fold_lanes(&each, 1, 1, True)
    return sign * (<float*>&each)[0]


cdef inline bint choose_cut(
    const Records* records, Py_ssize_t start, Py_ssize_t n, bint by_sample, Node* node, float* cut
) noexcept nogil:
    """Halve the widest side of the rows' box, so that both children get some."""
    cdef Py_ssize_t i, j, gap = n // SPLIT_SAMPLE_ROWS
    cdef const float* cells
    cdef float low, high, widest = 0, its_low = 0, its_high = 0
    node.column = 0
    for j in range(records.rows.n_features):
        cells = column_at(records, j, start)
        if by_sample:
            low = high = cells[0]
            for i in range(1, SPLIT_SAMPLE_ROWS):
                low, high = min(low, cells[i * gap]), max(high, cells[i * gap])
        else:
            low, high = highest(cells, n, -1), highest(cells, n, 1)
        if high - low > widest:
            node.column, widest, its_low, its_high = j, high - low, low, high
    cut[0] = its_low + widest / 2
    if cut[0] >= its_high:
        cut[0] = its_low
    return widest > 0


cdef inline Py_ssize_t partition(
    int32_t* cells, const float* keys, Py_ssize_t n, float cut, int32_t* spare
) noexcept nogil:
    """Move the cells whose keys are at most `cut` to the front, and return how many there are."""
    cdef Py_ssize_t i, n_whole = n // LANES, n_left = 0
    cdef unsigned real = (1 << n % LANES) - 1
    cdef vi32 some, last = (<vi32*>cells)[n_whole]
    cdef unsigned left, last_left = at_most_f32((<const vf32*>keys)[n_whole], cut) & real
    # The last few go through `spare` too, so that no store passes the end.
    cdef Py_ssize_t n_spare = count_ones(last_left)
    (<vi32*>spare)[0] = compress(last, last_left)
    for i in range(n_whole):
        some, left = (<vi32*>cells)[i], at_most_f32((<const vf32*>keys)[i], cut)
        (<vi32*>(cells + n_left))[0] = compress(some, left)
        (<vi32*>(spare + n_spare))[0] = compress(some, left ^ EVERY_LANE)
        n_left, n_spare = n_left + count_ones(left), n_spare + LANES - count_ones(left)
    (<vi32*>(spare + n_spare))[0] = compress(last, last_left ^ real)
    memcpy(cells + n_left, spare, (n - n_left) * sizeof(int32_t))
    return n_left + count_ones(last_left)


cdef bint are_twins(const Records* records, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Whether these records, whose codes are equal, come from equal rows."""
    cdef const Rows* rows = records.rows
    cdef Py_ssize_t i, row_bytes = rows.n_features * rows.itemsize
    cdef const int32_t* order = records.order
    cdef const char* first = row_at(rows, order[start])
    if rows.dtype == U8 and records.ruler.metric != COSINE:
        return True
    as_measured(records.ruler, rows, order[start], records.ruler.query)
    for i in range(start + 1, stop):
        prefetch(row_at(rows, order[min(i + 16, stop - 1)]))
        if rows.plain and not memcmp(first, row_at(rows, order[i]), row_bytes):
            continue
        if not is_twin(records.ruler, rows, order[i]):
            return False
    return True


cdef int split(
    const Records* records, Py_ssize_t start, Py_ssize_t stop, int depth, Node* node
) except -1 nogil:
    cdef float cut = 0
    cdef Py_ssize_t j, n = stop - start, n_left = n // 2
    cdef bint can_cut = choose_cut(records, start, n, True, node, &cut) or choose_cut(
        records, start, n, False, node, &cut
    )
    cdef float* keys = column_at(records, node.column, start)
    cdef int32_t* spare
    if not can_cut and are_twins(records, start, stop):
        node[0] = Node(TWINS, start, 0, 0, 0)
        return 0
    if can_cut and depth < MAX_TREE_DEPTH:
        spare = <int32_t*>reserve(&records.seat.buffers[SORT_BUFFER], (n + LANES) * sizeof(int32_t))
        for j in range(records.rows.n_features):
            partition(
                records.order + start if j == node.column
                else <int32_t*>column_at(records, j, start), keys, n, cut, spare,
            )
        n_left = partition(<int32_t*>keys, keys, n, cut, spare)  # last, as the others need them
    node.middle = start + n_left
    node.left_high = highest(keys, n_left, 1)
    node.right_low = highest(keys + n_left, n - n_left, -1)
    return 0


cdef Py_ssize_t grow(
    const Records* records, Py_ssize_t start, Py_ssize_t stop, int depth, Node* nodes
) except -1 nogil:
    """Write the subtree's nodes, depth first, and return how many there are."""
    if stop - start <= LEAF_ROWS:
        return 0
    spend(records.seat, (stop - start) * records.rows.n_features / 4)
    split(records, start, stop, depth, nodes)
    if nodes.column == TWINS:
        return 1
    nodes.right = 1 + grow(records, start, nodes.middle, depth + 1, nodes + 1)
    return nodes.right + grow(records, nodes.middle, stop, depth + 1, nodes + nodes.right)
