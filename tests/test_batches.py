"""Routes that only a batch of queries takes: abreast, together, and with 16-bit codes."""

import numpy as np
import pytest

import knnkern
from knnkern import _kernels
from knnkern._engine import searcher
from tests import hostile, oracle
from tests.routes import assert_same, forced

ANGULAR = ["cosine", "inner_product"]


def assert_right(index, queries, data, k, metric):
    assert_same(index.search(queries, k), oracle.search(queries, data, k, metric))


@pytest.mark.parametrize("n_rows", [10, 200])
def test_a_batch_on_few_rows_goes_abreast(n_rows):
    snapshot = knnkern.Index(hostile.make(0, "normal", (n_rows, 12), 0)[0])._snapshot
    routes = [searcher.plan(snapshot.segments, snapshot.settings, m, 3).route for m in (2, 500)]
    assert routes == [_kernels.active.Route.PREFER_SCAN, _kernels.active.Route.PREFER_ABREAST]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_ties_that_defeat_ranking_abreast_go_to_the_tree(isa, metric):
    data, queries = np.split(np.random.default_rng(0).integers(1, 4, size=(400, 2)), [300])
    with forced("abreast"):
        assert_right(knnkern.Index(data, metric, algorithm="kd_tree"), queries, data, 4, metric)


@pytest.mark.parametrize("route", ["auto", "abreast"])
def test_a_look_at_one_querys_bytes_leaves_anothers_alone(isa, route):
    """Near queries have whole sums in their keys. Far ones have near ties to verify afterwards."""
    rng = np.random.default_rng(0)
    data = rng.integers(2, size=(200, 40), dtype=np.uint8)
    queries = 255.0 * rng.integers(2, size=(640, 40))
    queries[::2] = data[0]
    with forced(route):
        assert_right(knnkern.Index(data), queries, data, 2, "euclidean")


def test_a_small_first_segment_does_not_send_a_large_one_abreast():
    index = knnkern.Index(hostile.make(0, "normal", (2500, 12), 0)[0], algorithm="brute")
    index.add(hostile.make(1, "normal", (600, 12), 0)[0])
    index.remove(np.arange(2450))
    snapshot = index._snapshot
    chosen = searcher.plan(snapshot.segments, snapshot.settings, 500, 3)
    assert chosen.route == _kernels.active.Route.PREFER_SCAN


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", *ANGULAR])
@pytest.mark.parametrize("kind", ["normal", "near_ties", "last_bits", "repeats", "sparse"])
@pytest.mark.parametrize(("n_rows", "k"), [(5, 5), (61, 1), (300, 7), (4096, 64)])
def test_abreast(isa, n_rows, k, kind, metric):
    data, queries = hostile.make(1, kind, (n_rows, 5), 45, "between")
    with forced("abreast"):
        assert_right(knnkern.Index(data, metric, algorithm="brute"), queries, data, k, metric)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan"])
@pytest.mark.parametrize(("far", "shift"), [(0, 0), (250, 0), (0, 1e-9)])
def test_abreast_breaks_ties_of_bytes_only_where_keys_are_exact(isa, far, shift, metric):
    """Far queries have sums too long for a key, and shifted ones have no whole sums."""
    rng = np.random.default_rng(2)
    data = rng.integers(3, size=(2000, 40), dtype=np.uint8)
    queries = rng.integers(3, size=(40, 40)) + far + shift * rng.random((40, 40))
    with forced("abreast"):
        assert_right(knnkern.Index(data, metric, algorithm="brute"), queries, data, 9, metric)


def test_abreast_trusts_no_product_with_a_query_of_bytes(isa):
    data = 1 + 1e-9 * np.random.default_rng(2).random((300, 3))
    data[:100] = 0  # so that no centre brings the others apart in float32
    with forced("abreast"):
        index = knnkern.Index(data, "inner_product")
        assert_right(index, np.eye(3, dtype=np.uint8), data, 2, "inner_product")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", *ANGULAR])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize("n_features", [70, 127, 129])
