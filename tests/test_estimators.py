"""The estimators give scikit-learn's results, and the engine is what finds them."""

import copy
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import clone, neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

import knnkern
from knnkern import estimators
from knnkern._engine.metrics import ALIASES, METRICS
from knnkern.index import PatientIndex
from tests import oracle

NAMES = [name for name in estimators.__all__ if name[0].isupper()]
PREDICTORS = [name for name in NAMES if name.endswith(("Classifier", "Regressor"))]

rng = np.random.default_rng(0)
ROWS, QUERIES = rng.random((80, 4)), rng.random((15, 4))
LABELS = rng.integers(3, size=(80, 2))
BYTES = rng.integers(256, size=(50, 4), dtype=np.uint8)

UNCOVERED = [
    {"metric": "canberra"},
    {"metric": lambda a, b: np.abs(a - b).max()},
    {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 5)}},
    {"metric_params": {"w": np.array([9.0, 0.1, 1, 3])}},
]


@pytest.fixture
def searches(monkeypatch):
    """The names of the Index methods called so far."""
    calls = []

    class Watched(knnkern.index.PatientIndex):
        def search(self, *args):
            calls.append("search")
            return super().search(*args)

        def search_radius(self, *args):
            calls.append("search_radius")
            return super().search_radius(*args)

    monkeypatch.setattr("knnkern.estimators._base.PatientIndex", Watched)
    return calls


def both(name, **params):
    # Copies, because scikit-learn's classifier writes to its metric_params.
    return [getattr(module, name)(**copy.deepcopy(params)) for module in (knnkern, neighbors)]


def fit_and_answer(model, rows, queries):
    return answer(model.fit(rows, LABELS[: rows.shape[0], 0]), queries)


def answer(model, queries):
    """What each kind of estimator is mainly for, as a dense array."""
    if hasattr(model, "fit_predict"):
        return model.negative_outlier_factor_
    for method in ("predict_proba", "score_samples", "predict", "transform", "kneighbors_graph"):
        if hasattr(model, method):
            result = getattr(model, method)(queries)
            return result.toarray() if sparse.issparse(result) else result


