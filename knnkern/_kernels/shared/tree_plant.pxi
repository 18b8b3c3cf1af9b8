# Planting a tree on the pool. Long branches are split a level at a time, and then each of the
# others is grown whole by one thread.

cdef enum:
    BRANCHES_A_THREAD = 4
    MAX_BRANCHES = 1024
    MIN_BRANCH_ROWS = 512

cdef struct Tree:
    const Node* nodes
    const char* strips
    const int32_t* order  # the row at each position
    float* box  # the least and the greatest code of each column

cdef struct Branch:
    Py_ssize_t start, stop
    int depth
    bint whole  # grown in one go
    Py_ssize_t n_nodes, left  # the right branch follows the left; 0 if there are none
    Node root

cdef struct Planting:
    const Screen* screen
    Metric metric
    Records records
    Tree* tree
    Branch* level
    Node* nodes  # a whole branch's lie at its first row


cdef int seat_records(const Planting* job, Seat* seat, Ruler* ruler, Records* out) except -1 nogil:
    out[0] = job.records
    out.ruler, out.seat = ruler, seat
    return prepare_ruler(ruler, job.metric, 2, out.rows.n_features, &seat.buffers[RULER_BUFFER])


cdef int write_records(
    void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat
) except -1 nogil:
    """Check these rows, write their records, and widen the tree's box around them."""
    cdef const Planting* job = <Planting*>context
    cdef Ruler ruler
    cdef Records records
    seat_records(job, seat, &ruler, &records)
    cdef Screen s = job.screen[0]
    cdef Py_ssize_t i, j, n = records.rows.n_features, n_rows = stop - start
    cdef char* strips = <char*>job.tree.strips + packed_bytes(&s, start)  # free until the end
    cdef float* box = <float*>reserve(&seat.buffers[CODE_BUFFER], 2 * n * sizeof(float))
    cdef float* column
    pack(&s, &ruler, records.rows, start, NULL, n_rows, strips, NULL, NULL, seat.buffers)
    for j in range(n):
        column = column_at(&records, j, start)
        for i in range((n_rows + LANES - 1) // LANES):
            (<vf32*>column)[i] = (<vf32*>strips)[i * n + j]
        box[j], box[n + j] = highest(column, n_rows, -1), highest(column, n_rows, 1)
    for i in range(start, stop):
        records.order[i] = <int32_t>i
    enter(seat)
    for j in range(n):
        job.tree.box[j] = min(job.tree.box[j], box[j])
        job.tree.box[n + j] = max(job.tree.box[n + j], box[n + j])
    leave(seat)
    return 0


cdef int grow_branch(void* context, Py_ssize_t number, Py_ssize_t _, Seat* seat) except -1 nogil:
    cdef const Planting* job = <Planting*>context
    cdef Branch* branch = job.level + number
    cdef Ruler ruler
    cdef Records records
    seat_records(job, seat, &ruler, &records)
    if branch.whole:
        branch.n_nodes = grow(
            &records, branch.start, branch.stop, branch.depth, job.nodes + branch.start
        )
    else:
        split(&records, branch.start, branch.stop, branch.depth, &branch.root)
        branch.n_nodes = 1
    return 0


cdef Py_ssize_t join_branches(
    const Branch* branches, const Branch* branch, const Node* scattered, Node* out
) noexcept nogil:
    if branch.whole:
        memcpy(out, scattered + branch.start, branch.n_nodes * sizeof(Node))
        return branch.n_nodes
    out[0] = branch.root
    if not branch.left:
        return 1
    branch = branches + branch.left
    out.right = 1 + join_branches(branches, branch, scattered, out + 1)
    return out.right + join_branches(branches, branch + 1, scattered, out + out.right)


cdef grow_nodes(Planting* job, int n_threads):
    cdef Branch[MAX_BRANCHES] branches
    cdef Py_ssize_t i, first = 0, stop = 1, n_branches = 1, n_nodes = 0, n_rows = job.records.rows.n
    cdef Py_ssize_t longest = n_rows // (BRANCHES_A_THREAD * n_threads if n_threads > 1 else 1)
    cdef Branch* branch
    scattered = aligned_bytes(n_rows * sizeof(Node))
    job.nodes = <Node*>address(scattered)
    branches[0].start, branches[0].stop, branches[0].depth = 0, n_rows, 0
    while first < stop:
        for i in range(first, stop):
            branch = branches + i
            branch.left = 0
            branch.whole = stop + 2 * (stop - first) > MAX_BRANCHES or (
                branch.stop - branch.start <= max(longest, <Py_ssize_t>MIN_BRANCH_ROWS)
            )
        job.level = branches + first
        share(grow_branch, job, stop - first, 1, 1, n_threads)
        for i in range(first, stop):
            branch = branches + i
            n_nodes += branch.n_nodes
            if not branch.whole and branch.root.column != TWINS:
                branch.depth += 1
                branches[n_branches] = branches[n_branches + 1] = branch[0]
                branches[n_branches].stop = branches[n_branches + 1].start = branch.root.middle
                branch.left, n_branches = n_branches, n_branches + 2
        first, stop = stop, n_branches
    nodes = np.empty(n_nodes * sizeof(Node), np.uint8)
    join_branches(branches, branches, job.nodes, <Node*>address(nodes))
    return nodes


cdef int pack_records(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* _) except -1 nogil:
    cdef const Planting* job = <Planting*>context
    cdef Records records = job.records
    cdef Py_ssize_t strip, j, n = records.rows.n_features
    cdef vf32* strips = <vf32*>job.tree.strips
    for strip in range(start // LANES, round_up(stop, LANES) // LANES):
        for j in range(n):
            strips[strip * n + j] = (<vf32*>column_at(&records, j, 0))[strip]
    return 0


cdef tuple plant(Tree* tree, const Rows* rows, const Screen* s, Metric metric, int n_threads):
    """Fill `tree`, and return the arrays that it points into, its order first."""
    cdef Planting job
    cdef Py_ssize_t j, n = rows.n_features, longest = 1 + BLOCK_BYTES // (n * sizeof(float))
    # An odd number of cache lines keeps the columns from evicting each other.
    cdef Py_ssize_t stride = round_up(rows.n, 32) + 16
    # A sweep reads a panel past the last leaf.
    cdef Py_ssize_t size = packed_bytes(s, rows.n + s.panel_rows), panel = packed_bytes(s, 1)
    records, box = aligned_bytes(n * stride * sizeof(float)), aligned_bytes(2 * n * sizeof(float))
    strips, order = aligned_bytes(size), np.empty(stride, np.int32)[:rows.n]
    tree.strips = <const char*>address(strips)
    memset(<char*>tree.strips + size - panel, 0, panel)
    job.screen, job.metric, job.tree, tree.box = s, metric, tree, <float*>address(box)
    job.records = Records(
        <float*>address(records), stride, <int32_t*>address(order), rows, NULL, NULL
    )
    for j in range(n):
        tree.box[j], tree.box[n + j] = INFINITY, -INFINITY
    share(write_records, &job, rows.n, PANEL_ROWS, longest, n_threads)
    nodes = grow_nodes(&job, n_threads)
    tree.nodes, tree.order = <const Node*>address(nodes), job.records.order
    share(pack_records, &job, rows.n, PANEL_ROWS, longest, n_threads)
    return order, nodes, strips, box


cdef inline Py_ssize_t find_leaf(
    const Tree* tree, Py_ssize_t n_rows, const float* code
) noexcept nogil:
    """The position of the rows around this code, to within a few leaves."""
    cdef const Node* node = tree.nodes
    cdef Py_ssize_t step, start = 0, stop = n_rows
    while stop - start > 4 * LEAF_ROWS and node.column != TWINS:
        # All ones to go right: the choice is a coin toss, so do not branch.
        step = -<Py_ssize_t>(code[node.column] > node.left_high)
        start += (node.middle - start) & step
        stop += (node.middle - stop) & ~step
        node += 1 + ((node.right - 1) & step)
    return start
