import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import assert_same

# Correct of 500 for k = 1, 5 and 10. The L2 counts are those published for Stanford's CS231n.
CIFAR_COUNTS = {"l2": [137, 139, 141], "l1": [145, 151, 139], "cosine": [141, 132, 138]}


@pytest.mark.parametrize("metric", CIFAR_COUNTS)
def test_cifar_counts_from_any_dtype(cifar, metric):
    train, labels, test, truth = cifar
    found = knnkern.Index(train, metric).search(test, 10)
    votes = labels[found[1]][:, :, None] == np.arange(10)
    counts = [np.sum(votes[:, :k].sum(axis=1).argmax(axis=1) == truth) for k in (1, 5, 10)]
    assert counts == CIFAR_COUNTS[metric]
    for dtype in np.float32, np.float64:
        assert_same(knnkern.search(test.astype(dtype), train.astype(dtype), 10, metric), found)


@pytest.fixture(scope="module", params=["l2", "l1", "cosine"])
def standardised_cifar(request, cifar):
    train, _, test, _ = cifar
    data, queries = ((rows - np.float32(120.7)) / np.float32(64.1) for rows in (train, test[:200]))
    return request.param, data, queries, oracle.search(queries[::70], data, 10, request.param)


def test_cifar_as_general_floats(standardised_cifar):
    metric, data, queries, expected = standardised_cifar
    found = knnkern.Index(data, metric).search(queries, 10)
    assert_same([part[::70] for part in found], expected)


def test_sift_ground_truth(isa, data_dir):
    with np.load(data_dir / "sift10k.npz") as file:
        sift = dict(file)
    index = knnkern.Index(sift["base"], "sqeuclidean")
    distances, indices = index.search(sift["heldout_queries"], 100)
    np.testing.assert_array_equal(distances, sift["heldout_sqdist"])
    np.testing.assert_array_equal(indices, sift["heldout_groundtruth"])

    # The published lists break ties another way: 8 of their ids differ, at equal distances.
    distances, indices = index.search(sift["queries"], 100)
    gaps = sift["base"][sift["groundtruth"]].astype(int) - sift["queries"][:, None]
    np.testing.assert_array_equal(distances, (gaps**2).sum(axis=2))
    assert np.count_nonzero(indices != sift["groundtruth"]) == 8


@pytest.mark.parametrize("metric", ["l2", "l1", "chebyshev", "cosine", "hamming"])
def test_letter_with_its_many_ties(data_dir, metric):
    with np.load(data_dir / "letter.npz") as file:
        data = file["X"]
    rows = np.arange(0, 20000, 500)
    matrix = oracle.distances(data[rows], data, metric)
    matrix[np.arange(len(rows)), rows] = np.nan
    for algorithm in ["auto", "brute"] + ["kd_tree"] * (metric != "hamming"):
        index = knnkern.Index(data, metric, algorithm=algorithm)
        assert_same(index.search(None, 25, rows=rows), oracle.nearest(matrix, 25))
