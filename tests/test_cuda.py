"""The GPU's answers, against the oracle, on each of its routes."""

import numpy as np
import pytest

import knnkern
from knnkern._engine.cuda.snapshot import METRICS
from tests import hostile, oracle
from tests.compare import may_underflow
from tests.gpu import assert_same_bits, require_gpu

torch = require_gpu()

from knnkern._engine.cuda import card, exact, part, screen, tiles  # noqa: E402

ROUTES = {
    "bytes": {"BYTES_PAY_FROM": 0},
    "halves": {"MAX_BYTE_COLUMNS": 0},
    "direct": {"MAX_SCREENED_K": 0},
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    for name, value in ROUTES[request.param].items():
        monkeypatch.setattr(part, name, value)
    return request.param


@pytest.fixture
def measured_directly(monkeypatch):
    """How many queries have had every row measured."""
    counts, measure_all = [], exact.measure_all

    def count(queries, *rest):
        counts.append(len(queries.cells))
        measure_all(queries, *rest)

    monkeypatch.setattr(exact, "measure_all", count)
    return counts


def check(queries, data, metric, ks, mask=None):
    matrix = oracle.distances(queries, data, metric)
    if mask is not None:
        matrix[:, ~mask] = np.nan
    index = knnkern.Index(data, metric, device="cuda")
    for k in ks:
        assert_same_bits(index.search(queries, k, mask=mask), oracle.nearest(matrix, k))


@pytest.mark.parametrize("kind", hostile.KINDS)
@pytest.mark.parametrize("metric", METRICS)
def test_every_route_gives_the_oracles_bits(route, metric, kind, monkeypatch):
    # Small lists let these small inputs defeat a screen, too.
    monkeypatch.setattr(part, "SPARE_CANDIDATES", 500)
    for seed, shape, dtype in [(0, (5000, 3), "f8"), (1, (2500, 37), "f4"), (2, (1100, 270), "f8")]:
        made = [hostile.make(seed, kind, shape, 2, way, dtype) for way in hostile.QUERY_KINDS]
        data, queries = made[0][0], np.concatenate([pair[1] for pair in made])
        with may_underflow(metric, data, queries):
            check(queries, data, metric, [1, 7, 40])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("n_features", [1, 31, 32, 33, 127, 128, 129, 256, 257])
def test_tile_edges(route, metric, n_features):
    rng = np.random.default_rng(1)
    for n_rows, n_queries in [(1023, 1), (1024, 255), (2047, 256), (2049, 257)]:
        data, queries = np.split(
            rng.standard_normal((n_rows + n_queries, n_features), np.float32), [n_rows]
        )
        check(queries, data, metric, [1, 31, 33])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(200_000, 16), (100_000, 128), (40_000, 768), (6000, 3072)])
def test_large_searches_match_the_cpu_and_the_screen_filters(metric, shape, measured_directly):
    rng = np.random.default_rng(2)
    data, queries = (rng.standard_normal((n, shape[1]), np.float32) for n in (shape[0], 600))
    data[3] = 0
    on_gpu, on_cpu = (knnkern.Index(data, metric, device=device) for device in ("cuda", "cpu"))
    for k in (10, 100):
        assert_same_bits(on_gpu.search(queries, k), on_cpu.search(queries, k))
    assert sum(measured_directly) < len(queries) / 10


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product"])
def test_the_widest_rows_overflow_no_score(metric, measured_directly):
    rng = np.random.default_rng(3)
    for n_features in (part.MAX_BYTE_COLUMNS, part.MAX_BYTE_COLUMNS + 16):
        data = (rng.random((1100, n_features)) < rng.random((1100, 1))) * np.uint8(255)
        data[0], data[1] = 0, 255
        check(data[:4], data, metric, [5], mask=np.arange(1100) > 1)
    assert not measured_directly


@pytest.mark.parametrize("n_features", [32, 3072])
def test_tensor_cores_stay_within_the_margin_of_the_bound(n_features):
    # Terms of one sign make truncation add up; a few large ones make it coarse.
    values = np.random.default_rng(4).lognormal(0, 1.5, (512, n_features))
    codes = torch.tensor(values, device="cuda").half()
    scores = tiles.sweep(codes, codes, codes.new_zeros(512, dtype=torch.float32), True).scores
    products = codes.double() @ codes.double().T
    assert ((scores + products).abs() / products).max() < n_features * screen.SUM_ERROR / 2


