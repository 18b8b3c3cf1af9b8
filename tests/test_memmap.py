"""Data in memory maps, which are streamed in slices once they are large."""

import numpy as np
import pytest

import knnkern
from knnkern._engine import searcher
from knnkern._engine.inputs import memory_map_of
from tests import hostile, oracle
from tests.routes import METRICS, assert_same
from tests.test_memory import traced


@pytest.fixture
def on_disk(tmp_path):
    def mapped(array):
        np.save(tmp_path / "rows.npy", array)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return mapped


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(searcher, "MAX_MAPPED_CODE_BYTES", 0)
    monkeypatch.setattr(searcher, "MAX_MAPPED_TREE_BYTES", 0)
    monkeypatch.setattr(searcher, "SLICE_BYTES", 4000)


@pytest.mark.parametrize(("metric", "p"), [*METRICS[:8], ("hamming_bits", 2)])
@pytest.mark.parametrize("n_queries", [1, 9])
def test_streaming_gives_the_same_bits(isa, streamed, on_disk, n_queries, metric, p):
    kind, dtype = ("few_values", "u1") if "hamming" in metric else ("clusters", "f4")
    data, queries = hostile.make(0, kind, (1200, 8), n_queries, "fresh", dtype, dtype)
    matrix, mapped = oracle.distances(queries, data, metric, p), on_disk(data)
    index = knnkern.Index(mapped, metric, p)
    assert len(index._snapshot.segments) > 2
    for k in 5, 700:  # fewer and more than a slice holds
        assert_same(index.search(queries, k), oracle.nearest(matrix, k))
        assert_same(knnkern.search(queries, mapped, k, metric, p), oracle.nearest(matrix, k))
        assert_same(
            index.search_radius(queries, matrix[:, 0], k), oracle.within(matrix, matrix[:, 0], k)
        )


def test_a_streamed_index_has_every_option(streamed, on_disk, tmp_path):
    rows = hostile.make(1, "normal", (900, 4), 0)[0]
    index = knnkern.Index(on_disk(rows[:800]), n_threads=2)
    index.add(rows[800:])
    index.remove(np.arange(100, 400))
    mask, own = np.arange(900) % 3 > 0, np.array([899, 0, 401, 7])
    matrix = np.where(mask, oracle.distances(rows[own], rows), np.nan)
    matrix[:, 100:400] = matrix[np.arange(4), own] = np.nan
    index.save(tmp_path / "saved")
    for each in index, knnkern.Index.load(tmp_path / "saved", mmap=True):
        assert len(each._snapshot.segments) > 2
        found = each.search(None, 30, mask=mask, rows=own, progress=True)
        assert_same(found, oracle.nearest(matrix, 30))
        assert_same(each.search_radius(None, 1, mask=mask, rows=own), oracle.within(matrix, 1))


@pytest.mark.parametrize("n_queries", [1, 300])
@pytest.mark.parametrize("row", [0, 777, 1199])
def test_a_bad_value_is_named_by_its_row_in_the_file(streamed, on_disk, row, n_queries):
    data, queries = hostile.make(2, "normal", (1200, 8), n_queries)
    data[row, 3] = np.nan
    with pytest.raises(ValueError, match=f"row {row} of data.*NaN"):
        knnkern.Index(on_disk(data)).search(queries, 2)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("kind", ["normal", "bytes"])
def test_a_read_only_map_is_never_copied(on_disk, kind, algorithm):
    data, queries = hostile.make(3, kind, (2000, 8), 4)
    index = knnkern.Index(on_disk(data)[::2, 1:], algorithm=algorithm)
    assert all(memory_map_of(segment.rows) is not None for segment in index._snapshot.segments)
    assert_same(index.search(queries[:, 1:], 3), oracle.search(queries[:, 1:], data[::2, 1:], 3))


def test_streaming_holds_neither_rows_nor_codes(monkeypatch, streamed, on_disk):
    monkeypatch.setattr(searcher, "SLICE_BYTES", 2**23)
    rng = np.random.default_rng(4)
    data = rng.random((250_000, 64), np.float32)
    mapped, queries = on_disk(data), data[-20:] + 0.1
    with traced() as memory:
        found = knnkern.search(queries, mapped, 5, n_threads=1)
    assert memory.peak < data.size / 3
    assert_same(found, knnkern.search(queries, data, 5))
