"""Labels as codes, and the vote among them. In NumPy each takes longer than a small search."""
cimport numpy as cnp

cnp.import_array()


cdef cnp.ndarray in_c_order(values, int dtype):
    return cnp.PyArray_FROM_OTF(values, dtype, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


def encode_small_labels(cnp.ndarray labels):
    """The sorted classes of whole numbers, and each one's place among them.

    None unless they are small enough to index a table, and so need no sorting.
    """
    cdef cnp.ndarray codes = cnp.PyArray_Cast(labels, cnp.NPY_INTP)
    cdef cnp.npy_intp* code = <cnp.npy_intp*>cnp.PyArray_DATA(codes)
    cdef cnp.npy_intp i, size, n_classes = 0, n = cnp.PyArray_SIZE(codes)
    cdef size_t bits = 0
    for i in range(n):
        bits |= <size_t>code[i]  # no less than any label, and vast after a negative one
    if bits > <size_t>(2 * n):
        return None
    size = bits + 1
    cdef cnp.ndarray table = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INTP, 0)
    cdef cnp.npy_intp* place = <cnp.npy_intp*>cnp.PyArray_DATA(table)
    for i in range(n):
        place[code[i]] = 1
    classes = cnp.PyArray_Nonzero(table)[0].astype(labels.dtype)
    for i in range(size):
        place[i], n_classes = n_classes, n_classes + place[i]
    if n and classes[n_classes - 1] >= n_classes:
        for i in range(n):
            code[i] = place[code[i]]
    return classes, codes


def majority_vote(codes, cnp.npy_intp n_classes, weights=None):
    """The winning code in each row of the (m, k) `codes`; a tie goes to the smallest.

    Weights are added in neighbour order.
    """
    cdef cnp.ndarray ballots = in_c_order(codes, cnp.NPY_INTP), scales
    cdef const cnp.npy_intp* code = <cnp.npy_intp*>cnp.PyArray_DATA(ballots)
    cdef const double* weight = NULL
    if weights is not None:
        scales = in_c_order(weights, cnp.NPY_FLOAT64)
        weight = <double*>cnp.PyArray_DATA(scales)
    if ballots.ndim != 2 or (weight and not cnp.PyArray_SAMESHAPE(ballots, scales)):
        raise ValueError("a vote needs k neighbours for each query, and a weight for each")
    cdef cnp.npy_intp query, i, best, k = ballots.shape[1]
    cdef cnp.ndarray winners = cnp.PyArray_EMPTY(1, ballots.shape, cnp.NPY_INTP, 0)
    cdef cnp.ndarray table = cnp.PyArray_ZEROS(1, &n_classes, cnp.NPY_FLOAT64, 0)
    cdef double* votes = <double*>cnp.PyArray_DATA(table)
    cdef double most, own
    for query in range(ballots.shape[0]):
        for i in range(query * k, (query + 1) * k):
            if <size_t>code[i] >= <size_t>n_classes:
                raise ValueError(f"class code {code[i]} is not from 0 to {n_classes - 1}")
            votes[code[i]] += weight[i] if weight else 1
        best, most = 0, 0
        for i in range(query * k, (query + 1) * k):
            own, votes[code[i]] = votes[code[i]], 0
            if own > most or (own == most and code[i] < best):
                best, most = code[i], own
        (<cnp.npy_intp*>cnp.PyArray_DATA(winners))[query] = best
    return winners
