"""The oracle against SciPy and exact arithmetic, and the comparisons against wrong answers."""

import decimal
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tests import compare, hostile, oracle
from tests.routes import METRICS, assert_same


@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("minkowski", 1), ("minkowski", np.inf)])
@pytest.mark.parametrize("n_features", [1, 7, 8, 9, 100])
def test_distances_match_scipy(metric, p, n_features):
    rng = np.random.default_rng(0)
    queries, data = np.split(rng.choice(rng.normal(size=6), (45, n_features)), [5])
    if metric == "inner_product":
        expected = -queries @ data.T
    elif metric == "minkowski":
        expected = cdist(queries, data, metric, p=p)
    else:
        expected = cdist(queries, data, metric.replace("manhattan", "cityblock"))
    found = oracle.distances(queries, data, metric, p)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


def test_hamming_bits_matches_scipy():
    bits = np.random.default_rng(1).random((20, 72)) < 0.5
    packed = np.packbits(bits, axis=1)
    found = oracle.distances(packed, packed, "hamming_bits")
    np.testing.assert_array_equal(found, cdist(bits, bits, "cityblock"))


def test_searches_match_scipy():
    data, queries = hostile.make(2, "normal", (300, 4), 9)
    tree = KDTree(data)
    distances, indices = oracle.search(queries, data, 6)
    np.testing.assert_array_equal(indices, tree.query(queries, 6)[1])
    np.testing.assert_allclose(distances, tree.query(queries, 6)[0], rtol=1e-14)
    _, indices, offsets = oracle.within(oracle.distances(queries, data), 0.9)
    lines = [sorted(line) for line in np.split(indices, offsets[1:-1])]
    assert lines == list(tree.query_ball_point(queries, 0.9, return_sorted=True))


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e149])
def test_extreme_scales_match_exact_arithmetic(scale):
    row = np.random.default_rng(3).normal(size=11) * scale
    exact = sum(decimal.Decimal(value) ** 2 for value in row).sqrt()
    found = oracle.distances(np.zeros((1, 11)), row[None])[0, 0]
    assert found == pytest.approx(float(exact), rel=1e-15, abs=0)


def test_the_order_of_the_sum():
    terms = np.zeros(9)
    terms[[0, 1, 4, 8]] = 2.0**53, 1, 1, -(2.0**53)
    assert oracle.ordered_sum(terms) == 2  # from left to right it is 0


def test_the_oracle_is_independent():
    lines = Path(oracle.__file__).read_text().splitlines()
    assert [line for line in lines if line.startswith(("import", "from"))] == ["import numpy as np"]


RIGHT = np.array([[1.0, 1.0]]), np.array([[3, 4]])


@pytest.mark.parametrize(
    "wrong",
    [
        (RIGHT[0], RIGHT[1][:, ::-1]),
        (np.nextafter(RIGHT[0], 2), RIGHT[1]),
        (RIGHT[0].astype(np.float32), RIGHT[1]),
        (RIGHT[0], RIGHT[1].astype(np.int32)),
        (RIGHT[0][0], RIGHT[1][0]),
        RIGHT[1:],
    ],
)
def test_assert_same_notices(wrong):
    assert_same(RIGHT, RIGHT)
    with pytest.raises((AssertionError, ValueError)):
        assert_same(wrong, RIGHT)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("error", [3e-9, np.nan])
def test_the_matrix_comparison_notices(metric, error):
    rows = np.array([[1.0, 0], [0.6, 0.8]])
    right = oracle.distances(rows, rows, metric)
    compare.assert_meets_contract(right * (1 + 1e-11), right, rows, rows, metric)
    with pytest.raises(AssertionError):
        compare.assert_meets_contract(right * (1 + error), right, rows, rows, metric)


@pytest.mark.parametrize(("metric", "value"), [("euclidean", 1e-200), ("sqeuclidean", 1e-100)])
def test_only_true_underflow_is_excused(metric, value):
    with pytest.raises(ValueError, match="below"), compare.may_underflow(metric, [[value]]):
        raise ValueError("below the range")
