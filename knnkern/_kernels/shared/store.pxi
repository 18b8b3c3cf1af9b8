# A set of rows with the screens fitted to them and, if asked for, their byte codes or tree.

cdef enum:
    # Below these sizes, the rows that 7-bit codes let through cost more than the tile saves.
    NARROW_MIN_ROWS = 8192
    NARROW_MIN_COLUMNS = 33

cdef struct Tree:
    const Node* nodes
    const char* strips
    const int32_t* order  # the row at each position
    const float* box  # the least and the greatest code of each column

cdef struct Shelf:
    Rows rows
    bint checked, fitted
    Screen[3] screens  # by Precision
    const double* origin
    const char* codes
    const int32_t* biases
    Tree tree


cdef aligned_bytes(Py_ssize_t size):
    array = np.empty(size + CACHE_LINE, np.uint8)
    return array[-<uintptr_t>address(array) % CACHE_LINE:]


cdef class Store:
    """Rows made ready for search. Threads fill it by ranges; after that it never changes."""

    cdef Shelf shelf
    cdef Metric metric
    cdef double p
    cdef readonly object rows, codes, nodes, tree_order
    cdef object centres, biases, tree_strips, tree_box

    def __init__(self, cnp.ndarray rows, int metric, double p, bint checked=False):
        self.rows, self.metric, self.p = rows, <Metric>metric, p
        self.shelf.rows = describe(rows)
        self.shelf.checked = checked

    cdef int prepare(self, Ruler* ruler, Buffer* buffer) except -1 nogil:
        return prepare_ruler(ruler, self.metric, self.p, self.shelf.rows.n_features, buffer)

    def fit(self, cnp.ndarray source, Py_ssize_t fewest=160):
        """Fit the screens to `fewest` or more rows of `source`, which stands for the rows."""
        cdef Rows rows = describe(source)
        cdef Py_ssize_t j, n = rows.n_features, padded = round_up(n, N_SUMS)
        cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
        cdef Ruler ruler
        cdef Screen* screens = self.shelf.screens
        cdef double* box = NULL
        cdef double scale = 1
        cdef bint only_bytes = rows.dtype == U8 and self.metric != COSINE
        cdef bint narrow = NARROW_DOT_PAYS and rows.n >= NARROW_MIN_ROWS and n >= NARROW_MIN_COLUMNS
        self.centres = np.zeros(3 * padded)
        cdef double* centres = <double*>address(self.centres)
        try:
            self.prepare(&ruler, &buffers[0])
            screens[0] = plan_screen(&ruler, BYTES, narrow, centres, 1)
            if screens[0].narrow or not only_bytes:
                box = <double*>reserve(&buffers[1], 5 * n * sizeof(double))
                with nogil:
                    only_bytes = find_box(&ruler, &rows, fewest, box) and not screens[0].narrow
                scale = fit_floats(box, n, centres + padded)
            if only_bytes:
                for j in range(n):
                    centres[j] = 128
                screens[0].lossless = holds(&self.shelf.rows, U8)
            else:
                fit_bytes(&screens[0], box, n, centres)
        finally:
            release(buffers, 2)
        screens[1] = plan_screen(&ruler, SINGLES, False, centres + padded, scale)
        screens[2] = plan_screen(&ruler, DOUBLES, False, centres + padded, scale)
        self.shelf.origin, self.shelf.fitted = centres + 2 * padded, True

    @property
    def has_byte_screen(self):
        return self.shelf.rows.n_features <= MAX_BYTE_COLUMNS

    @property
    def has_outliers(self):
        """Whether a row far outside the box spoils the bound. Only inner products mind."""
        cdef const Screen* s = &self.shelf.screens[<int>BYTES]
        return s.norm == PRODUCTS and s.residual > self.shelf.rows.n_features

    def allocate_codes(self):
        cdef Screen* s = &self.shelf.screens[<int>BYTES]
        self.codes = aligned_bytes(packed_bytes(s, self.shelf.rows.n))
        self.shelf.codes = <const char*>address(self.codes)
        if s.norm == SQUARES:
            self.biases = aligned_bytes(round_up(self.shelf.rows.n, PANEL_ROWS) * sizeof(int32_t))
            self.shelf.biases = <const int32_t*>address(self.biases)

    def without_codes(self):
        cdef Store other = Store(self.rows, self.metric, self.p)
        other.shelf, other.centres = self.shelf, self.centres
        other.shelf.codes, other.shelf.biases = NULL, NULL
        memset(&other.shelf.tree, 0, sizeof(Tree))
        return other

    def pack_codes(self, cnp.ndarray chunk, Py_ssize_t start):
        """Check and pack the rows from `start` on, which is a multiple of ROW_MULTIPLE."""
        cdef Rows rows = describe(chunk)
        cdef Screen* shared = &self.shelf.screens[<int>BYTES]
        cdef Screen s = shared[0]
        cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
        cdef Ruler ruler
        try:
            with nogil:
                self.prepare(&ruler, &buffers[0])
                pack(
                    &s, &ruler, &rows, 0, NULL, rows.n,
                    <char*>self.shelf.codes + packed_bytes(&s, start),
                    <int32_t*>self.shelf.biases + start if self.shelf.biases else NULL, NULL,
                    &buffers[1],
                )
        finally:
            release(buffers, 2)
        shared.residual, shared.reach = max(shared.residual, s.residual), max(shared.reach, s.reach)

    cdef Records view(self, cnp.ndarray records):
        return Records(
            <float*>address(records), self.shelf.rows.n_features, records.shape[1],
            &self.shelf.rows, NULL,
        )

    def write_records(self, cnp.ndarray records, Py_ssize_t start, Py_ssize_t stop):
        """Check these rows, write their tree records, and return the box around them."""
        cdef Py_ssize_t row, j, n = self.shelf.rows.n_features
        cdef Records view = self.view(records)
        cdef Screen* s = &self.shelf.screens[<int>SINGLES]
        cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
        cdef Ruler ruler
        cdef Code code
        cdef float* cells
        cdef Block* record
        box = np.full((2, view.width), np.inf, np.float32)
        box[1] = -np.inf
        cdef float* low = <float*>address(box)
        cdef float* high = low + view.width
        try:
            with nogil:
                self.prepare(&ruler, &buffers[0])
                cells = <float*>reserve(&buffers[1], s.code_bytes + sizeof(Block))
                memset(cells, 0, s.code_bytes + sizeof(Block))
                for row in range(start, stop):
                    encode_one(s, &ruler, &self.shelf.rows, row, <char*>cells, &code)
                    record = <Block*>(view.cells + row * view.width)
                    for j in range(view.width // 4):
                        record[j] = (<Block*>cells)[j]
                    for j in range(n):
                        low[j], high[j] = min(low[j], cells[j]), max(high[j], cells[j])
                    record_row(&view, row)[0] = <int32_t>row
        finally:
            release(buffers, 2)
        return box[:, :n]

    def grow_tree(self, cnp.ndarray records, Py_ssize_t start, Py_ssize_t stop, bint whole):
        """Reorder records[start:stop], and return the nodes of their subtree or just its root."""
        cdef Records view = self.view(records)
        cdef Py_ssize_t n_nodes = 1
        cdef Buffer buffer = Buffer(NULL, 0)
        cdef Ruler ruler
        array = np.empty(stop - start if whole else 1, NODE)
        cdef Node* nodes = <Node*>address(array)
        self.prepare(&ruler, &buffer)
        view.ruler = &ruler
        with nogil:
            if whole:
                n_nodes = grow(&view, start, stop, 0, nodes)
            else:
                split(&view, start, stop, 0, nodes)
        release(&buffer, 1)
        return array[:n_nodes].copy()

    def allocate_tree(self, cnp.ndarray nodes, cnp.ndarray box):
        cdef Screen* s = &self.shelf.screens[<int>SINGLES]
        # A sweep that starts at the last leaf reads a whole panel.
        cdef Py_ssize_t size = packed_bytes(s, self.shelf.rows.n + s.panel_rows)
        self.nodes, self.tree_box = nodes, box
        self.tree_strips = aligned_bytes(size)
        self.tree_strips[size - 2 * packed_bytes(s, 1):] = 0
        self.tree_order = np.empty(self.shelf.rows.n, np.int32)
        self.shelf.tree = Tree(
            <const Node*>address(nodes), <const char*>address(self.tree_strips),
            <const int32_t*>address(self.tree_order), <const float*>address(box),
        )

    def pack_tree(self, cnp.ndarray records, Py_ssize_t start, Py_ssize_t stop):
        """`start` is a multiple of ROW_MULTIPLE, and that many spare records follow the last."""
        cdef Py_ssize_t position, strip
        cdef Records view = self.view(records)
        cdef Screen* s = &self.shelf.screens[<int>SINGLES]
        with nogil:
            for strip in range(start // LANES, round_up(stop, LANES) // LANES):
                transpose(
                    s, <char*>(view.cells + strip * LANES * view.width), view.width * sizeof(float),
                    <char*>self.shelf.tree.strips + strip * s.strip_bytes,
                )
            for position in range(start, stop):
                (<int32_t*>self.shelf.tree.order)[position] = record_row(&view, position)[0]

    def find_leaves(self, cnp.ndarray queries):
        """The position of each query's leaf. Searching in that order keeps the cache warm."""
        cdef Rows rows = describe(queries)
        cdef Screen* s = &self.shelf.screens[<int>SINGLES]
        cdef Buffer[2] buffers = [Buffer(NULL, 0), Buffer(NULL, 0)]
        cdef Ruler ruler
        cdef Code code
        cdef Py_ssize_t query, start, stop, step
        cdef const Node* node
        cdef float* cells
        leaves = np.empty(rows.n, np.int64)
        cdef int64_t* out = <int64_t*>address(leaves)
        try:
            with nogil:
                self.prepare(&ruler, &buffers[0])
                cells = <float*>reserve(&buffers[1], s.code_bytes)
                for query in range(rows.n):
                    encode_one(s, &ruler, &rows, query, <char*>cells, &code)
                    node, start, stop = self.shelf.tree.nodes, 0, self.shelf.rows.n
                    while stop - start > 4 * LEAF_ROWS and node.column != TWINS:
                        # All ones to go right: the choice is a coin toss, so do not branch.
                        step = -<Py_ssize_t>(cells[node.column] > node.left_high)
                        start += (node.middle - start) & step
                        stop += (node.middle - stop) & ~step
                        node += 1 + ((node.right - 1) & step)
                    out[query] = start
        finally:
            release(buffers, 2)
        return leaves


def fit_byte_grid(cnp.ndarray sample, int metric):
    """The centre and scale of 8-bit codes for rows like `sample`, for a screen kept elsewhere."""
    cdef Rows rows = describe(sample)
    cdef Buffer buffer = Buffer(NULL, 0)
    cdef Ruler ruler
    cdef Screen s
    centre, box = np.full(rows.n_features, 128.0), np.empty(5 * rows.n_features)
    try:
        prepare_ruler(&ruler, <Metric>metric, 2, rows.n_features, &buffer)
        s = plan_screen(&ruler, BYTES, False, NULL, 1)
        if not find_box(&ruler, &rows, BOX_SAMPLE_ROWS, <double*>address(box)):
            fit_bytes(&s, <double*>address(box), rows.n_features, <double*>address(centre))
    finally:
        release(&buffer, 1)
    return centre, s.scale


ROW_MULTIPLE = PANEL_ROWS
