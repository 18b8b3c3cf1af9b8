"""Inputs on which kNN libraries are known to go wrong, through every route and entry point."""

import itertools

import numpy as np
import pytest

import knnkern
from tests import hostile, oracle
from tests.compare import assert_meets_contract
from tests.routes import METRICS, ROUTES, algorithm_for, assert_same, forced

pytestmark = pytest.mark.usefixtures("isa")


def agreed(queries, data, k, metric="euclidean", p=2):
    """The one answer that every route and entry point gives, which is the oracle's."""
    matrix = oracle.distances(queries, data, metric, p)
    expected = oracle.nearest(matrix, k)
    radii = expected[0][:, -1]
    routes = ["auto", "bytes", "direct"] if metric == "hamming_bits" else ROUTES
    for route in routes:
        options = {"metric": metric, "p": p, "algorithm": algorithm_for(route, metric)}
        with forced(route):
            index = knnkern.Index(data, **options)
            assert_same(index.search(queries, k), expected)
            assert_same(knnkern.search(queries, data, k, **options), expected)
            assert_same(index.search_radius(queries, radii), oracle.within(matrix, radii))
    for copies in (1, 16):  # a few queries skip the tile
        many = np.tile(queries, (copies, 1)) if copies > 1 else queries
        found = knnkern.pairwise_distances(many, data, metric, p)[: len(queries)]
        assert_meets_contract(found, matrix, queries, data, metric)
    return expected[0].tolist(), expected[1].tolist()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_cancellation(metric):
    data = np.float32([[1000, 0.02], [1000, 0.01]])
    distances, indices = agreed(np.float32([[1000, 0]]), data, 2, metric)
    assert indices == [[1, 0]]
    assert distances[0] == pytest.approx([0.01, 0.02])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
def test_one_column_dwarfs_the_rest(metric):
    data = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
    data[:, 0] *= 1e5
    assert agreed(data, data, 1, metric) == ([[0]] * 64, [[i] for i in range(64)])


@pytest.mark.parametrize(("metric", "p"), METRICS[:8])
def test_neither_batch_nor_threads_nor_k_change_the_answer(metric, p):
    data, queries = hostile.make(1, "offset", (600, 12), 2001, dtype="f4")
    expected = oracle.search(queries[:1], data, 40, metric, p)
    for n_others, n_threads, k in [(0, 1, 40), (19, 2, 33), (20, 3, 32), (2000, 2, 5)]:
        batch = queries[n_others::-1]
        index = knnkern.Index(data, metric, p, n_threads=n_threads)
        for found in index.search(batch, k), knnkern.search(batch, data, k, metric, p):
            assert_same([part[-1:] for part in found], [part[:, :k] for part in expected])


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_unsigned_values_do_not_wrap_around(metric, dtype):
    low, high = np.array([[3]], dtype), np.array([[250]], dtype)
    assert agreed(low, high, 1, metric)[0] == agreed(high, low, 1, metric)[0] == [[247]]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4"])
