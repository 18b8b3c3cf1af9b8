"""Sizes past 32 bits and past the process's memory. They need 20 GB of memory and of disk."""

import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import assert_same
from tests.test_process import linux_only, run

pytestmark = pytest.mark.slow


@pytest.fixture
def scratch_file(tmp_path):
    yield tmp_path / "large.npy"
    (tmp_path / "large.npy").unlink()


def test_more_than_2_to_the_32_cells_of_data():
    data = np.zeros((2**22 + 70, 1024), np.uint8)
    data[-5:] = np.random.default_rng(0).integers(100, 200, (5, 1024))
    distances, places = oracle.search(data[-4:], data[-5:], 3)
    expected = distances, places + len(data) - 5
    assert_same(knnkern.search(data[-4:], data, 3), expected)
    assert_same(knnkern.Index(data, copy=False).search(data[-4:], 3), expected)
    found = knnkern.pairwise_distances(data[-4:], data)[:, -5:]
    np.testing.assert_array_equal(found, oracle.distances(data[-4:], data[-5:]))


def test_more_than_2_to_the_32_cells_of_output(scratch_file):
    rows = np.arange(2**16 + 70, dtype=np.float32)[:, None]
    out = np.lib.format.open_memmap(scratch_file, "w+", np.float32, (len(rows), len(rows)))
    knnkern.pairwise_distances(rows, metric="manhattan", out=out)
    np.testing.assert_array_equal(out[-2:], oracle.distances(rows[-2:], rows))


def test_the_most_columns():
    data = np.random.default_rng(1).random((50, 2**21), np.float32)
    for metric in "euclidean", "cosine":
        expected = oracle.search(data[:1], data[:4], 4, metric)
        found = knnkern.Index(data, metric).search(data[:3], 4, mask=np.arange(50) < 4)
        assert_same([part[:1] for part in found], expected)


@linux_only
def test_an_8_gb_file_with_1_gb_of_memory(scratch_file):
    data = np.lib.format.open_memmap(scratch_file, "w+", np.float32, (2**24, 128))
    rng = np.random.default_rng(2)
    for block in np.split(data, 64):
        rng.random(dtype=np.float32, out=block)
    data.flush()
    found = run(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        data = np.load({str(scratch_file)!r}, mmap_mode="r")
        found = knnkern.search(data[-200:] + 0.01, data, 10, n_threads=2)
        print([part[-3:].tolist() for part in found])
    """)
    in_memory = np.array(data)
    expected = knnkern.search(in_memory[-3:] + 0.01, in_memory, 10)
    assert found == str([part.tolist() for part in expected])
