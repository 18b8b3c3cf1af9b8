import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import model_selection as splitters
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import knnkern
from knnkern import KSelection, select_k
from knnkern.index import PatientIndex

rng = np.random.default_rng(0)
# Few distinct values, so that the order of tied rows decides many votes.
TIED = rng.integers(3, size=(48, 3)).astype(np.float64)
WIDE = np.tile(TIED, 30)
SMOOTH = rng.normal(size=(48, 3)) * [1, 10, 100]
LABELS = rng.permutation(np.array(["a", "b", "c"]).repeat(16))
AMOUNTS = rng.normal(size=48)
GROUPS = np.arange(48) % 6
KS = [4, 1, 9]
ROWS = np.arange(48)


def assert_equals_cross_val_score(X, y, cv=3, scoring=None, groups=None, preprocess=None, **params):
    result = select_k(X, y, KS, cv, scoring=scoring, groups=groups, preprocess=preprocess, **params)
    kind = "Classifier" if result.task == "classification" else "Regressor"
    cv = splitters.LeaveOneOut() if cv == "loo" else cv
    for k, scores in zip(KS, result.fold_scores, strict=True):
        model = getattr(knnkern, f"KNeighbors{kind}")(k, **params)
        if preprocess is not None:
            model = make_pipeline(preprocess, model)
        expected = splitters.cross_val_score(
            model, X, y, cv=cv, scoring=scoring, groups=groups, error_score="raise"
        )
        assert_allclose(scores, expected, rtol=1e-13, strict=True)


def test_iris_table():
    result = select_k(*load_iris(return_X_y=True), range(1, 16), cv=10)
    correct = [144, 143, 145, 145, 145, 145, 145, 145, 146, 145, 145, 146, 147, 146, 146]
    assert_allclose(result.mean_scores * 150, correct)
    assert result.best_k == 13


def test_cifar_table(cifar):
    correct = {
        1: [263, 257, 264, 278, 266],
        3: [239, 249, 240, 266, 254],
        5: [248, 266, 280, 292, 280],
        8: [262, 282, 273, 290, 273],
        10: [265, 296, 276, 284, 280],
        12: [260, 295, 279, 283, 280],
        15: [252, 289, 278, 282, 274],
        20: [270, 279, 279, 282, 285],
        50: [271, 288, 278, 269, 266],
        100: [256, 270, 263, 256, 263],
    }
    X, y, *_ = cifar
    result = select_k(X.astype(np.float64), y, correct, cv=splitters.KFold(5))
    assert_allclose(result.fold_scores * 1000, list(correct.values()))
    assert result.best_k == 10


@pytest.mark.parametrize("X", [TIED, WIDE], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    "cv",
    [
        4,
        "loo",
        splitters.KFold(3, shuffle=True, random_state=0),
        splitters.ShuffleSplit(3, test_size=0.3, random_state=0),
        splitters.TimeSeriesSplit(3),
        [(ROWS[:40], ROWS[30:]), (ROWS[10:], [3, 1, 1]), (ROWS // 2, ROWS[-9:])],
        [(GROUPS > 0, GROUPS == 0)],
    ],
)
def test_any_splitter(X, cv):
    assert_equals_cross_val_score(X, LABELS, cv)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.add(d, 1, out=d) ** -2])
@pytest.mark.parametrize(
    ("y", "scoring"),
    [
        (LABELS, None),
        (LABELS, "neg_log_loss"),
        (LABELS, make_scorer(f1_score, average="macro", pos_label=None)),
        (np.c_[LABELS == "a", LABELS == "b"], None),
        (AMOUNTS, None),
        (AMOUNTS, "neg_mean_squared_error"),
        (AMOUNTS, "neg_mean_absolute_error"),
        (np.c_[AMOUNTS, AMOUNTS**2], "neg_mean_squared_error"),
    ],
)
def test_any_scorer_and_weights(weights, y, scoring):
    assert_equals_cross_val_score(TIED, y, scoring=scoring, weights=weights)


@pytest.mark.parametrize(
    ("X", "params"),
    [
        (TIED, {"metric": "minkowski", "p": 3}),
        (TIED, {"metric": "inner_product"}),
        (WIDE, {"metric": "cosine"}),
        (SMOOTH, {"metric": "canberra"}),
        (sparse.coo_array(SMOOTH), {}),
        (cdist(SMOOTH, SMOOTH), {"metric": "precomputed"}),
        (SMOOTH.tolist(), {"cv": splitters.GroupKFold(3), "groups": GROUPS}),
        (SMOOTH, {"preprocess": StandardScaler()}),
        (SMOOTH, {"preprocess": SelectKBest(k=1), "scoring": "f1_macro"}),
    ],
)
def test_any_input(X, params):
    assert_equals_cross_val_score(X, LABELS, **params)


@pytest.mark.parametrize(
    ("X", "params"),
    [
        (TIED, {"scoring": "neg_mean_squared_error", "weights": "distance"}),
        (TIED, {"scoring": "neg_median_absolute_error"}),
        (sparse.csr_array(SMOOTH), {"scoring": "neg_mean_absolute_error"}),
        (SMOOTH, {"scoring": "neg_mean_absolute_error", "preprocess": StandardScaler()}),
    ],
)
def test_leave_one_out_regression(X, params):
    assert_equals_cross_val_score(X[:14], AMOUNTS[:14], "loo", **params)


