"""Every metric, dtype, layout, route and instruction set against the oracle.

KNNKERN_FUZZ_CASES sets the number of cases, and makes them differ from run to run.
"""

import contextlib
import os
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import knnkern
from knnkern import _kernels
from tests import hostile, oracle
from tests.compare import assert_meets_contract, error_scale, may_underflow
from tests.routes import METRICS, ROUTES, algorithm_for, assert_same, forced

N_CASES = int(os.environ.get("KNNKERN_FUZZ_CASES", 0))
KERNELS = {name: _kernels.load(name) for name in _kernels.supported_isas()}
# Plain floats and bytes have the most routes of their own, so they are drawn the most.
DTYPES = 4 * ["f8"] + 3 * ["f4"] + ["u1"] + hostile.DTYPES
LAYOUTS = 6 * ["plain"] + list(hostile.LAYOUTS)


def share(of_all, quick):
    return settings(
        max_examples=max(1, round(N_CASES * of_all)) if N_CASES else quick,
        derandomize=not N_CASES,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )


def one_of(values):
    return st.sampled_from(list(values))


CASES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**32),
        "kind": one_of(hostile.KINDS),
        "query_kind": one_of(hostile.QUERY_KINDS),
        "n_rows": st.integers(1, 140) | st.integers(141, 700) | one_of([1100, 2500]),
        "n_features": st.integers(1, 9) | st.integers(1, 40) | one_of([63, 64, 65, 130, 260]),
        "n_queries": st.integers(1, 8),
        "dtypes": st.tuples(one_of(DTYPES), one_of(DTYPES)),
        "layouts": st.tuples(one_of(LAYOUTS), one_of(LAYOUTS)),
        "metric": one_of([*METRICS, ("hamming_bits", 2)]),
        "isa": one_of(KERNELS),
    }
)