def test_signed_values_do_not_wrap_around(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert agreed(np.array([[low]], dtype), np.array([[high]], dtype), 1)[0] == [[high - low]]


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_byte_data_with_other_queries(metric, p):
    data = hostile.make(2, "bytes", (200, 5), 0, dtype="u1")[0]
    queries = np.array([[0.5] * 5, [-3] * 5, [300] * 5, [1, 2, 3, 4, 255.5], data[7]])
    agreed(queries, data, 4, metric, p)


@pytest.mark.parametrize("scale", [1e149, 1e-160, 1e-300, 5e-324])
@pytest.mark.parametrize(("metric", "p"), [("l2", 2), ("l1", 2), ("minkowski", 3)])
def test_extreme_scales_keep_their_order(metric, p, scale):
    data = np.array([[6, 8], [3, 4], [0, 0]]) * scale
    distances, indices = agreed([[0, 0]], data, 3, metric, p)
    assert indices == [[2, 1, 0]]
    if metric == "l2":
        assert distances[0] == pytest.approx([0, 5 * scale, 10 * scale], rel=1e-14, abs=0)


def test_the_largest_integers_stay_apart():
    top = 2**53 - 1
    assert agreed(np.array([[top]]), np.array([[top - 2], [top - 1]]), 2) == ([[1, 2]], [[1, 0]])


@pytest.mark.parametrize("scale", [1, 1e-200, 1e140])
def test_cosine_range(scale):
    for v in np.random.default_rng(3).normal(size=(3, 17)) * scale:
        ((itself, longer, opposite),), _ = agreed([v], [v, 3 * v, -3 * v], 3, "cosine")
        assert itself == 0 <= longer < 1e-30
        assert 2 - 1e-15 < opposite <= 2


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_query_too_small_to_square_beside_coarse_rows(dtype):
    distances, _ = agreed([[1e-200, 0]], np.array([[0, 0], [1, 0]], dtype), 2)
    assert distances == [[1e-200, 1]]


def test_cosine_of_zero():
    data = [[1, 0], [0, 0], [-1, 0]]
    distances, indices = agreed([[1, 0], [0, 0], [-2, 0]], data, 3, "cosine")
    assert distances == [[0, 1, 2], [1, 1, 1], [0, 1, 2]]
    assert indices == [[0, 1, 2], [0, 1, 2], [2, 1, 0]]


def test_hamming_units():
    assert agreed([[2, 5, 0]], [[3, 5, 0]], 1, "hamming")[0] == [[1 / 3]]
    assert agreed([[63, 0, 0]], [[0, 0, 0]], 1, "hamming_bits")[0] == [[6]]
    assert agreed([[0.0, 1.0]], [[-0.0, 1 + 2.0**-52]], 1, "hamming")[0] == [[1 / 2]]


@pytest.mark.parametrize("k", range(1, 6))
def test_ties_go_to_the_lower_index(k):
    assert agreed([[0]], [[2], [-2], [1], [-1], [2]], k)[1] == [[2, 3, 0, 1, 4][:k]]


def test_sums_that_round_to_one_root_are_a_tie():
    data = [[1, 2.0**-26], [1, 0]]
    assert agreed([[0, 0]], data, 2, "sqeuclidean")[1] == [[1, 0]]
    assert agreed([[0, 0]], data, 1) == ([[1]], [[0]])


@pytest.mark.parametrize("value", [7, 0.3])
@pytest.mark.parametrize("n_features", [2, 20])
def test_all_rows_equal(n_features, value):
    data = np.full((100_000, n_features), value)
    queries = np.concatenate([data[:2], data[:2] * [[1.1], [-5]]])
    for metric in ("euclidean", "manhattan", "cosine", "inner_product"):
        distances, indices = knnkern.Index(data, metric).search(queries, 40)
        assert (indices == np.arange(40)).all()
        assert (distances == oracle.distances(queries, data[:1], metric)).all()


@pytest.mark.parametrize("route", ROUTES)
def test_leaving_self_out(route):
    with forced(route):
        index = knnkern.Index([[1], [7], [7]], algorithm=algorithm_for(route, "euclidean"))
        assert index.search(None, 1)[1].tolist() == [[1], [2], [1]]
        # The last row is not even among its own k + 1 nearest.
        index = knnkern.Index([[7]] * 4, algorithm=algorithm_for(route, "euclidean"))
        assert index.search(None, 1)[1].tolist() == [[1], [0], [0], [0]]


EDGES = sorted({2**j + step for j in range(9) for step in (-1, 0, 1)} - {0})


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("varied", ["rows", "columns", "k", "queries"])
def test_tile_edges(varied, dtype):
    metrics = itertools.cycle(["euclidean", "manhattan", "inner_product", "chebyshev"])
    for size, metric in zip(EDGES, metrics, strict=False):
        n = {"rows": size if varied == "k" else 70, "columns": 5, "k": 3, "queries": 4}
        n[varied] = size
        n["rows"] += varied == "k"
        kind = "bytes" if dtype == "u1" else "normal"
        # A query at the origin would find the padding rows.
        data, queries = hostile.make(
            size, kind, (n["rows"], n["columns"]), n["queries"], "some_zero", dtype, dtype
        )
        agreed(queries, data, min(n["k"], n["rows"]), metric)


@pytest.mark.parametrize("route", ROUTES)
def test_on_the_radius_and_nothing_in_range(route):
    assert np.sqrt(3) ** 2 < 3
    with forced(route):
        index = knnkern.Index([[1, 1, 1]], algorithm=algorithm_for(route, "euclidean"))
        found = index.search_radius([[0, 0, 0], [9, 9, 9], [1, 1, 1]], np.sqrt(3))
        assert [part.tolist() for part in found] == [[np.sqrt(3), 0], [0, 0], [0, 1, 1, 2]]
        assert index.search_radius([[0, 0, 0]], np.nextafter(np.sqrt(3), 0))[2].tolist() == [0, 0]


@pytest.mark.parametrize("p", [0.05, 0.5, 1, 1.49, 1.5, 2, 3.99, 4, 150, 1e6, 1e300, np.inf])
def test_minkowski_powers(p):
    data, queries = hostile.make(4, "normal", (300, 3), 4)
    distances, _ = agreed(queries * 3000, data * 3000, 9, "minkowski", p)
    assert np.isfinite(distances).all()


@pytest.mark.parametrize("layout", hostile.LAYOUTS)
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", "f8"])
def test_layouts_and_dtypes_change_nothing(dtype, layout):
    # More columns than are gathered at a time.
    clean = hostile.make(5, "heavy_tails", (60, 260), 3, "fresh", dtype, dtype)
    data, queries = (hostile.LAYOUTS[layout](array.copy()) for array in clean)
    agreed(queries, data, 5)
    assert_same((data.astype(dtype), queries.astype(dtype)), clean)


def test_every_float16():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    column = halves[np.isfinite(halves)][:, None]
    found = knnkern.pairwise_distances([[1]], column, "inner_product")
    np.testing.assert_array_equal(-found.T, column.astype(np.float64))


class Tensor:
    """What knnkern sees of a CPU tensor that is tracking gradients."""

    def __init__(self, array, requires_grad=True):
        self.array, self.requires_grad = array, requires_grad

    def __array__(self, dtype=None, copy=None):
        assert not self.requires_grad
        return self.array

    def detach(self):
        return Tensor(self.array, False)


def mapped(array, folder, mode):
    path = folder / f"{len(array)}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode=mode)


CONTAINERS = {
    "list": lambda array, _: array.tolist(),
    "tuples": lambda array, _: tuple(map(tuple, array)),
    "objects": lambda array, _: array.astype(object),
    "longdouble": lambda array, _: array.astype(np.longdouble),
    "unmasked": lambda array, _: np.ma.masked_invalid(array),
    "field": lambda array, _: np.rec.fromarrays([array.astype("u1"), array])["f1"],
    "tensor": lambda array, _: Tensor(array),
    "frame": lambda array, _: pytest.importorskip("pandas").DataFrame(array),
    "nullable": lambda array, _: pytest.importorskip("pandas").DataFrame(array).convert_dtypes(),
    "read_only_map": lambda array, folder: mapped(array, folder, "r"),
    "fortran_map": lambda array, folder: mapped(np.asfortranarray(array), folder, "r"),
    "writable_map": lambda array, folder: mapped(array, folder, "r+"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, tmp_path):
    clean = [np.abs(array) for array in hostile.make(6, "normal", (90, 6), 4)]
    expected = oracle.search(clean[1], clean[0], 5)
    data, queries = (CONTAINERS[container](array, tmp_path) for array in clean)
    assert_same(knnkern.Index(data).search(queries, 5), expected)
    assert_same(knnkern.search(queries, data, 5), expected)
    grown = knnkern.Index(clean[0][:1] + 100)
    grown.add(data)
    assert_same(grown.search(queries, 5), (expected[0], expected[1] + 1))
    np.testing.assert_allclose(
        knnkern.pairwise_distances(queries, data), oracle.distances(*clean[::-1]), rtol=1e-10
    )


def test_broadcast_rows():
    agreed(np.broadcast_to(0.5, (4, 3)), np.broadcast_to([1.5, 2, 3], (100, 3)), 3)


def tree_depth(nodes, node, start, stop, leaf_rows):
    if stop - start <= leaf_rows:
        return 0
    middle, right = int(nodes["middle"][node]), int(nodes["right"][node])
    return 1 + max(
        tree_depth(nodes, node + 1, start, middle, leaf_rows),
        tree_depth(nodes, node + right, middle, stop, leaf_rows),
    )


def test_a_sorted_grid_gives_a_shallow_tree():
    """Building takes rows times depth, so depth stands for time."""
    grid = np.indices((500, 500)).reshape(2, -1).T
    index = knnkern.Index(grid, algorithm="kd_tree")
    fields = [("column", "i4"), ("middle", "i4"), ("right", "i4"), ("sides", "f4", 2)]
    nodes = index._snapshot.segments[0].store.tree_arrays[1].view(fields)
    leaf_rows = knnkern._kernels.active.TREE_LEAF_ROWS
    assert tree_depth(nodes, 0, 0, len(grid), leaf_rows) <= 1.5 * np.log2(len(grid) / leaf_rows)
    queries = [[0, 0], [250.5, 99.5]]
    assert_same(index.search(queries, 7), oracle.search(queries, grid, 7))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_a_tree_on_exponential_spacing(metric):
    """Each midpoint split peels off one row."""
    data = np.repeat(2.0 ** np.arange(-490, 490), 3)[:, None] * [1, -1]
    agreed(data[::400] * 1.1, data, 5, metric)
