import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import METRICS, ROUTES, algorithm_for, assert_same, forced

KINDS = {
    "normal32": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "offset64": lambda rng, shape: 1e6 + rng.normal(size=shape),
    "bytes": lambda rng, shape: rng.integers(0, 256, shape, np.uint8),
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(np.float64),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape),
}


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_oracles_bits(isa, kind, metric, p):
    rng = np.random.default_rng(0)
    for n_rows, n_features, k in [(1500, 3, 7), (700, 37, 40)]:
        data, queries = KINDS[kind](rng, (n_rows, n_features)), KINDS[kind](rng, (8, n_features))
        queries[0] = data[5]
        matrix = oracle.distances(queries, data, metric, p)
        expected = oracle.nearest(matrix, k)
        radii = expected[0][:, -1]
        for route in ROUTES:
            options = {"metric": metric, "p": p, "algorithm": algorithm_for(route, metric)}
            with forced(route):
                index = knnkern.Index(data, **options)
                assert_same(index.search(queries, k), expected)
                assert_same(index.search_radius(queries, radii), oracle.within(matrix, radii))
                assert_same(knnkern.search(queries, data, k, **options), expected)


@pytest.mark.parametrize("n_bytes", [1, 7, 32, 65])
@pytest.mark.parametrize("route", ["auto", "bytes", "direct", "split_rows"])
def test_hamming_bits(isa, route, n_bytes):
    data, queries = np.split(KINDS["bytes"](np.random.default_rng(1), (2009, n_bytes)), [2000])
    expected = oracle.search(queries, data, 12, "hamming_bits")
    with forced(route):
        assert_same(knnkern.Index(data, "hamming_bits").search(queries, 12), expected)
        assert_same(knnkern.search(queries, data, 12, "hamming_bits"), expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize("kind", ["normal32", "bytes"])
def test_many_blocks_and_threads(isa, kind, metric):
    rng = np.random.default_rng(2)
    data, queries = KINDS[kind](rng, (20000, 40)), KINDS[kind](rng, (200, 40))
    expected = oracle.search(queries[::25], data, 300, metric)
    for n_threads, k in [(1, 1), (2, 10), (3, 300)]:
        found = knnkern.Index(data, metric, n_threads=n_threads).search(queries, k)
        assert_same([part[::25] for part in found], [part[:, :k] for part in expected])
