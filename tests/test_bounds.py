"""No screen's lower bound exceeds a true distance.

A radius of exactly one row's distance leaves the screen no room: if its bound for that row is
even one rounding too high, the row is lost.
"""

import numpy as np
import pytest

import knnkern
from tests import hostile, oracle
from tests.compare import may_underflow
from tests.routes import METRICS, SCREENS, algorithm_for, assert_same, forced, gathering


def assert_every_row_is_kept(index, queries, matrix, mask=None):
    radii = matrix if mask is None else matrix[:, mask]
    rows = np.arange(matrix.shape[1]) if mask is None else np.flatnonzero(mask)
    _, found, offsets = index.search_radius(
        np.repeat(queries, len(rows), axis=0), radii.ravel(), mask=mask
    )
    kept = found == np.repeat(np.tile(rows, len(queries)), np.diff(offsets))
    assert np.count_nonzero(kept) == radii.size


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_a_radius_at_a_rows_distance_keeps_it(isa, metric, p, dtype):
    rng = np.random.default_rng(0)
    for seed, kind in enumerate(hostile.KINDS):
        for n_features in (1, int(rng.choice([2, 3, 9, 40]))):
            query_kind = rng.choice(list(hostile.QUERY_KINDS))
            data, queries = hostile.make(seed, kind, (50, n_features), 1, "fresh", dtype, dtype)
            others = hostile.make(seed, kind, (50, n_features), 1, query_kind, dtype, dtype)[1]
            queries = np.concatenate([queries, others])
            matrix = oracle.distances(queries, data, metric, p)
            for route in SCREENS:
                with forced(route), may_underflow(metric, data, queries):
                    index = knnkern.Index(data, metric, p, algorithm_for(route, metric))
                    assert_every_row_is_kept(index, queries, matrix)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("offset", "spread"), [(1e7, 1), (0, 3e-45)])
def test_projections_that_float32_rounds_coarsely(isa, offset, spread, metric):
    data, queries = (offset + spread * rows for rows in hostile.make(0, "normal", (60, 2), 3))
    data[0] = offset + 1  # so that the smallest rows are projected too
    with forced("components"):
        index = knnkern.Index(data, metric, algorithm="brute")
        assert_every_row_is_kept(index, queries, oracle.distances(queries, data, metric))
    assert index._snapshot.segments[0].components


def test_one_direction_that_float32_codes_in_two_ways(isa):
    """As the box widens, the direction passes the corners between codes."""
    multiples = np.repeat(np.random.default_rng(0).uniform(1, 2, (12, 1)), 2, axis=1)
    for width in np.linspace(0.0015, 0.002, 150):
        data = np.vstack([multiples, np.tile(1 + width * np.eye(2), (2, 1))]).astype(np.float32)
        with forced("bytes"):
            index = knnkern.Index(data, "cosine", algorithm="brute")
            assert_every_row_is_kept(index, data[:12], oracle.distances(data[:12], data, "cosine"))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize("kind", ["line", "low_rank", "bytes", "byte_extremes", "outliers"])
def test_the_screens_of_large_data(isa, kind, metric):
    """On so many rows, some levels choose narrow codes for the queries."""
    data, queries = hostile.make(1, kind, (8300, 35), 2)
    matrix = oracle.distances(queries, data, metric)
    index = knnkern.Index(data, metric, algorithm="brute", n_threads=1)
    with gathering(False):
        assert_every_row_is_kept(index, queries, matrix, np.arange(len(data)) % 83 == 0)
    assert_same(index.search(queries, 20), oracle.nearest(matrix, 20))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("n_features", [8, 11, 44])
@pytest.mark.parametrize("top", [63, 64, 127, 128, 255])
def test_narrow_products_fit_their_16_bits(isa, top, n_features, metric):
    """Rows at their highest meet queries of every size, whose codes are whole or nearly halves."""
    rng = np.random.default_rng(top)
    data = rng.integers(top - 1, top + 1, (48, n_features), dtype=np.uint8)
    data[:40] = rng.integers(0, 2, (40, n_features)) * (top // 2)  # the highest come last
    levels = np.arange(256.0)[:, None] + rng.choice([0, 0.49, -0.49], (256, 1))
    queries = levels + rng.integers(0, 2, (256, n_features))
    if metric == "inner_product":
        queries = np.clip(queries - 128, -127, 127)
        queries[:, 2] = 127  # which fixes their gain
    with forced("narrow"):
        index = knnkern.Index(data, metric, algorithm="brute")
        assert_every_row_is_kept(index, queries, oracle.distances(queries, data, metric))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product", "hamming_bits"])
@pytest.mark.parametrize("n_features", [24576, 24577, 70000])
def test_byte_sums_do_not_overflow(isa, n_features, metric):
    data = np.zeros((50, n_features), np.uint8)
    data[1::2] = 255
    data[:, :50] ^= np.tri(50, dtype=np.uint8)
    queries = data[:3]
    matrix = oracle.distances(queries, data[:4], metric)
    with forced("bytes"):
        index = knnkern.Index(data, metric)
        found = index.search(queries, 4, mask=np.arange(50) < 4)
    assert_same(found, oracle.nearest(matrix, 4))
    np.testing.assert_array_equal(knnkern.pairwise_distances(queries, data[:4], metric), matrix)
