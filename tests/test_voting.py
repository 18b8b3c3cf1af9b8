from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from knnkern._engine import voting
from knnkern._kernels.votes import majority_vote


@pytest.mark.parametrize("shape", [(0, 5), (7, 1), (40, 33), (300, 1000)])
@pytest.mark.parametrize("levels", [1, 4, 10**9])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_nearest_in_matrix_is_a_stable_sort(shape, levels, dtype):
    matrix = np.random.default_rng(0).integers(levels, size=shape).astype(dtype)
    for k in {1, (shape[1] + 1) // 2, shape[1]}:
        distances, indices = voting.nearest_in_matrix(np.asfortranarray(matrix), k)
        assert_array_equal(indices, matrix.argsort(axis=1, kind="stable")[:, :k])
        assert_array_equal(distances, np.sort(matrix, axis=1)[:, :k])


def test_nearest_in_matrix_ranks_infinity_last_and_refuses_nan():
    matrix = np.array([[np.inf, 1, np.inf], [0, 1, np.nan]])
    assert voting.nearest_in_matrix(matrix[:1], 2)[1].tolist() == [[1, 0]]
    with pytest.raises(ValueError, match=r"row 1 .* NaN"):
        voting.nearest_in_matrix(matrix, 1)
    with pytest.raises(ValueError, match="from 1 to 3"):
        voting.nearest_in_matrix(matrix, 4)


@pytest.mark.parametrize("spacing", [1, 10**5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [1, 2, 9])
def test_majority_vote_gives_ties_to_the_smallest(spacing, weighted, k):
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=(200, k)) * spacing
    weights = rng.integers(1, 4, size=codes.shape) if weighted else np.ones_like(codes)
    counts = [Counter(np.repeat(*row)) for row in zip(codes, weights, strict=True)]
    expected = [max(sorted(count), key=count.get) for count in counts]
    winners = majority_vote(codes, 5 * spacing, weights if weighted else None)
    assert_array_equal(winners, expected)


def test_neighbours_at_zero_take_all_the_weight():
    distances = np.array([[0.0, 0.0, 3.0], [1.0, 2.0, 4.0]])
    expected = np.array([[1, 1, 0], [1, 0.5, 0.25]])
    assert_array_equal(voting.inverse_distance_weights(distances), expected)
    ragged = voting.inverse_distance_weights(distances.ravel(), np.array([0, 3, 3, 6, 6]))
    assert_array_equal(ragged, expected.ravel())


def test_ragged_neighbourhoods():
    offsets = np.array([0, 2, 2, 3])
    votes = voting.tally(np.array([1, 1, 0]), 2, offsets=offsets)
    assert votes.tolist() == [[0, 2], [0, 0], [1, 0]]
    targets = np.array([[1, 10], [4, 40], [5, 50]])
    means = voting.mean_target(targets, np.array([2.0, 1.0, 7.0]), offsets)
    assert_allclose(means, [[2, 20], [np.nan, np.nan], [5, 50]])
    assert_allclose(voting.mean_target(targets[:, 0], None, offsets), [2.5, np.nan, 5])


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "i8", "u8", "f8"])
@pytest.mark.parametrize("values", [[0], [1, 0, 2], [5, 2], [-1, 3], [0, 127]])
def test_labels_are_encoded_as_by_unique(values, dtype):
    labels = np.tile(values, 4).astype(dtype)
    expected = np.unique(labels, return_inverse=True)
    for found, wanted in zip(voting.encode_labels(labels), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_vote_refuses_what_would_overrun_its_table():
    with pytest.raises(ValueError, match="class code 3 is not from 0 to 2"):
        majority_vote(np.array([[0, 3]]), 3)
    with pytest.raises(ValueError, match="a weight for each"):
        majority_vote(np.array([[0, 1]]), 3, np.ones(1))
