import gc
import os
import signal
import time

import numpy as np
import pytest

import knnkern
from tests import oracle

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
knn_dask = pytest.importorskip("knnkern.dask")

RNG = np.random.default_rng(0)
# Few distinct values, so that ties cross the chunks' edges.
DATA = (RNG.integers(4, size=(600, 6)) / 3).astype(np.float32)
QUERIES = (RNG.integers(4, size=(23, 6)) / 3).astype(np.float32)


def one_off(queries, data, k, **options):
    return knn_dask.search(queries, data, k, **options)


def indexed(queries, data, k, **options):
    return knn_dask.Index(data, **options).search(queries, k)


both_ways = pytest.mark.parametrize("search", [one_off, indexed])


def assert_same(found, expected):
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, right, strict=True)


@pytest.fixture(scope="module")
def client():
    # Work stealing moves whatever is cheap enough to move, as these tiny chunks are.
    with dask.config.set({"distributed.scheduler.work-stealing": False}):
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
    with cluster, distributed.Client(cluster) as client:
        yield client


def test_works_without_a_cluster():
    data = da.from_array(DATA, chunks=(100, 6))
    with dask.config.set(scheduler="threads"):
        for search in (one_off, indexed):
            assert_same(search(QUERIES, data, 7), oracle.search(QUERIES, DATA, 7))


@both_ways
@pytest.mark.parametrize(
    "chunks",
    [(600, 6), (7, 6), (100, 4), ((0, 3, 0, 590, 1, 6, 0), (1, 5))],
    ids=["one", "three levels of merges", "columns", "uneven and empty"],
)
def test_any_chunks_give_the_oracles_answer(client, search, chunks):
    found = search(QUERIES, da.from_array(DATA, chunks=chunks), 20)
    assert_same(found, oracle.search(QUERIES, DATA, 20))


@both_ways
@pytest.mark.parametrize("metric", knnkern._engine.metrics.METRICS)
def test_every_metric_gives_the_bits_of_one_machine(client, search, metric):
    rows = np.random.default_rng(1).normal(128, 30, size=(3000, 40)).clip(0, 255)
    rows = rows.astype(np.uint8 if "hamming" in metric else np.float32)
    options = {"metric": metric, "p": 3 if metric == "minkowski" else 2}
    found = search(rows[:50], da.from_array(rows, chunks=(1100, 40)), 9, **options)
    assert_same(found, knnkern.search(rows[:50], rows, 9, **options))


@both_ways
def test_dask_queries_give_lazy_arrays(client, search):
    queries = da.from_array(QUERIES, chunks=((10, 0, 13), (2, 4)))
    found = search(queries, da.from_array(DATA, chunks=(250, 6)), 600)
    assert [part.chunks for part in found] == [((10, 13), (600,))] * 2
    assert_same(dask.compute(*found), oracle.search(QUERIES, DATA, 600))


@both_ways
def test_a_lazy_answer_keeps_its_inputs_alive(client, search):
    found = search(da.from_array(QUERIES).persist(), da.from_array(DATA, 200).persist(), 3)
    gc.collect()
    client.submit(int, pure=False).result()
    assert_same(dask.compute(*found), oracle.search(QUERIES, DATA, 3))


@both_ways
def test_no_queries(client, search):
    for queries in (QUERIES[:0], da.from_array(QUERIES)[:0]):
        found = dask.compute(*search(queries, da.from_array(DATA, chunks=(250, 6)), 3))
        assert_same(found, (np.empty((0, 3)), np.empty((0, 3), np.int64)))


@both_ways
def test_filtered_array_of_unknown_length(client, search):
    whole = da.from_array(DATA, chunks=(100, 6))
    kept = whole[whole[:, 0] > 0.5]
    assert_same(search(QUERIES, kept, 5), oracle.search(QUERIES, DATA[DATA[:, 0] > 0.5], 5))
    assert np.isnan(kept.shape[0])


def test_zarr_array(client, tmp_path):
    zarr = pytest.importorskip("zarr")
    zarr.open(tmp_path / "rows", mode="w", shape=DATA.shape, chunks=(128, 3), dtype="f4")[:] = DATA
    found = one_off(QUERIES, da.from_zarr(str(tmp_path / "rows")), 5)
    assert_same(found, oracle.search(QUERIES, DATA, 5))