@parametrize_with_checks(
    [getattr(knnkern, name)() for name in NAMES] + [knnkern.LocalOutlierFactor(novelty=True)]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", estimators.__all__)
def test_parameters_are_scikit_learns(name):
    ours, theirs = (
        {key: (p.kind, p.default) for key, p in inspect.signature(item).parameters.items()}
        for item in (getattr(knnkern, name), getattr(neighbors, name))
    )
    if name in NAMES:
        assert ours.pop("device")[1] == "cpu"
        assert issubclass(getattr(knnkern, name), getattr(neighbors, name))
    assert ours == theirs


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("metric", [*METRICS, *ALIASES])
@pytest.mark.filterwarnings("ignore:Duplicate values")
def test_the_engine_runs_for_every_metric(searches, name, metric):
    model = getattr(knnkern, name)(metric=metric, p=3 if metric == "minkowski" else 2)
    fit_and_answer(model, BYTES, BYTES[:3])
    assert searches == ["search_radius" if name.startswith("Radius") else "search"]
    assert (model.metric, model.effective_metric_, model.algorithm) == (metric, metric, "auto")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_neighbours_equal_the_oracle(metric, algorithm):
    p = 3 if metric == "minkowski" else 2
    model = knnkern.NearestNeighbors(metric=metric, p=p, algorithm=algorithm).fit(BYTES)
    distances, indices = oracle.search(BYTES[:9] // 2, BYTES, 5, metric, p)
    assert_array_equal(model.kneighbors(BYTES[:9] // 2)[1], indices)
    assert_allclose(model.kneighbors(BYTES[:9] // 2)[0], distances, rtol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize("params", [{}, {"p": 1}, {"p": None, "metric_params": {"p": 3}}])
def test_results_equal_scikit_learns(searches, name, algorithm, params):
    ours, theirs = both(name, algorithm=algorithm, **params)
    theirs.algorithm = "kd_tree"
    assert_allclose(fit_and_answer(ours, ROWS, QUERIES), fit_and_answer(theirs, ROWS, QUERIES))
    assert len(searches) == 1
    public = [{key for key in vars(model) if key[0] != "_"} for model in (ours, theirs)]
    assert public[0] == public[1] | {"device"}
    assert ours.effective_metric_params_ == theirs.effective_metric_params_


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("weights", ["uniform", None, "distance", lambda d: 1 / (1 + d * d)])
@pytest.mark.parametrize("y", [LABELS[:, 0], LABELS], ids=["one output", "two"])
@pytest.mark.parametrize("queries", [np.vstack([QUERIES, ROWS[:2]]), None], ids=["new", "self"])
def test_predictions_equal_scikit_learns(name, weights, y, queries):
    ours, theirs = (model.fit(ROWS, y) for model in both(name, weights=weights))
    assert_allclose(ours.predict(queries), theirs.predict(queries), strict=True)
    if name.endswith("Classifier"):
        assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


@pytest.mark.parametrize("sort_results", [False, True])
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["new", "self"])
def test_radius_neighbors_come_in_scikit_learns_order(sort_results, queries):
    ours, theirs = (m.fit(ROWS) for m in both("NearestNeighbors", radius=0.4, algorithm="brute"))
    found, expected = (
        m.radius_neighbors(queries, sort_results=sort_results) for m in (ours, theirs)
    )
    for mine, other in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert_allclose(mine, other)
    only_indices = ours.radius_neighbors(queries, return_distance=False)
    assert [list(row) for row in only_indices] == [sorted(row) for row in expected[1]]


@pytest.mark.parametrize(
    ("name", "reach"), [("kneighbors_graph", 3), ("radius_neighbors_graph", 0.4)]
)
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
def test_graphs_equal_scikit_learns(searches, name, reach, mode, include_self):
    ours, theirs = (
        getattr(module, name)(ROWS, reach, mode=mode, include_self=include_self, p=1)
        for module in (knnkern, neighbors)
    )
    assert len(searches) == 1
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


def test_graphs_take_the_engines_own_metrics():
    graph = knnkern.kneighbors_graph([[1], [3], [255]], 1, mode="distance", metric="hamming_bits")
    assert (graph.indices.tolist(), graph.data.tolist()) == ([1, 0, 1], [1, 1, 6])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("params", UNCOVERED)
def test_other_metrics_go_to_scikit_learn(searches, name, params):
    ours, theirs = both(name, **params)
    if name.startswith("Radius"):
        ours.radius = theirs.radius = 1.5
    assert_allclose(fit_and_answer(ours, ROWS, QUERIES), fit_and_answer(theirs, ROWS, QUERIES))
    assert not searches


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("metric", "rows", "queries"),
    [
        ("euclidean", sparse.csr_array(ROWS), sparse.csr_array(QUERIES)),
        ("euclidean", sparse.csr_array(ROWS), QUERIES),
        ("euclidean", ROWS, sparse.csr_array(QUERIES)),
        ("precomputed", cdist(ROWS, ROWS), cdist(QUERIES, ROWS)),
    ],
)
def test_sparse_and_precomputed_input_is_honoured(name, metric, rows, queries):
    expected = fit_and_answer(getattr(neighbors, name)(), ROWS, QUERIES)
    assert_allclose(fit_and_answer(getattr(knnkern, name)(metric=metric), rows, queries), expected)


def test_fitting_on_a_tree_or_an_estimator():
    tree = neighbors.KDTree(ROWS, metric="manhattan")
    found = knnkern.NearestNeighbors().fit(tree).kneighbors(QUERIES)
    assert_array_equal(found[1], tree.query(QUERIES, 5)[1])
    found = knnkern.NearestNeighbors().fit(knnkern.NearestNeighbors().fit(ROWS)).kneighbors(QUERIES)
    assert_array_equal(found[1], oracle.search(QUERIES, ROWS, 5, "euclidean", 2)[1])


@pytest.mark.parametrize(
    ("params", "rows", "named"),
    [
        ({}, sparse.csr_array(ROWS), "sparse input"),
        ({}, neighbors.KDTree(ROWS), "a tree"),
        ({"metric": "canberra"}, ROWS, "canberra"),
        ({"metric": "precomputed"}, cdist(ROWS, ROWS), "precomputed"),
        (UNCOVERED[-1], ROWS, "'w'"),
    ],
)
def test_cuda_never_moves_to_scikit_learn(params, rows, named):
    with pytest.raises(ValueError, match=f"device='cuda'.*{named}"):
        knnkern.NearestNeighbors(device="cuda", **params).fit(rows)


def test_cuda_refuses_sparse_queries_and_a_model_fitted_by_scikit_learn():
    for rows, queries in [(ROWS, sparse.csr_array(QUERIES)), (sparse.csr_array(ROWS), QUERIES)]:
        model = knnkern.NearestNeighbors().fit(rows).set_params(device="cuda")
        with pytest.raises(ValueError, match="device='cuda' does not support"):
            model.kneighbors(queries)


@pytest.mark.parametrize(
    ("n_jobs", "n_threads"), [(None, None), (3, 3), (-1, 8), (-2, 7), (-99, 1)]
)
def test_settings_reach_the_index(monkeypatch, n_jobs, n_threads):
    seen = {}

    def record(rows, **options):
        seen.update(options)
        return PatientIndex(rows)

    monkeypatch.setattr("knnkern.estimators._routing.resolve_threads", lambda: 8)
    monkeypatch.setattr("knnkern.estimators._base.PatientIndex", record)
    model = knnkern.NearestNeighbors(n_jobs=n_jobs, device="cuda", algorithm="brute").fit(ROWS)
    assert (seen["n_threads"], seen["device"], seen["algorithm"]) == (n_threads, "cuda", "brute")
    model.set_params(n_jobs=5, device="cpu").kneighbors(QUERIES)
    assert (seen["n_threads"], seen["device"]) == (5, "cpu")


def test_a_subclass_written_for_scikit_learn_still_works(searches):
    class Nearest(knnkern.KNeighborsClassifier):
        def __init__(self, metric="l1"):
            super().__init__(1, metric=metric)

        def kneighbors(self, X=None, n_neighbors=None, return_distance=True):
            return super().kneighbors(X[::-1], n_neighbors, return_distance)

    predicted = clone(Nearest()).fit(ROWS, LABELS).predict(ROWS)
    assert_array_equal(predicted, LABELS[::-1])
    assert searches == ["search"]
