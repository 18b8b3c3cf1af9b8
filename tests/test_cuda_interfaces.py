"""Arrays in and out, errors, storage, and the GPU under the estimators and the study."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knnkern
from tests import hostile, oracle
from tests.gpu import assert_same_bits, require_gpu

torch = require_gpu()

DATA = np.random.default_rng(0).integers(0, 100, (2000, 37)).astype(np.float32)
QUERIES = DATA[:9] + 1
EXPECTED = oracle.search(QUERIES, DATA, 5)


def on_card(array):
    return torch.tensor(array, device="cuda")


def on_host(found):
    assert all(part.is_cuda for part in found)
    return [part.cpu().numpy() for part in found]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        torch.tensor,
        *hostile.LAYOUTS.values(),
        *(
            lambda array, dtype=dtype: hostile.cast(np.float64(array), dtype)
            for dtype in hostile.DTYPES
        ),
    ],
)
def test_host_arrays_give_numpy(convert):
    queries, data = convert(QUERIES), convert(DATA)
    found = knnkern.search(queries, data, 5, device="cuda")
    assert_same_bits(found, oracle.search(queries, data, 5))


@pytest.mark.parametrize(
    "convert",
    [
        lambda tensor: tensor.requires_grad_(),
        lambda tensor: tensor.T.contiguous().T,
        lambda tensor: torch.cat([tensor[0, :1], tensor.flatten()])[1:].view(tensor.shape),
        *(
            lambda tensor, dtype=dtype: tensor.to(getattr(torch, dtype))
            for dtype in ("uint8", "int8", "int64", "float16", "bfloat16", "float64")
        ),
    ],
)
def test_tensors_stay_on_the_card(convert):
    found = knnkern.search(convert(on_card(QUERIES)), convert(on_card(DATA)), 5, device="cuda")
    assert_same_bits(on_host(found), EXPECTED)


def test_results_follow_the_queries_or_else_the_data():
    index, on_cpu = knnkern.Index(on_card(DATA), device="cuda"), knnkern.Index(DATA)
    mask, rows = DATA[:, 0] < 50, np.array([3, 1])
    assert_same_bits(index.search(QUERIES, 5), EXPECTED)
    found = index.search(None, 5, mask=on_card(mask), rows=on_card(rows))
    assert_same_bits(on_host(found), on_cpu.search(None, 5, mask=mask, rows=rows))
    found = knnkern.Index(DATA, device="cuda").search(on_card(QUERIES), 5)
    assert_same_bits(on_host(found), EXPECTED)
    assert index.search(on_card(QUERIES[:0]), 5)[1].shape == (0, 5)
    assert index.search(None, 5, rows=[])[1].shape == (0, 5)


def test_cupy_arrays_give_cupy():
    cupy = pytest.importorskip("cupy")
    index = knnkern.Index(cupy.asarray(DATA[::-1])[::-1], device="cuda")
    found = index.search(cupy.asarray(QUERIES), 5, mask=cupy.ones(len(DATA), bool))
    assert_same_bits([part.get() for part in found], EXPECTED)
    assert isinstance(index.search(None, 5)[0], cupy.ndarray)


def test_the_index_owns_its_rows_and_changes_no_input():
    data, queries = on_card(DATA).double(), on_card(QUERIES).double()
    knnkern.search(queries, data, 5, "cosine", device="cuda")
    index = knnkern.Index(data, device="cuda")
    data.zero_()
    assert_same_bits(on_host(index.search(queries, 5)), EXPECTED)


def test_small_cases():
    index = knnkern.Index([[2], [-2], [1], [-1], [2]], device="cuda")
    for k in range(1, 6):
        assert index.search([[0]], k)[1].tolist() == [[2, 3, 0, 1, 4][:k]]
    assert knnkern.Index([[1], [7], [7]], device="cuda").search(None, 1)[1].tolist() == [
        [1],
        [2],
        [1],
    ]
    assert knnkern.search(np.uint8([[3]]), np.uint8([[250]]), 1, device="cuda")[0] == 247
    assert knnkern.search([[True]], [[False]], 1, device="cuda")[0] == 1


@pytest.mark.parametrize("place", [np.asarray, on_card])
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, "NaN"), (-np.inf, "infinity"), (3e200, "rescale"), (2**63 - 1, r"2\*\*53")],
)
def test_bad_values_are_named(place, value, words):
    bad = DATA.astype(type(value))
    bad[1500:, 2] = value
    with pytest.raises(ValueError, match=rf"row 1500 of data \(column 2\).*{words}"):
        knnkern.Index(place(bad), device="cuda")
    with pytest.raises(ValueError, match=rf"row 1500 of queries \(column 2\).*{words}"):
        knnkern.Index(DATA, device="cuda").search(place(bad), 1)


def test_bad_calls_are_named():
    index = knnkern.Index(on_card(DATA), device="cuda")
    for call, words in [
        (lambda: index.search(on_card(QUERIES[0]), 1), "must be 2-D"),
        (lambda: index.search(on_card(QUERIES[:, :3]), 1), "number of columns"),
        (lambda: index.search(on_card(QUERIES * 1j), 1), "complex"),
        (lambda: index.search(QUERIES, 2001), "from 1 to 2000"),
        (lambda: index.search(None, 2000), "from 1 to 1999"),
        (lambda: index.search(None, 1, rows=[2000]), "no live row has index 2000"),
        (lambda: index.search(QUERIES, 1, mask=on_card([True])), "mask must hold"),
        (lambda: knnkern.Index(on_card(DATA[:0]), device="cuda"), "at least one row"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="queries is on a GPU"):
        knnkern.Index(DATA).search(on_card(QUERIES), 1)


def test_stored_indexes_hold_their_rows(tmp_path):
    index = knnkern.Index(on_card(DATA), device="cuda")
    index.save(tmp_path / "gpu.knn")
    assert b"torch" not in pickle.dumps(index)
    assert_same_bits(pickle.loads(pickle.dumps(index)).search(QUERIES, 5), EXPECTED)
    for options in ({}, {"mmap": True}, {"device": "cpu"}):
        loaded = knnkern.Index.load(tmp_path / "gpu.knn", **options)
        assert_same_bits(loaded.search(QUERIES, 5), EXPECTED)


def test_a_cpu_index_with_removed_rows_keeps_its_indices_on_the_gpu(tmp_path):
    on_cpu = knnkern.Index(DATA)
    on_cpu.remove(np.arange(0, 2000, 3))
    on_cpu.save(tmp_path / "cpu.knn")
    on_gpu = knnkern.Index.load(tmp_path / "cpu.knn", device="cuda")
    for options in ({}, {"mask": DATA[:, 0] < 50, "rows": [1999, 4]}):
        assert_same_bits(on_gpu.search(None, 5, **options), on_cpu.search(None, 5, **options))


def test_threads_search_one_index_on_their_own_streams():
    index = knnkern.Index(DATA, device="cuda")

    def search(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return index.search(QUERIES, 5)

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(search, range(16)):
            assert_same_bits(found, EXPECTED)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_estimators(name):
    y = DATA[:, 0].astype(int) % 3
    on_gpu, on_cpu = (getattr(knnkern, name)(device=device) for device in ("cuda", "cpu"))
    on_gpu = pickle.loads(pickle.dumps(on_gpu.fit(DATA, y)))
    np.testing.assert_array_equal(on_gpu.predict(QUERIES), on_cpu.fit(DATA, y).predict(QUERIES))
    assert_same_bits(on_gpu.kneighbors(), on_cpu.kneighbors())
    assert on_gpu._index()._snapshot._card().rows.is_cuda


def test_other_estimators():
    on_gpu, on_cpu = (knnkern.LocalOutlierFactor(device=d).fit(DATA) for d in ("cuda", "cpu"))
    np.testing.assert_array_equal(on_gpu.negative_outlier_factor_, on_cpu.negative_outlier_factor_)
    with pytest.raises(ValueError, match="does not support search_radius"):
        knnkern.NearestNeighbors(device="cuda").fit(DATA).radius_neighbors(QUERIES)


@pytest.mark.parametrize("X", [DATA, np.tile(DATA, 3)])
def test_select_k(X):
    y = DATA[:, 0] < 50
    on_gpu, on_cpu = (knnkern.select_k(X, y, [1, 5, 9], device=d) for d in ("cuda", "cpu"))
    np.testing.assert_array_equal(on_gpu.fold_scores, on_cpu.fold_scores)


def test_the_study_has_a_gpu_rung():
    from knnkern.study import ladder
    from tests.test_study import small_study

    for rows in ladder.measure_ladder(small_study(quick=True, k=5))["rungs"].values():
        assert rows["engine_gpu"]["agreeing"] == rows["engine_gpu"]["checked"] > 0
