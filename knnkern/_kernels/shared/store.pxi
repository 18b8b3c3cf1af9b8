# A set of rows with the screens fitted to them and, if asked for, their codes or tree.

cdef enum:
    CENTRE_ROWS = 6  # of float64: the origin, three centres, and room for those in float32
    MIN_SCREENED = 48  # fewer are measured as soon as a query is coded and verified
    MAX_PANEL_BYTES = 37 << 20

cdef int NARROW_BYTES = 4  # its place among a shelf's failures
cdef double MAX_FAILURES = 0.5

cdef struct Shelf:
    Rows rows
    Metric metric
    double p
    bint checked, fitted
    Screen[4] screens  # by Precision
    Precision coarsest  # the screen that a scan starts with, and that any codes are for
    const double* origin  # a row of zeros, followed by the screens' centres
    const char* codes
    const int32_t* biases
    Tree tree
    # Each screen's recent share of queries that gave up. Searches write these without a lock:
    # whatever they hold, the answers are the same.
    float[5] failures


cdef struct Chore:  # a pass over some rows, on behalf of a shelf
    Shelf* shelf
    Rows source
    Py_ssize_t first  # the shelf's row for the source's first
    Py_ssize_t fewest  # rows to fit to
    int64_t* leaves


cdef inline Screen* coded_screen(Shelf* shelf) noexcept nogil:
    return &shelf.screens[<int>shelf.coarsest]


cdef inline bint offers(const Shelf* shelf, int precision) noexcept nogil:
    """Whether the screen of this precision can search these rows."""
    cdef const Screen* s = &shelf.screens[precision]
    if not shelf.fitted or packed_bytes(s, 1) > MAX_PANEL_BYTES:
        return False
    if precision == BYTES:
        return shelf.rows.n_features <= MAX_BYTE_COLUMNS
    if precision == SHORTS:
        return uses_dot(s) and shelf.metric != MINKOWSKI and not shelf.screens[<int>BYTES].lossless
    return shelf.metric != HAMMING_BITS


cdef inline bint pass_over(const Shelf* shelf, int precision) noexcept nogil:
    """Skip a screen that fails, and count that: after some twenty batches it is tried again."""
    cdef float* failures = <float*>&shelf.failures[precision]
    if failures[0] <= MAX_FAILURES:
        return False
    failures[0] *= <float>0.98
    return True


cdef inline void note_failures(
    const Shelf* shelf, int precision, Py_ssize_t n_failed, Py_ssize_t n_queries
) noexcept nogil:
    cdef float* failures = <float*>&shelf.failures[precision]
    # What went before weighs as much as two queries. Left alone, the line stays in every cache.
    if n_failed or failures[0] > 0.01:
        failures[0] = (2 * failures[0] + n_failed) / (2 + n_queries)


cdef inline int prepare(const Shelf* shelf, Ruler* ruler, Seat* seat) except -1 nogil:
    return prepare_ruler(
        ruler, shelf.metric, shelf.p, shelf.rows.n_features, &seat.buffers[RULER_BUFFER]
    )


cdef int fit_screens(
    void* context, Py_ssize_t _start, Py_ssize_t _stop, Seat* seat
) except -1 nogil:
    cdef const Chore* job = <Chore*>context
    cdef const Rows* rows = &job.source
    cdef Shelf* shelf = job.shelf
    cdef Py_ssize_t j, n = rows.n_features, padded = round_up(n, CODE_MULTIPLE)
    cdef Ruler ruler
    cdef Screen* in_bytes = &shelf.screens[<int>BYTES]
    cdef Screen* in_shorts = &shelf.screens[<int>SHORTS]
    cdef double* bytes_centre = <double*>shelf.origin + padded
    cdef double* shorts_centre = bytes_centre + padded
    cdef double* floats_centre = shorts_centre + padded
    cdef float* single_centres = <float*>(floats_centre + padded)
    cdef double* box = NULL
    cdef double scale = 1
    cdef bint only_bytes = rows.dtype == U8 and shelf.metric != COSINE
    prepare(shelf, &ruler, seat)
    in_bytes[0] = plan_screen(&ruler, BYTES, bytes_centre, 1)
    in_shorts[0] = plan_screen(&ruler, SHORTS, shorts_centre, 1)
    if not only_bytes:
        box = <double*>reserve(&seat.buffers[SUM_BUFFER], 5 * padded * sizeof(double))
        only_bytes = find_box(&ruler, rows, job.fewest, box)
        scale = fit_floats(box, n, floats_centre)
        if uses_dot(in_shorts):
            fit_shorts(in_shorts, box, n, shorts_centre)
    if only_bytes:
        in_bytes.lossless = shelf.rows.dtype == U8
        # Bytes that are their own codes are padded with zeros, and so must other queries be.
        for j in range(padded if in_bytes.lossless else n):
            bytes_centre[j] = 128
    else:
        fit_bytes(in_bytes, box, n, bytes_centre)
    shelf.screens[<int>SINGLES] = plan_screen(&ruler, SINGLES, floats_centre, scale)
    shelf.screens[<int>DOUBLES] = plan_screen(&ruler, DOUBLES, floats_centre, scale)
    for j in range(<int>DOUBLES if fits_float32(rows) else 0):
        offer_float32(&shelf.screens[j], &ruler, single_centres + j * padded)
    shelf.fitted = True
    return 0


