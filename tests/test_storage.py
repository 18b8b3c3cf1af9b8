"""Pickles and saved files. Those in pickles/ come from earlier releases: never remake them."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import knnkern
from knnkern._engine import snapshot, storage
from knnkern._engine.inputs import memory_map_of
from tests import hostile, oracle
from tests.routes import METRICS, assert_same

FORMAT_1 = Path(__file__).parent / "pickles" / "format_1"
DATA, QUERIES = hostile.make(0, "normal", (300, 5), 4)


def saved(index, path, mmap=False):
    index.save(path)
    return knnkern.Index.load(path, mmap)


COPIES = {
    "pickle": lambda index, _: pickle.loads(pickle.dumps(index)),
    "copy": lambda index, _: copy.copy(index),
    "file": saved,
    "mapped_file": lambda index, path: saved(index, str(path), mmap=True),
}


@pytest.fixture(params=COPIES)
def restored(request, tmp_path):
    return lambda index: COPIES[request.param](index, tmp_path / "índex 1")


@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("minkowski", np.inf), ("hamming_bits", 2)])
def test_a_changed_index_survives(monkeypatch, restored, metric, p):
    monkeypatch.setattr(snapshot, "PIECE_BYTES", 1000)
    rows = hostile.make(1, "bytes", (340, 5), 0)[0]
    rows[300:] /= 1 if metric == "hamming_bits" else 7
    index = knnkern.Index(rows[:300], metric, p)
    index.add(rows[300:])
    index.remove([0, 150, 339])
    again = restored(index)
    matrix = oracle.distances(rows[:4], rows, metric, p)
    matrix[:, [0, 150, 339]] = np.nan
    assert_same(again.search(rows[:4], 337), oracle.nearest(matrix, 337))
    assert again.add(rows[:1]).tolist() == [340]
    again.remove([1])
    assert again.indices.tolist() == [*index.indices[1:], 340]


@pytest.mark.parametrize("layout", hostile.LAYOUTS)
@pytest.mark.parametrize("n_rows", [3, 300])
def test_borrowed_rows_of_any_layout(restored, n_rows, layout):
    index = knnkern.Index(hostile.LAYOUTS[layout](DATA[:n_rows]), copy=False)
    assert_same(restored(index).search(QUERIES, 3), oracle.search(QUERIES, DATA[:n_rows], 3))


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree"])
def test_an_emptied_index(restored, algorithm):
    index = knnkern.Index(DATA, algorithm=algorithm)
    index.remove(index.indices)
    again = restored(index)
    assert len(again) == 0
    assert again.add(QUERIES).tolist() == [300, 301, 302, 303]


@pytest.mark.parametrize(
    "open_it",
    [
        lambda: pickle.loads((FORMAT_1 / "Index.pickle").read_bytes()),
        lambda: knnkern.Index.load(FORMAT_1 / "Index.knn"),
        lambda: knnkern.Index.load(FORMAT_1 / "Index.knn", mmap=True),
    ],
)
def test_format_1_opens(open_it):
    index = open_it()
    live, rows = np.array([0, 2, 3, 4, 5]), [[0, 0], [0, 2], [3, 3], [9, 9], [-1, 0.25]]
    distances, places = oracle.search([[1, 2]], rows, 5, "minkowski", 3)
    assert_same(index.search([[1, 2]], 5), (distances, live[places]))
    assert index.add([[0, 0]]).tolist() == [7]


def test_a_newer_format_is_refused(monkeypatch, tmp_path):
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT", 99)
        pickled = pickle.dumps(knnkern.Index(DATA))
        knnkern.Index(DATA).save(tmp_path / "new")
    for open_it in lambda: pickle.loads(pickled), lambda: knnkern.Index.load(tmp_path / "new"):
        with pytest.raises(ValueError, match=r"format 99.*format 1; upgrade"):
            open_it()


def test_what_is_stored_does_not_depend_on_the_cpu(isa, tmp_path):
    index = knnkern.Index.load(FORMAT_1 / "Index.knn")
    index.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (FORMAT_1 / "Index.knn").read_bytes()
    assert len(pickle.dumps(knnkern.Index(DATA))) < DATA.nbytes + 8 * len(DATA) + 1000


def test_numpy_reads_the_file_without_pickle(tmp_path):
    knnkern.Index(DATA).save(tmp_path / "index")
    with open(tmp_path / "index", "rb") as file:
        _, rows, indices = (np.load(file, allow_pickle=False) for _ in range(3))
    assert_same((rows, indices), (DATA, np.arange(300)))


def test_mapped_rows_stay_on_disk_and_can_be_saved_over(tmp_path):
    index = saved(knnkern.Index(DATA), tmp_path / "index", mmap=True)
    index.add(QUERIES)
    index.remove(range(200))
    assert memory_map_of(index._snapshot.segments[0].rows) is not None
    before = index.search(QUERIES, 5)
    assert_same(saved(index, tmp_path / "index").search(QUERIES, 5), before)
    assert_same(index.search(QUERIES, 5), before)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_interrupted_save_leaves_the_earlier_file(monkeypatch, tmp_path, error):
    path = tmp_path / "index"
    knnkern.Index(QUERIES).save(path)
    earlier = path.read_bytes()

    def pieces(self):
        yield DATA[:100]
        assert path.read_bytes() == earlier  # what a killed process would leave
        raise error

    monkeypatch.setattr(snapshot.Snapshot, "pieces", pieces)
    with pytest.raises(error):
        knnkern.Index(DATA).save(path)
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", [".", "missing/index"])
def test_a_path_that_cannot_be_a_file_is_named(tmp_path, name):
    with pytest.raises(OSError, match=re.escape(str(tmp_path / name))):
        knnkern.Index(DATA).save(tmp_path / name)


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    knnkern.Index(DATA).save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert len(knnkern.Index.load(target)) == 300


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_cut_anywhere_is_a_clear_error(tmp_path, mmap):
    whole = (FORMAT_1 / "Index.knn").read_bytes()
    for length in range(0, len(whole), 3):
        path = tmp_path / f"cut{length}"
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"cut{length} is truncated"):
            knnkern.Index.load(path, mmap)


@pytest.mark.parametrize("next_index", [2**63, 3000.0])
def test_a_next_index_that_is_no_index(tmp_path, monkeypatch, next_index):
    header = knnkern.Index._header
    monkeypatch.setattr(
        knnkern.Index, "_header", lambda *own: header(*own) | {"next_index": next_index}
    )
    knnkern.Index([[0], [1]]).save(tmp_path / "odd")
    with pytest.raises(ValueError, match="odd is truncated"):
        knnkern.Index.load(tmp_path / "odd")


@pytest.mark.filterwarnings("ignore")  # NumPy's, about odd headers
def test_a_damaged_file_is_refused_or_works(tmp_path):
    whole, rng = (FORMAT_1 / "Index.knn").read_bytes(), np.random.default_rng(2)
    n_refused = 0
    for place in range(len(whole)):
        path = tmp_path / str(place)
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            index = knnkern.Index.load(path)
        except ValueError:
            n_refused += 1
        else:
            assert set(index.search(None, 2)[1].flat) <= set(index.indices)
    assert len(whole) / 2 < n_refused < len(whole)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.save(file, DATA),
        lambda file: np.save(file, np.array([print]), allow_pickle=True),
        lambda file: np.savez(file, DATA),
        lambda file: pickle.dump(knnkern.Index(DATA), file),
    ],
)
def test_other_files_are_refused(tmp_path, write):
    with open(tmp_path / "other", "wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"not from Index\.save"):
        knnkern.Index.load(tmp_path / "other")
