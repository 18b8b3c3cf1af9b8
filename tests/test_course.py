import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from knnkern._engine.metrics import ALIASES, METRICS
from knnkern.course import KNN, KNearestNeighbor
from tests import oracle

rng = np.random.default_rng(0)
ROWS = rng.integers(256, size=(60, 7), dtype=np.uint8)
QUERIES = rng.integers(256, size=(25, 7), dtype=np.uint8)
CODES = rng.integers(3, size=60)


def expected_labels(labels, k, metric="euclidean"):
    counts = [Counter(labels[row]) for row in oracle.search(QUERIES, ROWS, k, metric, 2)[1]]
    return [max(sorted(count), key=count.get) for count in counts]


def trained(labels=CODES):
    classifier = KNearestNeighbor()
    classifier.train(ROWS, labels)
    return classifier


@pytest.mark.parametrize("num_loops", [None, 0, 1, 2])
@pytest.mark.parametrize("classes", [["b", "c", "a"], [-1, 10**9, 0], [0.5, 2.0, -3.0]])
def test_every_version_predicts_alike(num_loops, classes):
    labels = np.array(classes)[CODES]
    for k in (1, 4):
        predicted = trained(labels).predict(QUERIES, k=k, num_loops=num_loops)
        assert_array_equal(predicted, expected_labels(labels, k))


@pytest.mark.parametrize("version", ["two_loops", "one_loop", "no_loops"])
def test_distances_do_not_wrap_around(version):
    classifier = trained()
    dists = getattr(classifier, f"compute_distances_{version}")(QUERIES)
    assert_allclose(dists, oracle.distances(QUERIES, ROWS))
    assert_array_equal(classifier.predict_labels(dists, k=2), expected_labels(CODES, 2))
    assert_array_equal(classifier.X_train, ROWS)
    assert_array_equal(classifier.y_train, CODES)


@pytest.mark.parametrize("metric", [*METRICS, *ALIASES])
def test_knn_takes_every_metric(metric):
    model = KNN(k=4, distance_metric=metric).fit(ROWS, CODES)
    name = ALIASES.get(metric, metric)
    assert_array_equal(model.predict(QUERIES), expected_labels(CODES, 4, name))
    assert_allclose(model.compute_distances(QUERIES[0]), oracle.distances(QUERIES, ROWS, name)[0])


def test_knn_follows_its_attributes_and_pickles():
    model = KNN().fit(ROWS, CODES[:, None])
    model.k, model.distance_metric = 5, "chebyshev"
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict(QUERIES), expected_labels(CODES, 5, "chebyshev"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KNN(distance_metric="euclidian"), "euclidian.*manhattan"),
        (lambda: KNN(k=0), "k=0"),
        (lambda: KNN().predict(QUERIES), r"call fit\("),
        (lambda: KNearestNeighbor().predict(QUERIES), r"call train\("),
        (lambda: KNN().fit(ROWS, CODES[1:]), r"\(59,\).*\(60, 7\)"),
        (lambda: KNN().fit([[0], [1]], ["a", None]), "missing labels"),
        (lambda: KNN().fit([[0], [1]], [1, np.nan]), "missing labels"),
        (lambda: KNN().fit(ROWS, CODES).compute_distances(QUERIES), "one point"),
        (lambda: trained().predict(QUERIES, k=61), "1 to 60"),
        (lambda: trained().predict(QUERIES, k=61, num_loops=0), "1 to 60"),
        (lambda: trained().predict(QUERIES, num_loops=3), "num_loops"),
        (lambda: trained().predict(QUERIES[:, :3]), "columns"),
        (lambda: trained().predict_labels(np.zeros((60, 25))), r"\(n_test, 60\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("metric", "counts"),
    [("euclidean", [137, 139, 141]), ("manhattan", [145, 151, 139]), ("cosine", [141, 132, 138])],
)
def test_cifar_counts(cifar, metric, counts):
    X_train, y_train, X_test, y_test = cifar
    predictions = [KNN(k, metric).fit(X_train, y_train).predict(X_test) for k in (1, 5, 10)]
    assert [(predicted == y_test).sum() for predicted in predictions] == counts
