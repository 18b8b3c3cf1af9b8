"""The definition of the right answer, in plain NumPy. It imports nothing from knnkern."""

import numpy as np

ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
BLOCK_CELLS = 2**18


def ordered_sum(terms):
    """Add column j to partial sum j mod 8, then fold the eight by halves."""
    sums = np.zeros((*terms.shape[:-1], 8))
    for start in range(0, terms.shape[-1], 8):
        block = terms[..., start : start + 8]
        sums[..., : block.shape[-1]] += block
    for half in (4, 2, 1):
        sums = sums[..., :half] + sums[..., half:]
    return sums[..., 0]


def magnified(vectors):
    """Vectors whose squares would underflow are scaled by a power of two, which is exact."""
    factor = np.where(ordered_sum(vectors**2) < 2.0**-960, 2.0**600, 1.0)
    return vectors * factor[..., None], factor


def unit_rows(rows):
    rows, _ = magnified(rows)
    lengths = np.sqrt(ordered_sum(rows**2))[:, None]
    return rows / np.where(lengths == 0, 1, lengths)


def from_one(query, data, metric, p):
    if metric == "hamming_bits":
        return np.unpackbits(query.astype(np.uint8) ^ data.astype(np.uint8), axis=1).sum(axis=1)
    if metric == "hamming":
        return (query != data).sum(axis=1) / data.shape[1]
    if metric == "inner_product":
        return 0 - ordered_sum(query * data)
    if metric == "cosine":
        halves = np.minimum(ordered_sum((query - data) ** 2) / 2, 2)
        return np.where(data.any(axis=1) & query.any(), halves, 1)
    gaps = np.abs(query - data)
    if metric in ("euclidean", "sqeuclidean"):
        gaps, factor = magnified(gaps)
        total = ordered_sum(gaps**2)
        if metric == "euclidean":
            return np.sqrt(total) / factor
        # A square too small for float64 still ranks after 0; a search refuses to report it.
        return np.maximum(total / factor / factor, 5e-324 * (total > 0))
    if metric == "manhattan":
        return ordered_sum(gaps)
    largest = gaps.max(axis=1)
    if metric == "chebyshev":
        return largest
    assert metric == "minkowski"
    shares = gaps / np.where(largest == 0, 1, largest)[:, None]
    # float_power calls the C library's pow; np.power may use a vector version with other bits.
    return largest * np.float_power(ordered_sum(np.float_power(shares, p)), 1 / p)


def distances(queries, data, metric="euclidean", p=2):
    metric = ALIASES.get(metric, metric)
    if metric == "minkowski":
        metric = NAMED_POWERS.get(p, metric)
    queries = np.asarray(queries).astype(np.float64)
    matrix = np.empty((len(queries), len(data)))
    length = max(64, BLOCK_CELLS // queries.shape[1])
    with np.errstate(under="ignore"):
        if metric == "cosine":
            queries = unit_rows(queries)
        for start in range(0, len(data), length):
            block = np.asarray(data[start : start + length]).astype(np.float64)
            if metric == "cosine":
                block = unit_rows(block)
            for line, query in zip(matrix, queries, strict=True):
                line[start : start + length] = from_one(query, block, metric, p)
    return matrix


def nearest(matrix, k):
    """The k least of each line, ties to the lower index. NaN marks a row that is left out."""
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, axis=1), indices


def search(queries, data, k, metric="euclidean", p=2):
    return nearest(distances(queries, data, metric, p), k)


def within(matrix, radius, max_neighbors=None):
    """Flat distances, indices and offsets of the entries that do not exceed the radius."""
    found, indices = nearest(matrix, max_neighbors)
    inside = found <= np.reshape(radius, (-1, 1))
    return found[inside], indices[inside], np.concatenate([[0], np.cumsum(inside.sum(axis=1))])