def test_verifying_together(isa, n_features, dtype, metric):
    data, queries = hostile.make(3, "pixels", (150, n_features), 40, "between")
    data, queries = (hostile.cast(255 * rows, dtype) for rows in (data, queries))
    data[3], queries[5], queries[6] = 0, 0, data[9]
    if dtype == "f8" and metric != "inner_product":
        data[70:72] *= 1e-200
        queries[7] *= 1e-200
    index = knnkern.Index(np.asfortranarray(data), metric, algorithm="brute", n_threads=1)
    assert_right(index, queries, data, 100, metric)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "cosine"])
def test_verifying_together_for_a_second_round(isa, metric):
    """Bytes hardly part these rows, so most are left after the first k."""
    data, queries = hostile.make(3, "normal", (200, 130), 60)
    data[:, 0] += 300 * (np.arange(200) < 5)
    with forced("bytes"):
        index = knnkern.Index(data, metric, n_threads=1)
        assert_right(index, queries, data, 40, metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_16_bit_sums_that_wrap(isa, metric):
    """The box is fitted to every tenth row, and these others are far outside it."""
    rng = np.random.default_rng(4)
    data = rng.normal(size=(1600, 50))
    data[5::10] *= 10 ** rng.uniform(0, 3, (160, 1))
    queries = np.concatenate([data[5:200:10] * 1.01, rng.normal(size=(3, 50))])
    with forced("shorts"):
        assert_right(knnkern.Index(data, metric, algorithm="brute"), queries, data, 8, metric)


@pytest.mark.parametrize("height", [6, 8, 10, 12])
def test_a_16_bit_product_that_wraps_with_no_cell_clamped(isa, height):
    data = np.random.default_rng(4).normal(size=(1600, 50))
    data[1501] = height
    with forced("shorts"):
        found = knnkern.search(np.ones((3, 50)), data, 1, "inner_product")
    assert found[1].ravel().tolist() == [1501] * 3


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_copies", [80, 300])
def test_a_query_that_gave_up_stays_so(isa, n_copies, metric):
    """In a cluster one step wide, copies of the query have the lowest score that there is."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        data, centre = rng.random((3000, 4)), rng.random(4)
        data[:2500] = centre + 2e-5 * rng.normal(size=(2500, 4))
        data[-n_copies:] = centre
        matrix = oracle.distances(queries := np.tile(centre, (4, 1)), data, metric)
        radii = np.sort(matrix)[:, 500]
        first, second = (knnkern.Index(data, metric, algorithm="brute") for _ in range(2))
        assert_same(first.search(queries, 100), oracle.nearest(matrix, 100))
        assert_same(second.search_radius(queries, radii), oracle.within(matrix, radii))


@pytest.fixture
def code_sizes(monkeypatch):
    """Of a cell, for each plan. A search that is lent finer codes is planned again."""
    planned, sizes = searcher.plan, []

    def plan(segments, *others):
        sizes.append(segments[0].store.code_size)
        return planned(segments, *others)

    monkeypatch.setattr(searcher, "plan", plan)
    return sizes


def test_16_bit_codes_are_lent_for_a_large_k_and_not_kept(code_sizes):
    data, queries = hostile.make(5, "normal", (600, 100), 200)
    index = knnkern.Index(data)
    for k in 1, 200, 2:
        assert_right(index, queries, data, k, "euclidean")
    assert code_sizes == [1, 1, 2, 1]


def test_lent_codes_leave_the_tree_behind(monkeypatch, code_sizes):
    """So many rows and queries would be ordered by the tree's leaves."""
    monkeypatch.setattr(knnkern.Index, "_expected_queries", 10**6)
    data = np.random.default_rng(0).random((33_000, 6))
    index, planned = knnkern.Index(data), searcher.plan
    assert index._snapshot.segments[0].rows_visited

    def scan_first(*arguments):
        chosen, routes = planned(*arguments), _kernels.active.Route
        chosen.route = routes.PREFER_SCAN if len(code_sizes) == 1 else routes.PREFER_TREE
        return chosen

    code_sizes.clear()
    monkeypatch.setattr(searcher, "plan", scan_first)
    found = index.search(data[:1024], 1000)
    assert_same([part[::100] for part in found], oracle.search(data[:1024:100], data, 1000))
    assert code_sizes == [1, 2]


@pytest.mark.parametrize("room", [0, 2**22])
@pytest.mark.parametrize(("spread", "size"), [(1, 1), (0.01, 2)])
def test_a_trial_finds_the_clusters_that_bytes_cannot_part(
    isa, monkeypatch, code_sizes, spread, size, room
):
    """Without room for all the 16-bit codes, they are packed as the search goes."""
    monkeypatch.setattr(searcher, "MAX_LENT_SHORTS", room)
    monkeypatch.setattr(searcher, "TRIAL_CELLS", 2**17)
    monkeypatch.setattr(searcher, "MIN_TIME_TO_TRY", 0)
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(8, 24))[rng.integers(8, size=20_300)]
    data, queries = np.split(rows + spread * rng.normal(size=rows.shape), [20_000])
    index, matrix = knnkern.Index(data, algorithm="brute"), oracle.distances(queries[::30], data)
    found = index.search(queries, 3)
    assert code_sizes[-1] == size
    assert_same([part[::30] for part in found], oracle.nearest(matrix, 3))
    within = index.search_radius(queries, found[0][:, -1])
    assert_same(within[:2], [part.ravel() for part in found])


