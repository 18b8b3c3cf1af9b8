"""What it means for an answer to be right."""

import contextlib

import numpy as np

from tests import oracle

TOLERANCE = {np.float64: 1e-10, np.float32: 1e-5}


def error_scale(expected, queries, data, metric):
    """What a distance matrix's tolerance is relative to."""
    if metric == "cosine":
        return np.ones_like(expected)
    if metric != "inner_product":
        return expected
    origin = np.zeros((1, np.shape(data)[1]))
    return oracle.distances(origin, queries).T * oracle.distances(origin, data)


def assert_meets_contract(found, expected, queries, data, metric):
    """Check a distance matrix against the oracle's."""
    assert found.shape == expected.shape
    allowed = TOLERANCE[found.dtype.type] * error_scale(expected, queries, data, metric)
    if metric in ("sqeuclidean", "inner_product"):
        allowed = allowed + np.finfo(np.float64).tiny  # below which products have no digits
    wrong = ~(np.abs(found - expected) <= allowed)
    if metric != "inner_product":
        wrong |= found < 0
    assert not wrong.any(), (np.argwhere(wrong)[0], found[wrong][0], expected[wrong][0])


@contextlib.contextmanager
def may_underflow(metric, *arrays):
    """Let a search refuse squares and products of tiny values, and nothing else."""
    try:
        yield
    except ValueError as error:
        sizes = np.abs(np.concatenate(arrays, dtype=np.float64))
        tiny = ((sizes > 0) & (sizes < 1e-135)).any()
        squares = metric in ("sqeuclidean", "inner_product")
        if not (tiny and squares and "below the range" in str(error)):
            raise
