import numpy as np
import pytest

import knnkern
from knnkern._engine import matrices
from tests import hostile, oracle
from tests.compare import assert_meets_contract
from tests.routes import METRICS

KINDS = [("offset", "f8"), ("clusters", "f4"), ("sparse", "f4"), ("bytes", "u1"), ("bytes", "f8")]


@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("minkowski", 1.5), ("minkowski", 8)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_one_input_meets_the_contract_and_is_symmetric(isa, dtype, metric, p):
    for seed, (kind, held_as) in enumerate(KINDS):
        rows = hostile.make(seed, kind, (70, 21), 0, dtype=held_as)[0]
        rows[5], rows[69] = 0, rows[3]
        found = knnkern.pairwise_distances(rows, metric=metric, p=p, dtype=dtype)
        assert found.dtype == dtype
        assert_meets_contract(found, oracle.distances(rows, rows, metric, p), rows, rows, metric)
        np.testing.assert_array_equal(found, found.T)
        if metric != "inner_product":
            assert found[3, 3] == found[3, 69] == 0


@pytest.mark.parametrize(
    ("metric", "p"), [("euclidean", 2), ("cosine", 2), ("inner_product", 2), ("minkowski", 0.7)]
)
@pytest.mark.parametrize(("held_as", "dtype"), [("u1", "f8"), ("f4", "f4"), ("f8", "f8")])
@pytest.mark.parametrize("n_rows", [1, 25, 301])
def test_long_rows_mirror_half_of_the_matrix(isa, n_rows, held_as, dtype, metric, p):
    rows = hostile.cast(255 * hostile.make(4, "pixels", (n_rows, 70), 0)[0], held_as)
    rows[n_rows // 2] = 0
    frame = np.full((n_rows + 2, n_rows + 2), np.nan, dtype)
    out = frame[-2:0:-1, 1:-1]
    knnkern.pairwise_distances(rows, metric=metric, p=p, out=out, n_threads=3)
    assert_meets_contract(out, oracle.distances(rows, rows, metric, p), rows, rows, metric)
    np.testing.assert_array_equal(out, out.T)
    assert np.isnan(frame).sum() == frame.size - out.size


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize(("held_as", "dtype"), [("u1", "f4"), ("f4", "f4"), ("f8", "f8")])
@pytest.mark.parametrize("shape", [(1, 70), (3, 40), (9, 2), (15, 20)])
def test_many_queries_to_a_few_rows(isa, shape, held_as, dtype, metric):
    """The two sides are exchanged. `out` has gaps between its lines, and the result has none."""
    made = hostile.make(4, "pixels", shape, 1100)
    data, queries = (hostile.cast(255 * rows, held_as) for rows in made)
    queries[[0, 700]] = 0
    found = knnkern.pairwise_distances(queries, data, metric, dtype=dtype)
    assert_meets_contract(found, oracle.distances(queries, data, metric), queries, data, metric)
    frame = np.full((len(queries), len(data) + 1), np.nan, dtype)
    knnkern.pairwise_distances(np.asfortranarray(queries), data, metric, out=frame[:, :-1])
    assert_meets_contract(frame[:, :-1], found, queries, data, metric)
    assert np.isnan(frame[:, -1]).all()


@pytest.mark.parametrize("n_features", [16, 31, 32, 33, 64, 128])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_both_sides_of_a_cosine_matrix_get_the_same_lengths(isa, dtype, n_features):
    rows = hostile.make(0, "normal", (130, n_features), 0, dtype=dtype)[0]
    found = knnkern.pairwise_distances(rows, metric="cosine", dtype=dtype)
    np.testing.assert_array_equal(found, found.T)
    assert not found.diagonal().any()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_features", [700, 4096, 9001])
def test_long_sums_of_equal_terms(isa, n_features, dtype, metric):
    """Their rounding errors do not cancel."""
    levels = np.random.default_rng(0).uniform(-1, 1, (70, 1))
    rows = np.repeat(levels, n_features, axis=1).astype(dtype)
    found = knnkern.pairwise_distances(rows[:3], rows, metric, dtype=dtype)
    assert_meets_contract(found, oracle.distances(rows[:3], rows, metric), rows[:3], rows, metric)


@pytest.mark.parametrize(("metric", "p"), METRICS[:7])
@pytest.mark.parametrize(("dtype", "n_features"), [("f4", 129), ("f4", 600), ("f8", 1100)])
def test_sums_that_wait_in_the_matrix_match_the_others(isa, dtype, n_features, metric, p):
    """The last rows fill no whole panel, and the last query no tile. The copy is not mirrored."""
    rows = hostile.make(2, "normal", (73, n_features), 0, dtype=dtype)[0]
    rows[3], rows[5], rows[7] = 0, rows[70], rows[7] * 1e-12
    rows[9:11] *= 1e-25 if metric == "euclidean" else 1
    out = np.full((73, 73), np.nan, dtype)
    knnkern.pairwise_distances(rows, rows.copy(), metric, p, out=out)
    assert_meets_contract(out, oracle.distances(rows, rows, metric, p), rows, rows, metric)
    np.testing.assert_array_equal(out, out.T)


@pytest.mark.parametrize("p", [1.5, 3, 8])
@pytest.mark.parametrize("scale", [1e-30, 1e-4, 1, 1e4, 1e30])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_powers_over_several_stretches_and_beyond_the_range(isa, dtype, scale, p):
    rows = (hostile.make(1, "normal", (70, 300), 0)[0] * scale).astype(np.float32)
    found = knnkern.pairwise_distances(rows[:7], rows, "minkowski", p, dtype)
    expected = oracle.distances(rows[:7], rows, "minkowski", p)
    assert_meets_contract(found, expected, rows[:7], rows, "minkowski")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_squares_beyond_float32(isa, scale, metric):
    rows = (hostile.make(1, "normal", (20, 9), 0)[0] * scale).astype(np.float32)
    found = knnkern.pairwise_distances(rows, metric=metric, dtype=np.float32)
    assert_meets_contract(found, oracle.distances(rows, rows, metric), rows, rows, metric)


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_of_zeros_beside_rows_that_only_seem_so(isa, dtype, metric):
    rows = hostile.make(1, "normal", (150, 3), 0)[0]
    rows[::3], rows[1::7, 0] = 0, 0
    rows[4::5] *= 1e-170 if metric == "cosine" else 1e-15
    found = knnkern.pairwise_distances(rows, metric=metric, dtype=dtype)
    assert_meets_contract(found, oracle.distances(rows, rows, metric), rows, rows, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nearly_equal_rows_of_every_size(isa, dtype, metric):
    """Whole panels of ordinary cells are written with no look at their scores, and the last not."""
    rng = np.random.default_rng(1)
    least = -36 if metric == "sqeuclidean" else -70
    for exponent in range(least, 60, 3):
        size = 2.0 ** (exponent * (1 if dtype == np.float32 else 8 if exponent > 0 else 12))
        rows = (size * (1 + rng.integers(4, size=(70, 3)) * np.finfo(dtype).eps)).astype(dtype)
        rows[::9] = 0
        found = knnkern.pairwise_distances(rows, metric=metric, dtype=dtype)
        assert_meets_contract(found, oracle.distances(rows, rows, metric), rows, rows, metric)
        np.testing.assert_array_equal(found, found.T)


@pytest.mark.parametrize("shape", [(2100, 70), (9, 3000), (300, 300)])
@pytest.mark.parametrize("kind", ["normal", "bytes"])
def test_blocks_and_threads_change_nothing(isa, kind, shape):
    data, queries = hostile.make(2, kind, (shape[1], 30), shape[0])
    found = knnkern.pairwise_distances(queries, data, n_threads=1)
    expected = oracle.distances(queries[::8], data)
    assert_meets_contract(found[::8], expected, queries[::8], data, "euclidean")
    np.testing.assert_array_equal(knnkern.pairwise_distances(queries, data, n_threads=3), found)


@pytest.mark.parametrize("layout", [name for name in hostile.LAYOUTS if name != "read_only"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(150, 9), (9, 150)])
def test_out_of_any_layout(monkeypatch, shape, dtype, layout):
    monkeypatch.setattr(matrices, "STAGING_CELLS", 500)
    data, queries = hostile.make(3, "normal", (shape[1], 4), shape[0])
    out = hostile.LAYOUTS[layout](np.full(shape, np.nan, dtype))
    assert knnkern.pairwise_distances(queries, data, out=out) is out
    assert_meets_contract(out, oracle.distances(queries, data), queries, data, "euclidean")


def test_out_in_a_file(tmp_path):
    data, queries = hostile.make(4, "normal", (200, 4), 30)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, (30, 200))
    knnkern.pairwise_distances(queries, data, out=out).flush()
    found = np.load(tmp_path / "out.npy")
    assert_meets_contract(found, oracle.distances(queries, data), queries, data, "euclidean")


def test_nothing_is_written_around_out(isa):
    frame = np.full((9, 75), -1.0)
    data, queries = hostile.make(5, "normal", (67, 4), 7)
    knnkern.pairwise_distances(queries, data, out=frame[1:8, 3:70])
    assert np.count_nonzero(frame == -1) == frame.size - 7 * 67


SQUARE = np.eye(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": np.float16}, "float64 or float32"),
        ({"out": np.zeros((4, 4), int)}, "float64 or float32"),
        ({"out": np.zeros((4, 3))}, r"\(4, 4\).*\(4, 3\)"),
        ({"out": np.zeros((4, 4)), "dtype": np.float32}, "float32.*float64"),
        ({"out": np.broadcast_to(0.0, (4, 4))}, "read-only"),
        ({"out": SQUARE.T}, "overlaps"),
        ({"out": [[0.0] * 4] * 4}, "NumPy array"),
        ({"data": SQUARE * 1e39, "dtype": np.float32}, "range of float32"),
        ({"queries": SQUARE * 1e-50, "dtype": np.float32}, "range of float32"),
    ],
)
def test_bad_outputs(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        knnkern.pairwise_distances(**{"queries": SQUARE, **options})


def test_a_bad_value_leaves_out_untouched():
    data = np.ones((5000, 2))
    data[-1] = np.nan
    out = np.full((4, 5000), -1.0)
    with pytest.raises(ValueError, match="row 4999"):
        knnkern.pairwise_distances(data[:4], data, out=out)
    assert (out == -1).all()