def test_a_scorer_sees_the_raw_frame_and_may_ask_about_other_rows():
    frame = pd.DataFrame({"pay": SMOOTH[:, 2], "town": LABELS}, index=ROWS[::-1])
    preprocess = make_column_transformer((StandardScaler(), ["pay"]), (OneHotEncoder(), ["town"]))

    def scorer(model, X, y):
        return ((y - model.predict(X)) * X["pay"]).sum() + model.predict(frame[:2]).sum()

    y = pd.Series(AMOUNTS, frame.index)
    assert_equals_cross_val_score(frame, y, scoring=scorer, preprocess=preprocess)
    assert not hasattr(preprocess, "transformers_")


@pytest.mark.parametrize("X", [TIED, WIDE], ids=["narrow", "wide"])
@pytest.mark.parametrize("scoring", ["accuracy", "f1_micro"])
@pytest.mark.parametrize(("cv", "n_searches"), [(3, 3), ("loo", 1)])
def test_one_search_a_fold(monkeypatch, X, scoring, cv, n_searches):
    asked = []

    class Watched(PatientIndex):
        def search(self, queries, k, **options):
            asked.append(k)
            return super().search(queries, k, **options)

    monkeypatch.setattr("knnkern.selection.folds.Index", Watched)
    monkeypatch.setattr("knnkern.estimators._base.PatientIndex", Watched)
    select_k(X, LABELS, KS, cv, scoring=scoring)
    assert asked == [max(KS)] * n_searches


@pytest.mark.parametrize(
    ("y", "task", "shown"),
    [
        (LABELS, None, "classification, accuracy"),
        (GROUPS[:, None] * 1.0, None, "classification, accuracy"),
        (GROUPS.astype(object), None, "classification, accuracy"),
        (pd.Series(GROUPS, dtype="category"), None, "classification, accuracy"),
        (GROUPS, "regression", "regression, neg_mean_squared_error"),
        (AMOUNTS.tolist(), None, "regression, neg_mean_squared_error"),
    ],
)
def test_the_task_is_inferred_and_shown(y, task, shown):
    assert str(select_k(SMOOTH, y, KS, "loo", task=task)).startswith(shown)


def test_many_whole_numbers_need_a_task():
    X, y = np.arange(202)[:, None], np.arange(202) // 2
    with pytest.raises(ValueError, match=r"101 distinct.*task="):
        select_k(X, y, KS)
    assert select_k(X[:200], y[:200], KS, "loo").task == "classification"
    assert select_k(X, y, KS, task="regression").scoring == "r2"


def test_tied_means_go_to_the_smallest_k():
    scores = np.array([[0.5 + 1e-13], [0.5], [0.5 - 1e-11], [np.nan]])
    assert KSelection(np.array([9, 5, 3, 1]), scores, "classification", "accuracy").best_k == 5


def test_plot_shows_the_means_in_order_of_k():
    result = select_k(SMOOTH, LABELS, KS)
    ax = result.plot(Figure().subplots())
    assert_array_equal(ax.lines[0].get_data(), [[1, 4, 9], result.mean_scores[[1, 0, 2]]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == (result.mean_scores + result.fold_scores.std(axis=1)).max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k_values": []}, "k_values"),
        ({"k_values": 5}, "k_values"),
        ({"k_values": [0]}, "k=0"),
        ({"k_values": [2.5]}, r"k=2\.5"),
        ({"k_values": [True]}, "k=True"),
        ({"k_values": [1, 37], "cv": 4}, "1 to 36.*fold 0.*k=37"),
        ({"k_values": [48], "cv": "loo"}, "1 to 47.*k=48"),
        ({"cv": "all"}, "cv must"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [(ROWS, [])]}, "no test rows"),
        ({"cv": "loo", "groups": GROUPS}, "LeaveOneGroupOut"),
        ({"task": "ranking"}, "task must"),
        ({"task": "regression"}, "numbers"),
        ({"task": "classification", "y": AMOUNTS}, "continuous"),
        ({"y": LABELS[1:]}, "inconsistent"),
        ({"y": None}, "y must"),
        ({"y": [None, *LABELS[1:]]}, "missing"),
        ({"y": [np.nan, *AMOUNTS[1:]]}, "NaN"),
        ({"y": AMOUNTS, "cv": "loo", "scoring": "r2"}, "r2 is NaN"),
        ({"X": np.where(ROWS[:, None] == 40, np.nan, TIED)}, "row 40"),
        ({"X": np.where(ROWS[:, None] == 40, np.nan, WIDE)}, "row 40"),
        ({"X": np.where(ROWS[:, None] == 40, np.nan, TIED), "scoring": "f1_macro"}, "row 40"),
        ({"X": AMOUNTS}, "2-D"),
        ({"scoring": ["accuracy"]}, "one scorer"),
        ({"scoring": lambda model, X, y: {"a": 1}}, "one number"),
        ({"weights": "near"}, "weights"),
        ({"weights": "distance", "metric": "inner_product"}, "negative"),
        ({"metric": "euclidian"}, "euclidian"),
        ({"p": 1}, "minkowski"),
        ({"metric": "minkowski", "p": "1"}, "p"),
        ({"n_threads": 0}, "n_threads"),
        ({"device": "tpu"}, "tpu"),
        ({"device": "cuda", "metric": "canberra"}, "cuda.*canberra"),
    ],
)
@pytest.mark.filterwarnings("ignore:R.2 score")
def test_bad_requests_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        select_k(**{"X": SMOOTH, "y": LABELS, "k_values": [1]} | changes)
