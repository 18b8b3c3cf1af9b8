# Building a kd-tree over float32 codes. While it is built, a row is a record: its codes, then
# its number, padded to whole blocks of four so that a swap is a few vector moves.

cdef enum:
    # A leaf that starts anywhere in a strip should still end within one sweep or two.
    LEAF_ROWS = 48
    SPLIT_SAMPLE_ROWS = 16
    TWINS = -1  # the column of a node that has no children, because its rows are all equal
    MAX_TREE_DEPTH = 200  # deeper nodes are halved by position, which bounds the recursion

cdef struct Block:
    float[4] cells

cdef struct Node:
    # Rows before `middle` are the left child's. A child with LEAF_ROWS or fewer has no node;
    # otherwise the left one is the next node, and the right one is `right` nodes on.
    int32_t column, middle, right
    float left_high, right_low

cdef struct Records:
    float* cells
    Py_ssize_t n_features, width
    const Rows* rows
    Ruler* ruler
    Seat* seat

TREE_LEAF_ROWS = LEAF_ROWS


cdef inline int32_t* record_row(const Records* records, Py_ssize_t position) noexcept nogil:
    return <int32_t*>(records.cells + position * records.width + records.n_features)


cdef bint choose_cut(
    const Records* records, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t n_sampled, Node* node,
    float* cut,
) noexcept nogil:
    """Halve the widest side of a sample's box, so that both children get rows."""
    cdef Py_ssize_t i, j, block, stride = (stop - start) // n_sampled * records.width
    cdef Block low, high
    cdef const float* cells
    cdef float widest = 0
    node.column = 0
    for block in range((records.n_features + 3) // 4):
        cells = records.cells + start * records.width + 4 * block
        low = high = (<const Block*>cells)[0]
        for i in range(n_sampled):
            for j in range(4):
                low.cells[j] = min(low.cells[j], cells[i * stride + j])
                high.cells[j] = max(high.cells[j], cells[i * stride + j])
        for j in range(min(4, records.n_features - 4 * block)):
            if high.cells[j] - low.cells[j] > widest:
                widest = high.cells[j] - low.cells[j]
                node.column = 4 * block + j
                cut[0] = low.cells[j] + widest / 2
                if cut[0] <= low.cells[j]:
                    cut[0] = high.cells[j]
    return widest > 0


cdef inline Py_ssize_t partition(
    const Records* records, Py_ssize_t n_blocks, Py_ssize_t start, Py_ssize_t stop, int column,
    float cut,
) noexcept nogil:
    # Always swapping leaves no branch to mispredict.
    cdef Block* blocks = <Block*>records.cells
    cdef Py_ssize_t i, j, middle = start
    cdef bint goes_left
    for i in range(start, stop):
        goes_left = (<float*>(blocks + i * n_blocks))[column] < cut
        for j in range(n_blocks):
            blocks[i * n_blocks + j], blocks[middle * n_blocks + j] = (
                blocks[middle * n_blocks + j], blocks[i * n_blocks + j]
            )
        middle += goes_left
    return middle


cdef inline float highest(
    const float* cells, Py_ssize_t n, Py_ssize_t stride, float sign
) noexcept nogil:
    cdef float even = sign * cells[(n - 1) * stride], odd = even
    cdef Py_ssize_t i
    for i in range(n // 2):
        even = max(even, sign * cells[2 * i * stride])
        odd = max(odd, sign * cells[(2 * i + 1) * stride])
    return sign * max(even, odd)


cdef int order_twins(const Records* records, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """If records with equal codes come from equal rows, put their numbers in order."""
    cdef Py_ssize_t i, n = stop - start
    cdef const Rows* rows = records.rows
    cdef const char* first = row_at(rows, record_row(records, start)[0])
    as_measured(records.ruler, rows, record_row(records, start)[0], records.ruler.query)
    for i in range(start + 1, stop):
        if not (
            rows.plain and not memcmp(
                first, row_at(rows, record_row(records, i)[0]), rows.n_features * rows.itemsize
            ) or is_twin(records.ruler, rows, record_row(records, i)[0])
        ):
            return False
    cdef vi32* keys = <vi32*>reserve(&records.seat.buffers[SORT_BUFFER], key_bytes(n))
    for i in range(n):
        (<int32_t*>keys)[i] = record_row(records, start + i)[0]
    cdef const int32_t* in_order = order_keys(keys, n)
    for i in range(n):
        record_row(records, start + i)[0] = in_order[i]
    return True


cdef int split(
    const Records* records, Py_ssize_t start, Py_ssize_t stop, int depth, Node* node
) except -1 nogil:
    cdef float cut = 0
    cdef Py_ssize_t middle = (start + stop) // 2, width = records.width
    if not (
        choose_cut(records, start, stop, SPLIT_SAMPLE_ROWS, node, &cut)
        or choose_cut(records, start, stop, stop - start, node, &cut)
    ):
        if order_twins(records, start, stop):
            node[0] = Node(TWINS, start, 0, 0, 0)
            return 0
    elif depth < MAX_TREE_DEPTH:
        if width == 4:
            middle = partition(records, 1, start, stop, node.column, cut)
        else:
            middle = partition(records, width // 4, start, stop, node.column, cut)
    cdef const float* column = records.cells + node.column
    node.middle = middle
    node.left_high = highest(column + start * width, middle - start, width, 1)
    node.right_low = highest(column + middle * width, stop - middle, width, -1)
    return 0


cdef Py_ssize_t grow(
    const Records* records, Py_ssize_t start, Py_ssize_t stop, int depth, Node* nodes
) except -1 nogil:
    """Write the subtree's nodes, depth first, and return how many there are."""
    if stop - start <= LEAF_ROWS:
        return 0
    spend(records.seat, (stop - start) * records.width)
    split(records, start, stop, depth, nodes)
    if nodes.column == TWINS:
        return 1
    nodes.right = 1 + grow(records, start, nodes.middle, depth + 1, nodes + 1)
    return nodes.right + grow(records, nodes.middle, stop, depth + 1, nodes + nodes.right)