@pytest.mark.parametrize("metric", METRICS)
def test_any_k(metric):
    data, queries = np.split(
        hostile.KINDS["few_values"](np.random.default_rng(5), (40_003, 37)), [40_000]
    )
    check(queries, data, metric, [2, 300, part.MAX_SCREENED_K, part.MAX_SCREENED_K + 1, len(data)])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_masks_and_stored_rows_as_queries(route, metric, monkeypatch):
    monkeypatch.setattr(card, "PART_ROWS", 3000)
    rng = np.random.default_rng(6)
    data = hostile.KINDS["few_values"](rng, (8000, 6))
    rows, numbers = np.array([7999, 0, 0, 4000, 17]), np.arange(8000)
    index = knnkern.Index(data, metric, device="cuda")
    for mask in [numbers >= 0, rng.random(8000) < 0.5, numbers % 128 == 0, numbers < 13]:
        matrix = np.where(mask, oracle.distances(data[rows], data, metric), np.nan)
        for k in (2, 12):
            assert_same_bits(index.search(data[rows], k, mask=mask), oracle.nearest(matrix, k))
        matrix[np.arange(len(rows)), rows] = np.nan
        for k in (2, 12):
            found = index.search(None, k, mask=mask, rows=rows)
            assert_same_bits(found, oracle.nearest(matrix, k))
    matrix = np.where(mask, oracle.distances(data[20:22], data, metric), np.nan)
    assert_same_bits(index.search(None, 13, mask=mask, rows=[20, 21]), oracle.nearest(matrix, 13))


def test_batches_change_nothing(route, monkeypatch):
    monkeypatch.setattr(card, "BATCH_QUERIES", 700)
    monkeypatch.setattr(part, "SCRATCH_BYTES", 2**22)
    data = np.random.default_rng(7).standard_normal((2000, 37), np.float32)
    matrix = oracle.distances(data, data)
    np.fill_diagonal(matrix, np.nan)
    index = knnkern.Index(data, device="cuda")
    assert_same_bits(index.search(None, 3, progress=True), oracle.nearest(matrix, 3))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_equal_rows_defeat_the_screen_in_bounded_memory(metric, monkeypatch, measured_directly):
    monkeypatch.setattr(part, "SCRATCH_BYTES", 2**28)
    data = np.ones((100_000, 16), np.float32)
    index = knnkern.Index(data, metric, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    distances, indices = index.search(data[:5000], 5)
    assert torch.cuda.max_memory_allocated() - before < 1.5 * 2**28
    assert sum(measured_directly) == 5000
    assert not distances.any()
    assert (indices == np.arange(5)).all()


def test_a_finer_screen_takes_over_from_bytes(measured_directly):
    rng = np.random.default_rng(8)
    data, queries = np.split(rng.normal(size=(100_020, 16)), [100_000])
    data[::100, 0] *= 400
    check(queries, data, "euclidean", [10])
    assert not measured_directly


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("size", [1e-160, 1e-200, 1e-310])
def test_tiny_values_keep_their_order(route, metric, size):
    data, queries = np.split(np.random.default_rng(9).normal(size=(2004, 37)) * size, [2000])
    check(queries, data, metric, [5])


@pytest.mark.parametrize("metric", ["sqeuclidean", "inner_product"])
def test_distances_that_underflow_are_refused(route, metric):
    data, queries = np.split(np.random.default_rng(10).normal(size=(2004, 37)) * 1e-200, [2000])
    with pytest.raises(ValueError, match="below the range of float64"):
        knnkern.search(queries, data, 5, metric, device="cuda")


@pytest.mark.parametrize("metric", METRICS)
def test_queries_unlike_the_data(route, metric):
    rng = np.random.default_rng(11)
    queries = rng.normal(size=(6, 37)) * np.array([[1e-30], [0.5], [300], [1e5], [1e30], [1e149]])
    check(queries, rng.integers(0, 256, (6000, 37), np.uint8), metric, [1, 7])


def test_subnormal_float32_is_not_flushed(route):
    data = (np.random.default_rng(12).normal(size=(2000, 37)) * 1e-41).astype(np.float32)
    check(data[:4], data, "euclidean", [5])
