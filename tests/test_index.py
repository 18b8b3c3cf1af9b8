"""Masks, radii, searching stored rows, growing and shrinking, and progress."""

import numpy as np
import pytest

import knnkern
from knnkern._engine import costs, searcher, snapshot
from tests import hostile, oracle
from tests.routes import ROUTES, algorithm_for, assert_same, forced

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=ROUTES)
def algorithm(request, isa):
    with forced(request.param):
        yield algorithm_for(request.param, "euclidean")


@pytest.mark.parametrize("share", [0.002, 0.05, 0.5, 1])
@pytest.mark.parametrize("kind", ["normal", "few_values"])
def test_masks(algorithm, kind, share):
    data, queries = hostile.make(0, kind, (3000, 6), 40)
    mask = np.random.default_rng(0).random(3000) < share
    matrix = np.where(mask, oracle.distances(queries, data), np.nan)
    index = knnkern.Index(data, algorithm=algorithm)
    for k in 1, min(50, mask.sum()):
        assert_same(index.search(queries, k, mask=mask), oracle.nearest(matrix, k))
    assert_same(index.search_radius(queries, 2, mask=mask), oracle.within(matrix, 2))
    assert not index.search_radius(queries, np.inf, mask=np.zeros(3000, bool))[2].any()


@pytest.mark.parametrize(("share", "n_searched"), [(0.02, "allowed"), (0.99, "all")])
def test_a_batch_searches_a_copy_of_the_few_rows_that_a_mask_allows(monkeypatch, share, n_searched):
    data, queries = hostile.make(0, "normal", (6000, 60), 300)
    index = knnkern.Index(data[:5000].astype(np.float32))
    index.add(data[5000:])
    index.remove(np.arange(0, 6000, 7))
    data[:5000] = data[:5000].astype(np.float32)
    mask = np.random.default_rng(0).random(6000) < share
    allowed = mask & (np.arange(6000) % 7 > 0)
    plan, searched = searcher.plan, []

    def spy(segments, *others):
        searched.append(sum(segment.n_alive for segment in segments))
        return plan(segments, *others)

    monkeypatch.setattr(searcher, "plan", spy)
    matrix = np.where(allowed, oracle.distances(queries, data), np.nan)
    assert_same(index.search(queries, 5, mask=mask), oracle.nearest(matrix, 5))
    assert searched == [allowed.sum() if n_searched == "allowed" else len(index)]


@pytest.mark.parametrize("max_neighbors", [None, 1, 40, 2**62, 2**70])
@pytest.mark.parametrize("kind", ["normal", "few_values"])
def test_radii(algorithm, kind, max_neighbors):
    data, queries = hostile.make(1, kind, (4000, 5), 6)
    matrix = oracle.distances(queries, data)
    index = knnkern.Index(data, algorithm=algorithm)
    for radius in 1, [0, 0.5, 2, 3, 1e308, np.inf]:
        found = index.search_radius(queries, radius, max_neighbors)
        assert_same(found, oracle.within(matrix, radius, max_neighbors))


def test_negative_radii_for_inner_product():
    data, queries = hostile.make(2, "normal", (500, 9), 4)
    matrix, radii = oracle.distances(queries, data, "inner_product"), [-np.inf, -3, 0, 3]
    found = knnkern.Index(data, "inner_product").search_radius(queries, radii)
    assert_same(found, oracle.within(matrix, radii))


@pytest.mark.parametrize("kind", ["heavy_tails", "few_values", "wild_rows"])
def test_any_k(algorithm, kind):
    data, queries = hostile.make(3, kind, (5000, 4), 4)
    matrix = oracle.distances(queries, data)
    index = knnkern.Index(data, algorithm=algorithm)
    for k in 300, 2500, 5000:
        assert_same(index.search(queries, k), oracle.nearest(matrix, k))


@pytest.mark.parametrize("kind", ["normal", "repeats"])
def test_searching_stored_rows(monkeypatch, algorithm, kind):
    monkeypatch.setattr(snapshot, "PIECE_BYTES", 1000)
    data = hostile.make(4, kind, (200, 3), 0)[0]
    matrix = oracle.distances(data, data)
    np.fill_diagonal(matrix, np.nan)
    index = knnkern.Index(data, algorithm=algorithm)
    for k in 4, 199:
        assert_same(index.search(None, k), oracle.nearest(matrix, k))
    assert_same(index.search_radius(None, 0.7), oracle.within(matrix, 0.7))
    rows = np.random.default_rng(4).integers(200, size=120)  # unordered, with repeats
    radii = np.linspace(0, 2, 120)
    assert_same(index.search(None, 4, rows=rows), oracle.nearest(matrix[rows], 4))
    assert_same(index.search_radius(None, radii, rows=rows), oracle.within(matrix[rows], radii))


