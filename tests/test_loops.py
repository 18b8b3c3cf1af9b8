"""Every rung of the ladder, against SciPy."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knnkern
from knnkern.loops import RUNGS, numpy_rungs

SCIPY_NAMES = {"euclidean": "euclidean", "manhattan": "cityblock"}


@pytest.fixture(params=RUNGS)
def rung(request):
    return RUNGS[request.param]


@pytest.fixture(params=SCIPY_NAMES)
def metric(request):
    return request.param


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 5), (3, 17, 129)])
def test_matches_scipy(rung, metric, shape):
    n_queries, n_rows, n_features = shape
    rng = np.random.default_rng(0)
    queries, data = rng.normal(size=(n_queries, n_features)), rng.normal(size=(n_rows, n_features))
    distances = rung(queries, data, metric)
    assert distances.dtype == np.float64
    np.testing.assert_allclose(distances, cdist(queries, data, SCIPY_NAMES[metric]), rtol=1e-10)


@pytest.mark.parametrize(("alias", "expected"), [("l2", 5), ("l1", 7), ("cityblock", 7)])
def test_aliases(rung, alias, expected):
    assert rung([[0, 0]], [[3, 4]], metric=alias) == [[expected]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_unsigned_values_do_not_wrap_around(rung, metric, dtype):
    values = np.array([[3], [250]], dtype)
    assert rung(values, values, metric).tolist() == [[0, 247], [247, 0]]


def test_mixed_dtypes(rung, metric):
    distances = rung([[0.5], [-3], [300]], np.array([[250]], np.uint8), metric)
    assert distances.tolist() == [[249.5], [253], [50]]


@pytest.mark.parametrize(
    "wrap",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        unaligned,
        lambda array: array.astype(">f8"),
        lambda array: array.astype(np.float16),
        lambda array: array.astype(bool),
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: np.frombuffer(array.tobytes()).reshape(array.shape),
    ],
)
def test_containers_give_the_clean_result(rung, metric, wrap):
    data = np.random.default_rng(1).integers(2, size=(9, 6)).astype(np.float64)
    wrapped = wrap(data.copy())
    expected = cdist(data, data, SCIPY_NAMES[metric])
    np.testing.assert_array_equal(rung(wrapped, wrapped, metric), expected)
    np.testing.assert_array_equal(wrapped, data)


def test_no_queries(rung, metric):
    assert rung(np.empty((0, 2)), np.ones((3, 2)), metric).shape == (0, 3)


@pytest.mark.parametrize(
    ("queries", "data", "message"),
    [
        ([[1, 2]], [[1, 2, 3]], r"\(1, 2\).*\(1, 3\)"),
        ([1, 2], [[1, 2]], "2-D"),
        ([[1, 2]], np.empty((0, 2)), "at least one row"),
        ([[1, 2]], [[1, 2], [3]], "ragged"),
        ([[1, 2]], [[1, 2], [3, np.nan]], "row 1 of data.*NaN"),
        ([[1, -np.inf]], [[1, 2]], "row 0 of queries.*infinity"),
        ([[0, 0]], [[3e200, 4e200]], "range"),
        ([[0]], np.array([[2**53 + 1]]), r"2\*\*53"),
        ([[1j]], [[1]], "complex"),
        ([["a"]], [[1]], "text"),
    ],
)
def test_bad_input_names_the_cause(rung, queries, data, message):
    with pytest.raises(ValueError, match=message):
        rung(queries, data)


@pytest.mark.parametrize("name", ["cosine", "euclid", None, ["l1"]])
def test_other_metrics_are_refused(rung, name):
    with pytest.raises(ValueError, match="choose euclidean"):
        rung([[1]], [[1]], name)


def test_the_expansion_is_clipped_at_zero():
    data = np.random.default_rng(2).normal(size=(200, 30)) + 1e6
    assert (RUNGS["numpy_no_loops"](data, data) >= 0).all()


@pytest.mark.parametrize("block_cells", [1, 20, 300])
def test_l1_blocks_cover_the_matrix(monkeypatch, block_cells):
    monkeypatch.setattr(numpy_rungs, "BLOCK_CELLS", block_cells)
    data = np.random.default_rng(3).normal(size=(23, 4))
    distances = RUNGS["numpy_no_loops"](data[:10], data, "l1")
    np.testing.assert_allclose(distances, cdist(data[:10], data, "cityblock"))


def test_l1_broadcast_is_bounded():
    data = np.ones((300, 500))  # One broadcast would take 360 MB.
    tracemalloc.start()
    RUNGS["numpy_no_loops"](data, data, "l1")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8e6


PRANGE_FROM_THREADS_AND_A_FORK = """
import os
from concurrent.futures import ThreadPoolExecutor
import numba
import numpy as np
from knnkern.loops import RUNGS

data = np.random.default_rng(0).integers(256, size=(300, 200))
expected = RUNGS["numpy_one_loop"](data, data)

def is_right(_):
    return np.array_equal(RUNGS["numba_prange"](data, data), expected)

assert is_right(0)
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(is_right, range(12)))
if os.fork() == 0:
    del numba.njit  # Compiling here hangs about once in 2000 forks; this makes it fail each time.
    os._exit(0 if is_right(0) else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_prange_survives_threads_a_fork_and_no_cache_folder(layer):
    environment = os.environ | {
        "NUMBA_THREADING_LAYER": layer,
        # Only a locator that never applies, as on a read-only install: cache=True would raise.
        "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator",
    }
    process = subprocess.run(
        [sys.executable, "-c", PRANGE_FROM_THREADS_AND_A_FORK],
        cwd=Path(knnkern.__file__).parents[1],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
