"""The principal-component screen as the planner builds it, part way through an index's life."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knnkern
from knnkern._engine import components
from tests import hostile, oracle
from tests.routes import assert_same, forced

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def always_worthwhile(monkeypatch):
    monkeypatch.setattr(components, "WORTHWHILE", np.inf)
    monkeypatch.setattr(components, "FIT_ROWS", 256)
    monkeypatch.setattr(components, "MIN_ROWS", 1024)


def correlated(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(2300, 12)) @ rng.normal(size=(12, 260))
    return np.split(rows + 0.05 * rng.normal(size=rows.shape), [2000])


def with_row(rows, value):
    rows = rows.copy()
    rows[1] = value
    return rows


# Each changes the data and the queries.
HAZARDS = {
    "none": lambda rows: rows,
    "bytes": lambda rows: hostile.cast(128 + 20 * rows, "u1"),
    "signed_bytes": lambda rows: hostile.cast(20 * rows, "i1"),
    "halves": lambda rows: rows.astype(np.float16),
    "offset": lambda rows: rows + 300,
    "large": lambda rows: rows * 1e12,
    "small": lambda rows: rows * 1e-14,
    "ties": lambda rows: rows[np.arange(len(rows)) % 40],
    "a_zero_row": lambda rows: with_row(rows, 0),
    "a_tiny_row": lambda rows: with_row(rows, 1e-100),
    "an_outlier": lambda rows: with_row(rows, 1e30),
}


def first_components(index):
    return index._snapshot.segments[0].components


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("hazard", HAZARDS)
def test_the_answers_stay_the_same(isa, hazard, metric):
    data, queries = map(HAZARDS[hazard], correlated(0))
    matrix = oracle.distances(queries[:4], data, metric)
    index = knnkern.Index(data, metric, algorithm="brute", n_threads=2)
    with np.errstate(all="raise"):
        found = index.search(queries, 10)
    assert first_components(index)
    assert_same([part[:4] for part in found], oracle.nearest(matrix, 10))
    for route in "auto", "split_rows":
        with forced(route):
            assert_same(index.search(queries[:4], 100), oracle.nearest(matrix, 100))
            found = index.search_radius(queries[:4], matrix[:, 7])
            assert_same(found, oracle.within(matrix, matrix[:, 7]))


@pytest.mark.parametrize("value", [1e38, 1e150])
def test_projections_beyond_float32(value):
    data, queries = correlated(1)
    for rows, asked in (with_row(data, value), queries), (data, with_row(queries, value)):
        index = knnkern.Index(rows, algorithm="brute")
        index.search(queries, 5)
        found = index.search(asked, 5)
        assert_same([part[:3] for part in found], oracle.search(asked[:3], rows, 5))


def test_masks_changes_and_errors_afterwards():
    data, queries = correlated(2)
    index = knnkern.Index(data, algorithm="brute")
    index.search(queries, 5)
    own = index.add(queries[:6])
    index.remove(np.arange(0, 2000, 3))
    assert first_components(index)
    mask = np.arange(2006) % 10 == 1
    matrix = np.where(mask, oracle.distances(queries[:6], np.vstack([data, queries[:6]])), np.nan)
    matrix[:, :2000:3] = matrix[np.arange(6), own] = np.nan
    assert_same(index.search(None, 20, mask=mask, rows=own), oracle.nearest(matrix, 20))
    assert index.search(queries[:0], 3)[1].shape == (0, 3)
    with pytest.raises(ValueError, match=r"row 1 of queries.*NaN"):
        index.search(with_row(queries, np.nan), 5)


def test_searches_that_run_while_it_is_built():
    data, queries = correlated(3)
    expected = oracle.search(queries[:5], data, 4)
    index = knnkern.Index(data, algorithm="brute")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.search(queries, 4), range(20)):
            assert_same([part[:5] for part in found], expected)
    assert first_components(index)


@pytest.mark.parametrize("dtype", ["i1", "f4"])
@pytest.mark.parametrize("kind", ["normal", "low_rank", "sparse", "line"])
def test_the_norm_of_any_basis_is_bounded(kind, dtype):
    basis = hostile.cast(40 * hostile.make(4, kind, (32, 200), 0)[0], dtype)
    assert components._norm_bound(basis) >= np.linalg.norm(basis.astype(np.float64), 2)


def test_a_box_at_exactly_the_radius_is_not_skipped(isa):
    """Boxes of equal rows far from the origin leave nothing but the margin for rounding."""
    rng = np.random.default_rng(3)
    points, queries = np.split(1e5 + rng.normal(size=(40, 4)), [20])
    data = np.repeat(points, 64, axis=0)
    matrix = oracle.distances(queries, data)
    with forced("components"):
        index = knnkern.Index(data, algorithm="brute")
        for query, line in zip(queries, matrix, strict=True):
            for radius in line[::64]:
                assert_same(index.search_radius([query], radius), oracle.within(line[None], radius))
    assert first_components(index)