@pytest.mark.parametrize("n_threads", [1, 3])
def test_long_lines_within_a_radius(isa, n_threads):
    """These keep the memory that they grew in, between short ones that do not."""
    data, queries = hostile.make(8, "normal", (30_000, 2), 6)
    radii = np.array([9, 0.01, 9, 1, 0.1, 2])
    found = knnkern.Index(data, n_threads=n_threads).search_radius(queries, radii)
    assert_same(found, oracle.within(oracle.distances(queries, data), radii))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", *ANGULAR])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_two_queries_pack_many_short_rows(isa, dtype, metric):
    data, queries = hostile.make(9, "pixels", (9000, 3), 2)
    data, queries = (hostile.cast(255 * rows, dtype) for rows in (data, queries))
    data[::100] = 0
    assert_same(knnkern.search(queries, data, 5, metric), oracle.search(queries, data, 5, metric))


def test_a_screen_that_fails_is_passed_over_and_then_tried_again(isa):
    rng = np.random.default_rng(6)
    data = rng.normal(size=(5000, 16))
    data[:2500] = 1e-5 * data[:2500] + 1
    index = knnkern.Index(data, algorithm="brute", n_threads=1)
    store = index._snapshot.segments[0].store
    assert_right(index, data[:10] + 1e-6, data, 3, "euclidean")
    assert not store.uses_codes
    for _ in range(40):
        assert_right(index, data[-4:] * 3, data, 3, "euclidean")
    assert store.uses_codes


@pytest.mark.parametrize("scale", [1, -1, 40, 50, 0.5])
def test_tied_inner_products_of_bytes(isa, scale):
    """Whole queries up to 127 have exact scores."""
    rng = np.random.default_rng(7)
    data, queries = rng.integers(4, size=(3000, 5), dtype=np.uint8), rng.integers(4, size=(9, 5))
    matrix = oracle.distances(queries * scale, data, "inner_product")
    index = knnkern.Index(data, "inner_product")
    assert_same(index.search(queries * scale, 20), oracle.nearest(matrix, 20))
    for radii in np.quantile(matrix, 0.01, axis=1), matrix.min(axis=1) + 0.5:
        assert_same(index.search_radius(queries * scale, radii), oracle.within(matrix, radii))
