"""What an index and a search may hold. NumPy and the kernels both report to tracemalloc."""

import contextlib
import gc
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import knnkern
from knnkern._engine import memory as limits
from knnkern._engine import snapshot
from knnkern._kernels.pool import release_scratch
from tests import hostile
from tests.routes import METRICS, ROUTES, algorithm_for, forced

SCRATCH_A_THREAD = 64e6


@contextlib.contextmanager
def traced():
    """Gives the bytes that the block left allocated, and the most that it held."""
    memory = SimpleNamespace()
    release_scratch()
    tracemalloc.start()
    try:
        yield memory
        gc.collect()
        release_scratch()
        memory.kept, memory.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("n_features", [1, 3, 17, 200])
def test_the_size_of_an_index(n_features, dtype, algorithm):
    data = hostile.make(0, "heavy_tails", (10000, n_features), 0, dtype=dtype)[0]
    with traced() as memory:
        index = knnkern.Index(data, algorithm=algorithm, n_threads=1)
    # Codes take a byte a cell, padded to eight; a tree takes four.
    a_row = 32 + (4 * n_features if algorithm == "kd_tree" else -(-n_features // 8) * 8)
    assert data.nbytes < memory.kept <= data.nbytes + len(index) * a_row


def test_removed_rows_are_given_back():
    data = hostile.make(1, "normal", (10000, 50), 0)[0]
    with traced() as memory:
        index = knnkern.Index(data, n_threads=1)
        index.remove(np.arange(9000))
    assert memory.kept < data.nbytes / 5


@pytest.mark.parametrize(
    ("kind", "n_queries", "n_rows", "n_features", "k"),
    [
        ("normal", 60_000, 2000, 16, 1),
        ("normal", 3000, 3000, 16, 1000),
        ("normal", 600, 100, 9000, 3),
        ("normal", 4, 50, 200_000, 3),
        ("all_equal", 600, 100_000, 4, 10),
        ("farthest_first", 600, 100_000, 8, 10),
        ("clusters", 600, 20_000, 8, 10),
    ],
)
def test_scratch_is_bounded(kind, n_queries, n_rows, n_features, k):
    data, queries = hostile.make(2, kind, (n_rows, n_features), n_queries, "fresh", "f4", "f4")
    index = knnkern.Index(data, algorithm="brute", n_threads=1)
    with traced() as memory:
        found = index.search(queries, k)
    # The lower limit shows that the kernels' own memory is being seen.
    assert 10**5 < memory.peak - 2 * found[0].nbytes <= SCRATCH_A_THREAD


@pytest.mark.parametrize("shape", [(3000, 300), (300, 20000)])
@pytest.mark.parametrize("order", "CF")
def test_the_scratch_of_a_matrix_is_bounded(order, shape):
    rows = hostile.make(3, "normal", shape, 0, dtype="f4")[0]
    out = np.empty((len(rows), len(rows)), np.float32, order)
    with traced() as memory:
        knnkern.pairwise_distances(rows, out=out, n_threads=1)
    assert memory.peak <= SCRATCH_A_THREAD


def test_ten_thousand_builds_and_searches_leak_nothing():
    data, queries = hostile.make(4, "normal", (50, 3), 3)
    bad = data.copy()
    bad[-1] = np.nan

    def exercise(n_each):
        for route in ROUTES:
            with forced(route):
                for i in range(n_each):
                    metric, p = METRICS[i % 7]
                    index = knnkern.Index(data, metric, p, algorithm_for(route, metric), 1)
                    index.search(queries, 1 + i % 40)
                    if i % 10 == 0:
                        index.search_radius(queries, 1)
                        knnkern.pairwise_distances(queries, data, metric, p)
                        with contextlib.suppress(ValueError):
                            index.search(bad, 1)
                        with contextlib.suppress(ValueError):
                            knnkern.search(queries, bad, 1)

    exercise(30)
    gc.collect()
    references = sys.getrefcount(data), sys.getrefcount(queries), sys.getrefcount(bad)
    with traced() as memory:
        exercise(10_000 // len(ROUTES) + 1)
    assert memory.kept < 50_000  # a leak of the smallest buffer in one call of ten exceeds this
    assert (sys.getrefcount(data), sys.getrefcount(queries), sys.getrefcount(bad)) == references


def test_a_matrix_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"8,000\.0 GB.*knnkern\.search"):
        knnkern.pairwise_distances(np.zeros((10**6, 1)))


def test_a_result_too_large_is_refused_with_its_size():
    index = knnkern.Index(np.zeros((10**6, 1)))
    with pytest.raises(MemoryError, match=r"GB.*max_neighbors"):
        index.search_radius(None, 0)
    with pytest.raises(MemoryError, match=r"GB.*lower k"):
        index.search(None, 10**6 - 1)
    assert index.search_radius([[0]], 0, max_neighbors=2)[1].tolist() == [0, 1]


def test_a_result_too_large_is_refused_when_each_piece_fits(monkeypatch):
    monkeypatch.setattr(limits, "total_memory", lambda: 10**7)
    monkeypatch.setattr(snapshot, "PIECE_BYTES", 800)
    with pytest.raises(MemoryError, match="max_neighbors"):
        knnkern.Index(np.full((1500, 1), 0.5)).search_radius(None, 0, rows=np.arange(1500))


@pytest.mark.parametrize("share", [0.001, 0.06, 0.5])
def test_a_mask_on_many_short_rows(share):
    rng = np.random.default_rng(4)
    data = rng.integers(256, size=(8_000_000, 4), dtype=np.uint8)
    index = knnkern.Index(data, algorithm="brute", n_threads=1)
    mask = rng.random(len(data), np.float32) < share
    with forced("gathered"), traced() as memory:
        index.search(data[:4], 5, mask=mask)
    assert mask.nbytes < memory.peak <= SCRATCH_A_THREAD