def test_many_queries_on_a_large_tree():
    """From this size on, queries are visited in the order of their leaves."""
    data, queries = hostile.make(5, "normal", (40000, 3), 3000)
    index = knnkern.Index(data, algorithm="kd_tree", n_threads=3)
    found = index.search(queries, 6)
    assert_same(found, knnkern.search(queries, data, 6, algorithm="brute"))
    assert_same([part[::200] for part in found], oracle.search(queries[::200], data, 6))
    others = [part[:, 1:] for part in index.search(data, 4)]
    assert_same(index.search(None, 3), others)


def test_a_tree_that_is_planted_late(monkeypatch):
    monkeypatch.setattr(costs, "EXPECTED_QUERIES", 1)
    monkeypatch.setattr(knnkern.Index, "_expected_queries", 1)
    data, queries = hostile.make(12, "normal", (30000, 3), 5000)
    index = knnkern.Index(data[:29000])
    # The first removal leaves gaps in the indices, and the second leaves dead rows.
    index.remove(np.arange(1, 16000))
    index.remove(np.arange(16000, 29000, 5))
    index.add(data[29000:])
    assert index._snapshot.segments[0].store.tree_order is None
    found = index.search(queries, 6)
    assert index._snapshot.segments[0].store.tree_order is not None
    distances, places = oracle.search(queries[::100], data[index.indices], 6)
    assert_same([part[::100] for part in found], (distances, index.indices[places]))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize(
    ("kind", "query_kind"),
    [
        ("clusters", "nudged"),
        ("wild_columns", "fresh"),
        ("normal", "far"),
        ("repeats", "between"),
        ("outliers", "stored"),
        ("farthest_first", "some_zero"),
    ],
)
def test_data_that_defeats_the_first_screen(isa, kind, query_kind, metric):
    """Queries give up on one screen part of the way through, and start again on the next."""
    data, queries = hostile.make(6, kind, (12000, 10), 30, query_kind)
    matrix = oracle.distances(queries[::5], data, metric)
    index = knnkern.Index(data[:10000], metric, algorithm="brute")
    index.add(data[10000:])
    for k in 3, 70:
        for found in index.search(queries, k), knnkern.search(queries, data, k, metric):
            assert_same([part[::5] for part in found], oracle.nearest(matrix, k))


def test_a_sample_that_misleads(isa):
    """The scan guesses its limits from evenly spaced rows. Here the first are far too near."""
    data, queries = hostile.make(7, "normal", (60000, 8), 6)
    data[:45] *= 0.01
    queries *= 0.01
    index = knnkern.Index(data, algorithm="brute", n_threads=1)
    assert_same(index.search(queries, 50), oracle.search(queries, data, 50))


def test_a_row_keeps_its_index():
    index = knnkern.Index([[0], [1], [5]])
    index.remove(1)
    assert index.add([[9]]).tolist() == [3]
    assert index.search([[1]], 3)[1].tolist() == [[0, 2, 3]]


@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [("l2", "auto"), ("l1", "kd_tree"), ("cosine", "brute"), ("inner_product", "auto")],
)
def test_adding_and_removing_against_a_model(metric, algorithm):
    rng = np.random.default_rng(8)
    rows = hostile.make(8, "bytes", (400, 4), 0, dtype="u1")[0]
    index, live = knnkern.Index(rows, metric, algorithm=algorithm), np.ones(400, bool)
    for step in range(70):
        if rng.random() < 0.6:
            kind = rng.choice(["bytes", "normal", "offset", "repeats", "few_values"])
            shape, dtype = (rng.choice([1, 2, 50, 200]), 4), rng.choice(hostile.DTYPES)
            new = hostile.make(step, kind, shape, 0, dtype=dtype)[0]
            assert index.add(new).tolist() == list(range(len(rows), len(rows) + len(new)))
            rows = np.concatenate([rows, new], dtype=np.float64)
            live = np.concatenate([live, np.ones(len(new), bool)])
        else:
            gone = live & (rng.random(len(live)) < rng.choice([0.01, 0.3, 0.7, 1]))
            index.remove(rng.permutation(np.flatnonzero(gone)))
            live &= ~gone
        assert len(index) == live.sum()
        np.testing.assert_array_equal(index.indices, np.flatnonzero(live), strict=True)
        queries = rows[rng.integers(len(rows), size=4)]
        matrix = np.where(live, oracle.distances(queries, rows, metric), np.nan)
        assert_same(index.search_radius(queries, 40), oracle.within(matrix, 40))
        if k := min(len(index), rng.choice([3, 50])):
            assert_same(index.search(queries, k), oracle.nearest(matrix, k))


