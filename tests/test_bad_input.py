"""Bad input gets an error that names the cause, from every entry point."""

import numpy as np
import pytest

import knnkern
from tests import hostile
from tests.routes import METRICS, ROUTES, algorithm_for, assert_same, forced

GOOD = hostile.make(0, "normal", (100, 3), 0)[0]

AS_DATA = {
    "Index": lambda data, **options: knnkern.Index(data, **options),
    "search": lambda data, **options: knnkern.search(GOOD[:5], data, 1, **options),
    "search_one": lambda data, **options: knnkern.search(GOOD[:1], data, 1, **options),
    "pairwise": lambda data, **options: knnkern.pairwise_distances(GOOD[:5], data, **options),
    "pairwise_one": lambda data, **options: knnkern.pairwise_distances(GOOD[:1], data, **options),
    "pairwise_self": lambda data, **options: knnkern.pairwise_distances(data, **options),
}
AS_QUERIES = {
    "Index.search": lambda rows, **options: knnkern.Index(GOOD, **options).search(rows, 1),
    "search_radius": lambda rows, **options: knnkern.Index(GOOD, **options).search_radius(rows, 1),
    "add": lambda rows, **options: knnkern.Index(GOOD, **options).add(rows),
    "search_for": lambda rows, **options: knnkern.search(rows, GOOD, 1, **options),
    "pairwise_from": lambda rows, **options: knnkern.pairwise_distances(rows, GOOD, **options),
}
ENTRIES = AS_DATA | AS_QUERIES


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros(3), r"2-D.*\(3,\).*reshape\(1, -1\)"),
        (np.zeros((2, 2, 3)), r"2-D.*\(2, 2, 3\).*flatten"),
        (np.zeros((4, 0)), r"\(4, 0\)"),
        ([[1, 2, 3], [4]], "ragged"),
        (GOOD + 1j, "complex"),
        ([["1", "2", "3"]], "text"),
        (np.array([[1, 2, "3"]], object), "text"),
        (np.zeros((2, 3), "datetime64[s]"), "datetime64"),
        ([[1, 2, None]], "row 0.*NaN"),
        (np.ma.masked_greater(GOOD, 1), "masked"),
        ([[3e200, 4e200, 0], [3, 4, 0]], r"row 0.*range of \+-1e\+150"),
        (np.array([[0, 0, 0], [0, 0, 2**53 + 1]]), r"row 1.*2\*\*53"),
        (np.array([[0, 0, 2**64 - 1]], np.uint64), r"2\*\*53"),
        ([[0, 0, 10**30]], r"2\*\*53"),
    ],
)
def test_bad_arrays(entry, rows, message):
    with pytest.raises(ValueError, match=message):
        ENTRIES[entry](rows)


@pytest.mark.parametrize("entry", ENTRIES)
def test_sparse_input_is_refused_by_name(entry):
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match=r"sparse.*toarray"):
        ENTRIES[entry](sparse.csr_matrix(GOOD))