@both_ways
def test_a_bad_value_is_named_by_its_global_row(client, search):
    data, queries = DATA.copy(), QUERIES.copy()
    data[431, 5], queries[17, 2] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"row 431 of data \(column 5\) contains NaN"):
        search(QUERIES, da.from_array(data, chunks=(100, 4)), 3)
    with pytest.raises(ValueError, match=r"row 17 of queries \(column 2\) contains infinity"):
        search(da.from_array(queries, chunks=(5, 6)), da.from_array(DATA), 3)[0].compute()
    codes = np.zeros((30, 2), np.int64)
    codes[25, 1] = 300
    with pytest.raises(ValueError, match=r"row 25 of data .* takes bytes"):
        search(codes[:1], da.from_array(codes, chunks=10), 3, metric="hamming_bits")


def test_an_index_reports_a_bad_value_as_it_is_built(client):
    with pytest.raises(ValueError, match="row 3 of data"):
        knn_dask.Index(da.from_array(np.array([[0], [1], [2], [np.nan]]), chunks=2))


@both_ways
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": 601}, "from 1 to 600"),
        ({"k": 2.5}, "k=2.5"),
        ({"metric": "nearby"}, "'nearby' is not supported"),
        ({"n_threads": 0}, "n_threads"),
        ({"queries": None}, "pass it as both"),
        ({"queries": QUERIES[:, :5]}, r"\(23, 5\).*\(600, 6\)"),
        ({"queries": da.from_array(QUERIES[0])}, "must be 2-D"),
        ({"data": da.from_array(DATA[:, 0])}, "must be 2-D"),
        ({"data": da.from_array(DATA)[:0]}, "at least one row"),
        ({"data": da.from_array(DATA + 1j)}, "complex"),
    ],
)
def test_bad_arguments(client, search, changes, message):
    with pytest.raises(ValueError, match=message):
        search(**{"queries": QUERIES, "data": da.from_array(DATA), "k": 3} | changes)


def test_tasks_run_on_one_thread_unless_asked(monkeypatch):
    asked, search = [], knnkern.index.search

    def spy(*arguments, **options):
        asked.append(options["n_threads"])
        return search(*arguments, **options)

    monkeypatch.setattr(knnkern.index, "search", spy)
    with dask.config.set(scheduler="synchronous"):
        one_off(QUERIES, da.from_array(DATA), 1)
        one_off(QUERIES, da.from_array(DATA), 1, n_threads=3)
    assert asked == [1, 3]


def transferred_keys(client):
    """The keys that moved between workers since the last call."""

    def drain(dask_worker):
        log = dask_worker.transfer_incoming_log
        return [key for _ in range(len(log)) for key in log.pop()["keys"]]

    return {key for keys in client.run(drain).values() for key in keys}


def test_only_queries_and_candidates_travel(client):
    data = da.random.default_rng(0).random((16_000, 6), chunks=(1000, 6)).persist()
    distributed.wait(data)
    transferred_keys(client)
    index = knn_dask.Index(data)
    assert len(index) == 16_000
    assert_same(index.search(QUERIES, 4), one_off(QUERIES, data, 4))
    moved = {dask.utils.key_split(key) for key in transferred_keys(client)}
    assert moved
    assert moved <= {"ndarray", "search_chunk", "search_shard", "merge"}


def test_shards_stay_until_the_index_is_dropped(client):
    earlier = set(client.who_has())
    index = knn_dask.Index(da.from_array(DATA, chunks=(200, 6)))
    index.search(QUERIES, 1)
    shards = {key for key in set(client.who_has()) - earlier if "build_shard" in key}
    assert len(shards) == 3
    assert min(client.nbytes(list(shards), summary=False).values()) > DATA[:200].nbytes
    del index
    deadline = time.monotonic() + 60
    while shards & set(client.who_has()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not shards & set(client.who_has())


class KillOnce(distributed.WorkerPlugin):
    """Kill the first worker to begin its second search task."""

    def __init__(self, marker):
        self.marker, self.begun = marker, 0

    def transition(self, key, start, finish, **_):
        self.begun += finish == "executing" and "_search_" in str(key)
        if self.begun == 2 and not self.marker.exists():
            self.marker.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)


@both_ways
def test_a_worker_killed_in_mid_search_changes_nothing(client, search, tmp_path):
    client.wait_for_workers(2)
    before = set(client.nthreads())
    client.register_plugin(KillOnce(tmp_path / "killed"), name="kill")
    found = search(QUERIES, da.from_array(DATA, chunks=(50, 6)), 20)
    assert before - set(client.nthreads())
    assert_same(found, oracle.search(QUERIES, DATA, 20))
