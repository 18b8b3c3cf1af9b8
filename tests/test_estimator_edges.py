"""Awkward and bad input, through the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from knnkern import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    estimators,
)
from tests import oracle

ROWS = np.random.default_rng(0).integers(50, size=(30, 3)).astype(np.float64)
LABELS = np.arange(30) % 3


def test_cancellation():
    rows = np.array([[1000, 0.02], [1000, 0.01]], np.float32)
    distances, indices = NearestNeighbors(algorithm="brute").fit(rows).kneighbors([[1000, 0]], 2)
    assert indices.tolist() == [[1, 0]]
    assert_allclose(distances, [[0.01, 0.02]], rtol=1e-6)


def test_ties_go_to_the_earlier_row_and_the_smaller_label():
    model = KNeighborsClassifier(2).fit([[2], [-2], [1], [-1], [2]], list("aazbc"))
    for k in range(1, 6):
        assert model.kneighbors([[0]], k)[1].tolist() == [[2, 3, 0, 1, 4][:k]]
    assert model.predict([[0]]).tolist() == ["b"]


def test_leaving_self_out_among_duplicates():
    assert NearestNeighbors().fit([[1], [7], [7]]).kneighbors(None, 1)[1].tolist() == [
        [1],
        [2],
        [1],
    ]


@pytest.mark.parametrize("model", [KNeighborsClassifier(3), RadiusNeighborsClassifier(9)])
def test_neighbours_at_zero_share_the_vote(model):
    model.set_params(weights="distance").fit([[5], [5], [8]], [0, 1, 1])
    assert model.predict_proba([[5]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("model", [KNeighborsClassifier(1), RadiusNeighborsClassifier(0.5)])
@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "c"],
        [-5, 10**9, 0],
        [True, False, True],
        pd.Series(["lo", "hi", "lo"], dtype="category"),
        pd.Series(["lo", "hi", "lo"], dtype="string"),
    ],
)
def test_any_labels(model, y):
    assert model.fit([[0], [1], [2]], y).predict([[0], [1], [2]]).tolist() == list(y)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_class_for_every_row():
    rows = np.arange(500.0)[:, None]
    model = KNeighborsClassifier(3, weights="distance").fit(rows, np.arange(500))
    assert_array_equal(model.predict(rows + 0.2), np.arange(500))


def test_a_row_on_the_radius_is_kept():
    model = NearestNeighbors(radius=np.sqrt(3)).fit([[1, 1, 1]])
    assert model.radius_neighbors([[0, 0, 0]])[1][0].tolist() == [0]


def test_a_radius_for_each_query():
    found = NearestNeighbors().fit([[0], [2]]).radius_neighbors([[0], [0]], np.array([1, 2]))[1]
    assert [row.tolist() for row in found] == [[0], [0, 1]]


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: d + 1])
def test_nothing_in_range(weights):
    rows, y, queries = [[0], [1], [5]], [3, 3, 4], [[5], [99]]
    with pytest.warns(UserWarning, match="no neighbors"):
        predicted = RadiusNeighborsRegressor(weights=weights).fit(rows, y).predict(queries)
    assert_array_equal(predicted, [4, np.nan])
    model = RadiusNeighborsClassifier(weights=weights)
    with pytest.raises(ValueError, match=r"No neighbors found .*\[1\]"):
        model.fit(rows, y).predict(queries)
    model.set_params(outlier_label="most_frequent").fit(rows, y)
    assert model.predict(queries).tolist() == [4, 3]
    assert model.predict_proba(queries[1:]).tolist() == [[1, 0]]
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.set_params(outlier_label=-1).fit(rows, y).predict(queries).tolist() == [4, -1]


@pytest.mark.parametrize("p", [0.5, 150, np.inf])
@pytest.mark.filterwarnings("ignore:Mind that")
def test_minkowski_does_not_overflow(p):
    indices = NearestNeighbors(p=p).fit(ROWS * 997).kneighbors(ROWS * 991)[1]
    metric = "chebyshev" if p == np.inf else "minkowski"
    assert_array_equal(indices, oracle.search(ROWS * 991, ROWS * 997, 5, metric, p)[1])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda a: pd.DataFrame(a, columns=list("abc")),
        lambda a: pd.DataFrame(a, columns=list("abc")).convert_dtypes(),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(b"x" + a.tobytes(), offset=1).reshape(a.shape),
        np.ma.masked_invalid,
    ],
)
def test_containers(convert):
    found = NearestNeighbors().fit(convert(ROWS)).kneighbors(convert(ROWS[:9] + 1))
    assert_array_equal(found, oracle.search(ROWS[:9] + 1, ROWS, 5, "euclidean", 2))


def test_a_frame_of_sparse_columns():
    frame = pd.DataFrame(ROWS).astype(pd.SparseDtype(float, 0))
    distances = NearestNeighbors().fit(frame).kneighbors(frame.iloc[:9])[0]
    assert_allclose(distances, oracle.search(ROWS[:9], ROWS, 5, "euclidean", 2)[0])


def test_feature_names_are_checked():
    frame = pd.DataFrame(ROWS[:, :2], columns=["age", "pay"])
    model = KNeighborsClassifier().fit(frame, LABELS)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["pay", "age"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(frame.to_numpy())
    with pytest.warns(UserWarning, match="feature names"):
        model.fit(frame.to_numpy(), LABELS).predict(frame)


@pytest.mark.parametrize("k", [0, -1, 2.5, True, 31])
def test_bad_k(k):
    with pytest.raises((ValueError, TypeError), match=r"n_neighbors|k=True"):
        NearestNeighbors().fit(ROWS).kneighbors(ROWS, k)
    with pytest.raises((ValueError, TypeError), match=r"n_neighbors|k=True"):
        KNeighborsRegressor(k).fit(ROWS, LABELS).predict(ROWS)


def spoilt(value):
    rows = ROWS.astype(type(value))
    rows[7, 1] = value
    return rows


@pytest.mark.parametrize("model", [KNeighborsClassifier(), RadiusNeighborsRegressor(99)])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (spoilt(np.nan), "(?s)Input X contains NaN.*row 7"),
        (spoilt(np.inf), "(?s)Input X contains infinity.*row 7"),
        (spoilt(3e200), "row 7.*range"),
        (spoilt(2**60), r"row 7.*2\*\*53"),
        (spoilt(1j), "Complex"),
        (spoilt("a"), "string"),
        (np.ma.masked_invalid(spoilt(np.nan)), "masked"),
        (ROWS[:, 0], "2D"),
        (ROWS[:, :, None], "dim 3"),
        (ROWS[:0], "0 sample"),
        (ROWS[:, :0], "0 feature"),
        ([[1, 2, 3], [1]], "inhomogeneous"),
    ],
)
def test_bad_rows_are_named_and_spoil_nothing(model, rows, message):
    expected = model.fit(ROWS, LABELS).predict(ROWS)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, LABELS[::-1] + 5)
    with pytest.raises(ValueError, match=message):
        model.predict(rows)
    assert model.algorithm == "auto"
    assert_array_equal(model.predict(ROWS), expected)


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (KNeighborsRegressor(n_jobs=0), ROWS, "n_jobs=0"),
        (KNeighborsRegressor(device="tpu"), ROWS, "tpu"),
        (KNeighborsRegressor(algorithm="fast"), ROWS, "algorithm"),
        (KNeighborsRegressor(algorithm="kd_tree", metric="cosine"), ROWS, "cosine"),
        (KNeighborsRegressor(metric="inner_product", weights="distance"), ROWS, "negative"),
        (KNeighborsRegressor(metric="inner_product"), sparse.csr_array(ROWS), "sparse"),
        (KNeighborsClassifier(weights=np.zeros_like), ROWS, "zero weights"),
    ],
)
def test_bad_settings(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, LABELS).predict(rows)


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor()])
def test_missing_targets(model):
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(ROWS, np.where(LABELS, LABELS, np.nan))
    with pytest.raises(NotFittedError):
        model.predict(ROWS)


def test_an_unused_p_is_pointed_out():
    with pytest.warns(UserWarning, match="p=1 has no effect"):
        model = NearestNeighbors(metric="euclidean", p=1).fit([[3, 4]])
    assert model.kneighbors([[0, 0]], 1)[0].tolist() == [[5]]


@pytest.mark.parametrize(
    "options",
    [{}, {"p": 1}, {"p": 3}, {"p": np.inf}, {"metric": "l2"}, {"metric": "inner_product"}],
)
@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("NearestNeighbors", [1, 2]),
        ("KNeighborsRegressor", [0.5, 2]),
        ("RadiusNeighborsRegressor", [1, 2]),
        ("KNeighborsClassifier", [0, 1]),
        ("KNeighborsClassifier", [-3, 7]),
        ("KNeighborsClassifier", np.array([2, 5], np.uint8)),
        ("KNeighborsClassifier", [True, False]),
        ("RadiusNeighborsClassifier", ["b", "a"]),
    ],
)
def test_plain_arrays_are_fitted_as_the_parent_fits_them(monkeypatch, name, labels, options):
    X, y = np.asfortranarray(np.arange(30, dtype="f4").reshape(10, 3)), np.tile(labels, 5)
    model = getattr(estimators, name)(**options)
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "_store_by_parent", None)
        quick = model.fit(X, y).__getstate__()
    monkeypatch.setattr(type(model), "_store_plain_input", lambda *_: False)
    slow = type(model)(**options).fit(X, y).__getstate__()
    assert quick.keys() == slow.keys()
    for key, value in slow.items():
        np.testing.assert_equal(quick[key], value, strict=True, err_msg=key)