def test_an_emptied_index_can_be_filled_again():
    index = knnkern.Index(np.eye(60))
    index.remove(range(60))
    assert [part.tolist() for part in index.search_radius(None, 1)] == [[], [], [0]]
    with pytest.raises(ValueError, match="k=1"):
        index.search(np.eye(60), 1)
    index.add(np.eye(60)[:2])
    assert index.search(None, 1)[1].tolist() == [[61], [60]]


def test_a_failed_change_changes_nothing():
    index = knnkern.Index([[0], [1], [5]])
    index.remove([1])
    for indices in [0, 1], [0, 3], [0, -1]:
        with pytest.raises(ValueError, match=f"index {indices[1]}"):
            index.remove(indices)
    with pytest.raises(ValueError, match="row 1 of rows"):
        index.add([[2], [np.nan]])
    assert index.indices.tolist() == [0, 2]
    assert index.add([[2]]).tolist() == [3]


@pytest.mark.parametrize("n_adds", [4000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_adding_single_rows_repacks_each_a_logarithmic_number_of_times(monkeypatch, n_adds):
    build, packed = snapshot.build_segments, []

    def counted(rows, *arguments, **options):
        packed.append(len(rows))
        return build(rows, *arguments, **options)

    monkeypatch.setattr(snapshot, "build_segments", counted)
    data, queries = hostile.make(9, "normal", (n_adds, 8), 3)
    index = knnkern.Index(data[:1])
    for row in data[1:]:
        index.add(row[None])
    assert n_adds <= sum(packed) < 3 * n_adds * np.log2(n_adds)
    assert len(index._snapshot.segments) < np.log2(n_adds)
    assert_same(index.search(queries, 9), oracle.search(queries, data, 9))


@pytest.mark.parametrize("n_rows", [10, 500])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("mapped", [False, True])
def test_an_index_owns_its_rows(tmp_path, mapped, dtype, n_rows):
    data, queries = hostile.make(10, "pixels", (n_rows, 5), 3)
    data = (data * 200).astype(dtype)
    expected = oracle.search(queries, data, 9)
    if mapped:
        np.save(tmp_path / "rows.npy", data)
        data = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    index = knnkern.Index(data[:-1])
    index.add(data[-1:])
    data[:] = 0
    index.indices[:] = 0
    assert_same(index.search(queries, 9), expected)


@pytest.mark.parametrize("route", ["auto", "split_rows"])
def test_progress(capsys, route):
    data, queries = hostile.make(11, "normal", (3000, 12), 700)
    index = knnkern.Index(data)
    for search in (
        lambda **options: index.search(queries, 3, **options),
        lambda **options: index.search(None, 3, **options),
        lambda **options: index.search_radius(queries, 2, **options),
    ):
        with forced(route):
            silent = search()
            assert capsys.readouterr() == ("", "")
            assert_same(search(progress=True), silent)
        out, err = capsys.readouterr()
        assert not out
        assert "100%" in err.split("\r")[-1]


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_rows_past_one_segments_numbers(monkeypatch, algorithm):
    monkeypatch.setattr(searcher, "MAX_ROWS", 400)
    data, queries = hostile.make(13, "normal", (1000, 5), 30)
    expected = oracle.search(queries, data, 450)
    index = knnkern.Index(data, algorithm=algorithm)
    assert len(index._snapshot.segments) == 3
    assert_same(index.search(queries, 450), expected)
    assert_same(knnkern.search(queries, data, 450, algorithm=algorithm), expected)