def arrays(case, most_cells=40_000):
    dtypes = ("u1", "u1") if case["metric"][0] == "hamming_bits" else case["dtypes"]
    shape = (min(case["n_rows"], most_cells // case["n_features"]), case["n_features"])
    made = hostile.make(
        case["seed"], case["kind"], shape, case["n_queries"], case["query_kind"], *dtypes
    )
    return [hostile.LAYOUTS[name](array) for name, array in zip(case["layouts"], made, strict=True)]


@contextlib.contextmanager
def running(case, route, data, queries):
    with (
        mock.patch.object(_kernels, "active", KERNELS[case["isa"]]),
        forced(route),
        may_underflow(case["metric"][0], data, queries),
    ):
        yield


def draw_k(rng, limit):
    return int(min(limit, rng.choice([1, 2, 10, 32, 33, 100, rng.integers(1, limit + 1)])))


@share(0.543, quick=900)
@given(CASES, one_of(ROUTES))
def test_searches(case, route):
    (data, queries), (metric, p) = arrays(case), case["metric"]
    rng = np.random.default_rng(case["seed"])
    matrix = oracle.distances(queries, data, metric, p)
    k = draw_k(rng, len(data))
    expected = oracle.nearest(matrix, k)
    radii = matrix[np.arange(len(queries)), rng.integers(len(data), size=len(queries))]
    options = {"metric": metric, "p": p, "algorithm": algorithm_for(route, metric)}
    with running(case, route, data, queries):
        index = knnkern.Index(data, copy=bool(rng.integers(2)), **options)
        assert_same(index.search(queries, k), expected)
        assert_same(knnkern.search(queries, data, k, **options), expected)
        assert_same(index.search_radius(queries, radii), oracle.within(matrix, radii))


@share(0.005, quick=15)
@given(CASES, one_of(["auto", "auto", "components", "tree", "split_rows"]))
def test_batches_on_many_rows(case, route):
    """Only these sizes have several blocks, batches, pilots and full candidate buffers."""
    rng, (metric, p) = np.random.default_rng(case["seed"]), case["metric"]
    sizes = {"n_rows": rng.integers(3000, 30000), "n_queries": rng.choice([7, 40, 200])}
    data, queries = arrays(case | sizes, most_cells=400_000)
    some = slice(None, None, len(queries) // 4)
    matrix = oracle.distances(queries[some], data, metric, p)
    k = draw_k(rng, min(len(data), 1500))
    with running(case, route, data, queries):
        index = knnkern.Index(data, metric, p, algorithm_for(route, metric), n_threads=2)
        found = index.search(queries, k)
        assert_same([part[some] for part in found], oracle.nearest(matrix, k))
        within = index.search_radius(queries, found[0][:, -1], k)
        assert_same(within[:2], [part.ravel() for part in found])


@share(0.002, quick=8)
@given(CASES)
def test_long_batches_on_many_short_rows(case):
    """Only these are ordered by leaf, and choose between a tree, kept codes and lent ones."""
    rng, (metric, p) = np.random.default_rng(case["seed"]), case["metric"]
    sizes = {"n_rows": 2**15 + 99, "n_features": rng.integers(1, 9), "n_queries": 1030}
    data, queries = arrays(case | sizes, most_cells=400_000)
    matrix = oracle.distances(queries[::256], data, metric, p)
    with running(case, "auto", data, queries):
        index = knnkern.Index(data, metric, p, n_threads=2)
        for k in draw_k(rng, 20), int(rng.integers(100, 700)):
            assert_same(
                [part[::256] for part in index.search(queries, k)], oracle.nearest(matrix, k)
            )


@share(0.05, quick=200)
@given(CASES, one_of(["auto", "auto", "abreast", "shorts", "singles"]))
def test_batches_on_few_rows(case, route):
    """Only batches rank abreast, verify together, and pass over a screen that has failed."""
    rng, (metric, p) = np.random.default_rng(case["seed"]), case["metric"]
    sizes = {"n_queries": rng.choice([17, 70, 130]), "n_features": rng.choice([2, 9, 33, 97, 200])}
    data, queries = arrays(case | sizes, most_cells=6000 if metric == "minkowski" else 20_000)
    matrix = oracle.distances(queries, data, metric, p)
    with running(case, route, data, queries):
        index = knnkern.Index(data, metric, p, "brute", n_threads=int(rng.integers(1, 3)))
        for _ in range(2):
            expected = oracle.nearest(matrix, k := draw_k(rng, len(data)))
            assert_same(index.search(queries, k), expected)
        radii = expected[0][:, -1]
        assert_same(index.search_radius(queries, radii), oracle.within(matrix, radii))


@share(0.25, quick=350)
@given(CASES, one_of(ROUTES))
def test_grown_shrunk_and_masked(case, route):
    (data, queries), (metric, p) = arrays(case), case["metric"]
    rng = np.random.default_rng(case["seed"])
    # The queries become rows too, of another dtype and perhaps far from the others.
    first, second = np.split(data, [max(1, len(data) * 9 // 10)])
    rows = np.concatenate([data, queries], dtype=np.float64)
    own = np.arange(len(data), len(rows))
    live = rng.random(len(rows)) < rng.choice([0.3, 0.9, 1])
    mask = rng.random(len(rows)) < rng.choice([0.05, 0.5, 1])
    live[own] = live[0] = mask[0] = True
    matrix = oracle.distances(queries, rows, metric, p)
    radii = matrix[:, 0].copy()
    matrix[:, ~(live & mask)] = matrix[np.arange(len(own)), own] = np.nan
    k = draw_k(rng, np.isfinite(matrix).sum(axis=1).min())
    with running(case, route, data, queries):
        index = knnkern.Index(first, metric, p, algorithm_for(route, metric))
        index.add(second)
        index.add(queries)
        index.remove(np.flatnonzero(~live))
        assert_same(index.search(None, k, mask=mask, rows=own), oracle.nearest(matrix, k))
        assert_same(
            index.search_radius(None, radii, k, mask=mask, rows=own),
            oracle.within(matrix, radii, k),
        )


@share(0.15, quick=300)
@given(CASES, one_of([np.float64, np.float32]))
def test_matrices(case, dtype):
    (data, queries), (metric, p) = arrays(case), case["metric"]
    expected = oracle.distances(queries, data, metric, p)
    scale = error_scale(expected, queries, data, metric)
    if ((scale > 1e38) | ((scale > 0) & (scale < 1e-37))).any():
        dtype = np.float64
    with mock.patch.object(_kernels, "active", KERNELS[case["isa"]]):
        found = knnkern.pairwise_distances(queries, data, metric, p, dtype)
    assert found.dtype == dtype
    assert_meets_contract(found, expected, queries, data, metric)