cdef inline void widen_tallies(Screen* whole, const Screen* part) noexcept nogil:
    whole.residual, whole.reach = max(whole.residual, part.residual), max(whole.reach, part.reach)
    whole.top = max(whole.top, part.top)


cdef int pack_rows(
    Shelf* shelf, const Rows* rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Seat* seat
) except -1 nogil:
    """Check and pack these rows, as the shelf's from `first` on."""
    cdef Screen* shared = coded_screen(shelf)
    cdef Ruler ruler
    prepare(shelf, &ruler, seat)
    enter(seat)
    cdef Screen s = shared[0]
    leave(seat)
    pack(
        &s, &ruler, rows, start, NULL, stop - start, <char*>shelf.codes + packed_bytes(&s, first),
        <int32_t*>shelf.biases + first if shelf.biases else NULL, NULL, seat.buffers,
    )
    enter(seat)
    widen_tallies(shared, &s)
    leave(seat)
    return 0


cdef int pack_source(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    cdef const Chore* job = <Chore*>context
    return pack_rows(job.shelf, &job.source, start, stop, job.first + start, seat)


cdef int fill_rows(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    """Copy these rows in, and pack or check them while they are still in the cache."""
    cdef const Chore* job = <Chore*>context
    cdef Rows* rows = &job.shelf.rows
    if job.source.data != rows.data:
        copy_rows(&job.source, start, stop, <char*>row_at(rows, start))
    if job.shelf.codes:
        return pack_rows(job.shelf, rows, start, stop, start, seat)
    return check_block(rows, start, stop, seat)


cdef int locate_rows(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* seat) except -1 nogil:
    cdef const Chore* job = <Chore*>context
    cdef const Screen* s = &job.shelf.screens[<int>SINGLES]
    cdef Ruler ruler
    cdef Group group
    cdef int row
    prepare(job.shelf, &ruler, seat)
    cdef char* cells = <char*>reserve(&seat.buffers[CODE_BUFFER], ruler.group_rows * s.code_bytes)
    while start < stop:
        encode_run(s, &ruler, &job.source, start, NULL, stop - start, cells, s.code_bytes, &group)
        for row in range(group.n_rows):
            job.leaves[start + row] = find_leaf(
                &job.shelf.tree, job.shelf.rows.n, <float*>(cells + row * s.code_bytes)
            )
        start += group.n_rows
    return 0


cdef class Store:
    """Rows made ready for search. Once a segment holds it, only its hints change."""

    cdef Shelf shelf
    cdef readonly object rows, codes, tree_order, tree_arrays
    cdef object centres, biases

    def __cinit__(self, cnp.ndarray rows, int metric, double p, bint checked=False):
        self.rows, self.shelf.rows = rows, describe(rows)
        self.shelf.metric, self.shelf.p, self.shelf.checked = <Metric>metric, p, checked
        if self.shelf.metric == MINKOWSKI and rows.shape[1] == 1:
            self.shelf.metric = CHEBYSHEV  # the same bits, with no powers

    cdef int go_through(self, Task task, Chore* job, int n_threads) except -1:
        return share(task, job, job.source.n, PANEL_ROWS, rows_per_block(&job.source), n_threads)

    def fit(self, cnp.ndarray source, Py_ssize_t fewest=160):
        """Fit the screens to `fewest` or more rows of `source`, which stands for the rows."""
        cdef Chore job = Chore(&self.shelf, describe(source), 0, fewest, NULL)
        cdef cnp.npy_intp size = CENTRE_ROWS * round_up(job.source.n_features, CODE_MULTIPLE)
        self.centres = cnp.PyArray_ZEROS(1, &size, cnp.NPY_FLOAT64, 0)
        self.shelf.origin = <const double*>address(self.centres)
        share(fit_screens, &job, 1, 1, 1, 1)

    @property
    def is_checked(self):
        return self.shelf.checked

    @property
    def is_fitted(self):
        return self.shelf.fitted

    @property
    def fewest_to_screen(self):
        """For fewer queries, a scan would not pack the rows."""
        return queries_to_pack(&self.shelf.rows, self.shelf.metric, BYTES)

    @property
    def code_size(self):
        """The bytes in a cell's code, for the screen that a scan starts with."""
        return 1 << <int>self.shelf.coarsest

    @property
    def can_sharpen(self):
        """Whether a scan starts with bytes that 16-bit codes would improve on."""
        return self.shelf.coarsest == BYTES and offers(&self.shelf, SHORTS)

    @property
    def uses_codes(self):
        """Whether it has codes that scans are not passing over."""
        cdef float failures = self.shelf.failures[<int>self.shelf.coarsest]
        return self.codes is not None and failures <= MAX_FAILURES

    def sharpen(self):
        """Start scans with 16-bit codes. The store must hold no codes yet."""
        self.shelf.coarsest = SHORTS

    @property
    def has_outliers(self):
        """Whether a row far outside the box spoils the bound. Only inner products mind."""
        cdef const Screen* s = coded_screen(&self.shelf)
        return s.norm == PRODUCTS and (s.residual > self.shelf.rows.n_features or s.reach > 2.0**32)

    def allocate_codes(self):
        cdef Screen* s = coded_screen(&self.shelf)
        self.codes = aligned_bytes(packed_bytes(s, self.shelf.rows.n) + VECTOR_SIZE)
        self.shelf.codes = <const char*>address(self.codes)
        if can_narrow(s):
            s.top = 0  # until the rows are packed
        if s.norm == SQUARES:
            self.biases = aligned_bytes(round_up(self.shelf.rows.n, PANEL_ROWS) * sizeof(int32_t))
            self.shelf.biases = <const int32_t*>address(self.biases)

    def copy(self, bint with_codes):
        """A store that shares this one's arrays but for its tree, and can be added to."""
        cdef Store other = Store(self.rows, self.shelf.metric, self.shelf.p)
        other.shelf, other.centres = self.shelf, self.centres
        memset(&other.shelf.tree, 0, sizeof(Tree))
        if with_codes:
            other.codes, other.biases = self.codes, self.biases
        else:
            other.shelf.codes, other.shelf.biases = NULL, NULL
        return other

    def head(self, Py_ssize_t n_rows):
        """A store of the first rows, which shares this one's codes."""
        cdef Store other = self.copy(True)
        other.rows = self.rows[:n_rows]
        other.shelf.rows.n = len(other.rows)
        return other

    def fill(self, cnp.ndarray source, int n_threads):
        """Copy `source` to the rows unless it is them. Check them, and pack any codes."""
        cdef Chore job = Chore(&self.shelf, describe(source), 0, 0, NULL)
        self.go_through(fill_rows, &job, n_threads)

    def pack_codes(self, cnp.ndarray source, Py_ssize_t first):
        """Pack `source` in place of the rows from `first` on, a multiple of ROW_MULTIPLE."""
        # Several calls may run at once, so each tallies on a copy, and merges under the GIL.
        cdef Shelf own = self.shelf
        cdef Chore job = Chore(&own, describe(source), first, 0, NULL)
        self.go_through(pack_source, &job, 1)
        widen_tallies(coded_screen(&self.shelf), coded_screen(&own))

    def plant(self, int n_threads):
        cdef Shelf* shelf = &self.shelf
        self.tree_arrays = plant(
            &shelf.tree, &shelf.rows, &shelf.screens[<int>SINGLES], shelf.metric, n_threads
        )
        self.tree_order = self.tree_arrays[0]

    def find_leaves(self, cnp.ndarray queries, int n_threads):
        """The position of each query's leaf. Searching in that order keeps the cache warm."""
        leaves = np.empty(len(queries), np.int64)
        cdef Chore job = Chore(&self.shelf, describe(queries), 0, 0, <int64_t*>address(leaves))
        self.go_through(locate_rows, &job, n_threads)
        return leaves


def fit_byte_grid(cnp.ndarray sample, int metric):
    """The centre and scale of 8-bit codes for rows like `sample`, for a screen kept elsewhere."""
    cdef Rows rows = describe(sample)
    cdef Buffer buffer = Buffer(NULL, 0)
    cdef Ruler ruler
    cdef Screen s
    centre = np.full(rows.n_features, 128.0)
    box = np.empty(5 * round_up(rows.n_features, CODE_MULTIPLE))
    try:
        prepare_ruler(&ruler, <Metric>metric, 2, rows.n_features, &buffer)
        s = plan_screen(&ruler, BYTES, NULL, 1)
        if not find_box(&ruler, &rows, BOX_SAMPLE_ROWS, <double*>address(box)):
            fit_bytes(&s, <double*>address(box), rows.n_features, <double*>address(centre))
    finally:
        free(buffer.start)
    return centre, s.scale


ROW_MULTIPLE, MAX_CODED_COLUMNS = PANEL_ROWS, MAX_BYTE_COLUMNS
FEWEST_TO_PACK, MIN_SCREENED_ROWS = QUERIES_TO_PACK, MIN_SCREENED
