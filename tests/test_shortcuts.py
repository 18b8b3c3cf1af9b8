"""Steps that take a quicker road than the definition's, and must arrive at its bits."""

import numpy as np
import pytest

import knnkern
from knnkern._engine import searcher
from tests import hostile, oracle
from tests.routes import assert_same, forced


@pytest.mark.parametrize("p", [0.5, 1.5, 2.5, 3, 4, 7.5, 8])
def test_quick_powers_are_the_c_librarys(isa, p):
    """Beside one largest difference, the other terms are summed with few bits lost."""
    rng = np.random.default_rng(0)
    data = 1 - rng.random((60_000, 3)) ** 3
    data[::7, 1] = 2.0 ** rng.uniform(-400, 0, len(data[::7]))
    queries = np.zeros((1, 3))
    with forced("direct"):
        found = knnkern.search(queries, data, len(data), "minkowski", p)
    assert_same(found, oracle.search(queries, data, len(data), "minkowski", p))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_quotients_are_those_of_division(isa, dtype):
    """Between nearly parallel rows, a cosine shows the last bit of every quotient."""
    rng = np.random.default_rng(1)
    data = 200 + 3 * rng.normal(size=(30_000, 3))
    if dtype == "f8":
        data *= 2.0 ** rng.integers(-1020, 480, (len(data), 1))
        data[::5, 0] *= 2.0**-560
    data = data.astype(dtype)
    with forced("direct"):
        found = knnkern.search(data[:2], data, len(data), "cosine")
    assert_same(found, oracle.search(data[:2], data, len(data), "cosine"))


def test_every_half_is_widened(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    rows = halves[np.isfinite(halves)].reshape(-1, 31)
    found = knnkern.pairwise_distances(rows, -np.eye(31), "inner_product")
    np.testing.assert_array_equal(found, rows)


def test_large_integers_are_widened(isa):
    rows = np.random.default_rng(1).integers(1 - 2**53, 2**53, (54, 19)) >> np.arange(54)[:, None]
    found = knnkern.pairwise_distances(rows, -np.eye(19), "inner_product")
    np.testing.assert_array_equal(found, rows)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(64, 64), (301, 77), (70, 130)])
def test_scattered_cells_are_copied_in_vectors(isa, shape, dtype):
    rows = hostile.cast(np.random.default_rng(1).uniform(-3e4, 3e4, shape) % 999, dtype)
    for held in np.asfortranarray(rows), rows.repeat(2, axis=1)[:, ::2]:
        np.testing.assert_array_equal(knnkern.Index(held).__getstate__()["rows"], rows)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("route", ["bytes", "shorts", "singles", "doubles"])
def test_short_rows_coded_by_column(isa, route, dtype):
    """Rows of zeros and of extreme lengths lie among ordinary ones, at every width."""
    for n_features in range(1, 35):
        data, queries = hostile.make(n_features, "pixels", (97, n_features), 3)
        data, queries = (hostile.cast(255 * rows, dtype) for rows in (data, queries))
        data[5] = 0
        if dtype != "u1":
            data[40] *= 1e-30
            data[70] *= 1e30
        for metric in "euclidean", "manhattan", "cosine":
            with forced(route):
                found = knnkern.search(queries, data, 20, metric, algorithm="brute")
            assert_same(found, oracle.search(queries, data, 20, metric))


SPREADS = {
    "even": lambda rng, n: rng.random(n),
    "ties": lambda rng, n: rng.integers(5, size=n) * 1.0,
    "binades": lambda rng, n: 2.0 ** rng.uniform(-1000, 400, n),
    "last_bits": lambda rng, n: rng.integers(1, 3, n) + rng.integers(9, size=n) * 2.0**-51,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_sorting_any_number_of_neighbours(isa, algorithm, spread):
    """A tree offers ties out of order."""
    rng = np.random.default_rng(2)
    for n_rows in [*range(1, 70), 127, 128, 129, 1024, 1025, 70_000]:
        line = SPREADS[spread](rng, n_rows) * rng.choice([-1, 1], n_rows)
        order = np.argsort(abs(line), kind="stable")
        index = knnkern.Index(line[:, None], "manhattan", algorithm=algorithm)
        for k in {n_rows, (n_rows + 1) // 2}:
            assert_same(index.search([[0]], k), (abs(line)[None, order[:k]], order[None, :k]))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "hamming"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("k", [1, 3, 30])
def test_a_search_that_ends_at_the_first_copies(isa, k, dtype, metric):
    """Some queries have k copies early, some late or never, and one has only near copies."""
    rng = np.random.default_rng(11)
    distinct = hostile.cast(255 * rng.random((2000, 40)), dtype)
    data = distinct[rng.integers(len(distinct), size=40_000)]
    queries = distinct[:12].astype(np.float64)
    queries[0, 0] += 1e-9
    expected = oracle.search(queries, data, k, metric)
    assert_same(knnkern.search(queries, data, k, metric), expected)
    assert_same(knnkern.Index(data, metric, algorithm="brute").search(queries, k), expected)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_a_search_that_ends_early_still_refuses_a_later_nan(isa, n_threads):
    data = np.tile(np.random.default_rng(12).normal(size=(50, 40)), (800, 1))
    data[-1, 3] = np.nan
    with pytest.raises(ValueError, match="row 39999 of data"):
        knnkern.search(data[:5], data, 2, n_threads=n_threads)


def test_a_search_that_ends_early_reads_no_row_that_is_left_out(isa, monkeypatch, tmp_path):
    monkeypatch.setattr(searcher, "MAX_MAPPED_CODE_BYTES", 0)
    data = np.random.default_rng(12).normal(size=(40_000, 40))
    data[39_000, 3] = np.nan
    np.save(tmp_path / "rows.npy", data)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    index = knnkern.Index(mapped, algorithm="brute", n_threads=1)
    index.remove([39_000])
    assert index.search(data[:20], 1)[1].ravel().tolist() == list(range(20))


@pytest.mark.parametrize("route", ["singles", "doubles"])
def test_a_limit_that_overflows_ends_no_search(isa, route):
    """Until the one large row is packed, no score seems able to reach the radius."""
    data = 1e-200 * np.random.default_rng(13).normal(size=(20_000, 8))
    data[15_001] = 1e150
    with forced(route):
        found = knnkern.Index(data, "inner_product").search_radius(np.ones((5, 8)), -1e149)
    assert found[1].tolist() == [15_001] * 5