def spoilt(value, dtype, n_rows=300):
    rows = np.tile(GOOD, (n_rows // 100, 1)).astype(dtype)
    rows[[203, 297], 2] = value
    return rows


BAD_VALUES = [(np.nan, "f8"), (np.inf, "f4"), (-np.inf, "f2"), (np.nan, ">f4"), (1.1e150, "f8")]


@pytest.mark.parametrize(("value", "dtype"), BAD_VALUES)
def test_the_first_bad_row_is_named(isa, value, dtype):
    cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else "range"
    for metric, p in METRICS:
        for entry in ENTRIES.values():
            with pytest.raises(ValueError, match=f"row 203 .*{cause}"):
                entry(spoilt(value, dtype), metric=metric, p=p)


@pytest.mark.parametrize(("value", "dtype"), BAD_VALUES)
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_notices_bad_values(isa, route, value, dtype):
    bad = spoilt(value, dtype)
    for metric, p in METRICS:
        options = {"metric": metric, "p": p, "algorithm": algorithm_for(route, metric)}
        with forced(route):
            for queries in GOOD[:4], 0 * GOOD[:1]:
                with pytest.raises(ValueError, match="row 203 of data"):
                    knnkern.search(queries, bad, 1, **options)
            with pytest.raises(ValueError, match="row 203 of queries"):
                knnkern.search(bad, GOOD, 1, **options)


@pytest.mark.parametrize("value", [256, -1, 0.5])
def test_hamming_bits_takes_bytes(value):
    with pytest.raises(ValueError, match=r"row 1 .*packbits"):
        knnkern.Index([[0], [value]], "hamming_bits")


@pytest.mark.parametrize("metric", ["sqeuclidean", "inner_product"])
@pytest.mark.parametrize("route", ROUTES)
def test_distances_below_the_range_are_refused(route, metric):
    with forced(route), pytest.raises(ValueError, match="below the range of float64"):
        knnkern.search(
            [[1e-200]], [[3e-200], [2e-200]], 2, metric, algorithm=algorithm_for(route, metric)
        )


@pytest.mark.parametrize("route", ROUTES)
def test_underflow_outside_the_answer_is_no_error(route):
    with forced(route):
        found = knnkern.search(
            [[1, 1e-200]], [[1, 0]] * 100 + [[0, 1e-200]] * 400, 1, "inner_product"
        )
    assert [part.tolist() for part in found] == [[[-1]], [[0]]]


@pytest.mark.parametrize("entry", AS_QUERIES)
def test_columns_that_differ(entry):
    with pytest.raises(ValueError, match=r"\(5, 4\).*\(100, 3\).*same features"):
        AS_QUERIES[entry](np.zeros((5, 4)))


@pytest.mark.parametrize("entry", AS_DATA)
def test_no_rows_or_too_many_columns(entry):
    with pytest.raises(ValueError, match=r"\(0, 3\).*at least one row"):
        AS_DATA[entry](np.zeros((0, 3)))
    with pytest.raises(ValueError, match=r"limit of \d+ columns"):
        AS_DATA[entry](np.broadcast_to(0.0, (10**6, 10**9)))


@pytest.mark.parametrize("route", ROUTES)
def test_no_queries(route):
    none = np.zeros((0, 3))
    empty = np.zeros((0, 2)), np.zeros((0, 2), np.int64)
    with forced(route):
        index = knnkern.Index(GOOD, algorithm=algorithm_for(route, "euclidean"))
        assert_same(index.search(none, 2), empty)
        assert_same(index.search(None, 2, rows=[]), empty)
        assert_same(knnkern.search(none, GOOD, 2), empty)
        assert [part.tolist() for part in index.search_radius(none, 1)] == [[], [], [0]]
    assert knnkern.pairwise_distances(none, GOOD).shape == (0, 100)
    assert index.add(none).size == 0


@pytest.mark.parametrize(
    "k", [0, -1, 2.5, 2.0, True, np.True_, "3", None, np.array([1, 2]), 101, 10**30]
)
def test_bad_k(k):
    index = knnkern.Index(GOOD)
    for call in (
        lambda: index.search(GOOD, k),
        lambda: index.search(GOOD, k, mask=np.ones(100, bool)),
        lambda: knnkern.search(GOOD, GOOD, k),
    ):
        with pytest.raises(ValueError, match=r"k must be .* to 100.* k="):
            call()


def test_k_is_limited_to_the_rows_that_may_be_returned():
    index, mask = knnkern.Index(GOOD), np.arange(100) < 10
    index.remove([0])
    for limit, queries, options in [
        (99, GOOD, {}),
        (98, None, {}),
        (9, GOOD, {"mask": mask}),
        (8, None, {"mask": mask}),
        (9, None, {"mask": mask, "rows": [50]}),
    ]:
        assert index.search(queries, np.int8(limit), **options)[1].shape[1] == limit
        with pytest.raises(ValueError, match=f"to {limit},.*k={limit + 1}"):
            index.search(queries, limit + 1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "euclid"}, "'euclid'.*euclidean, "),
        ({"metric": "precomputed"}, "'precomputed'.*estimators"),
        ({"metric": np.dot}, "callables"),
        ({"p": 3}, "p=3 has no effect"),
        *[({"metric": "minkowski", "p": p}, "p must be") for p in (0, -1, np.nan, "2", None)],
        *[({"n_threads": n}, "n_threads") for n in (0, -1, 1.5)],
    ],
)
@pytest.mark.parametrize("entry", ["Index", "search", "pairwise"])
def test_bad_settings(entry, options, message):
    with pytest.raises(ValueError, match=message):
        AS_DATA[entry](GOOD, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "ball_tree"}, "algorithm must be one of.*kd_tree"),
        ({"algorithm": "kd_tree", "metric": "inner_product"}, "kd-tree.*inner_product"),
        ({"device": "tpu"}, "device"),
        ({"metric_params": {"w": [1, 2, 3]}}, "metric_params"),
    ],
)
def test_no_option_is_ignored(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        knnkern.Index(GOOD, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"radius": r}, "radius") for r in (-1, np.nan, None, "1", [1, 2], [[1]] * 100)],
        *[({"max_neighbors": n}, "max_neighbors") for n in (0, 2.5, True)],
        ({"mask": np.ones(99, bool)}, r"mask.*100.*\(99,\)"),
        ({"mask": np.ones(100, int)}, "mask.*bool"),
        ({"rows": [100]}, "index 100"),
        ({"rows": [-1]}, "index -1"),
        ({"rows": [0.5]}, "whole numbers"),
        ({"rows": np.ones(100, bool)}, "flatnonzero"),
        ({"rows": [0], "queries": GOOD}, "pass None"),
    ],
)
def test_bad_search_options(options, message):
    with pytest.raises(ValueError, match=message):
        knnkern.Index(GOOD).search_radius(**{"queries": None, "radius": 1, **options})
