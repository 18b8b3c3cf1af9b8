"""An index that is given many queries changes its form, and never its answers."""

import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import assert_same


def first_segment(index):
    return index._snapshot.segments[0]


def low_rank(rng, n_rows, n_features, rank):
    return rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_features))


def assert_right_without_every_seventh_row(index, queries, data, metric):
    matrix = oracle.distances(queries[::400], data, metric)
    matrix[:, ::7] = np.nan
    expected = oracle.nearest(matrix, 5)
    assert_same([part[::400] for part in index.search(queries, 5)], expected)
    assert_same(index.search(queries[:1], 5), [part[:1] for part in expected])
    radii = expected[0][:, -1]
    assert_same(index.search_radius(queries[::400], radii), oracle.within(matrix, radii))


@pytest.mark.parametrize(
    ("dtype", "metric"), [("uint8", "euclidean"), ("float32", "sqeuclidean"), ("float32", "cosine")]
)
def test_correlated_data_gets_principal_components(dtype, metric):
    rng = np.random.default_rng(0)
    rows = low_rank(rng, 24_000, 512, 8) * 8 + rng.normal(size=(24_000, 512))
    rows = (rows + 128).clip(0, 255).astype(dtype) if dtype == "uint8" else rows.astype(dtype)
    data, queries = np.split(rows, [18_000])
    index = knnkern.Index(data, metric)
    index.remove(np.arange(0, len(data), 7))
    index.search(queries[:50], 5)
    assert first_segment(index).components is None
    assert_right_without_every_seventh_row(index, queries, data, metric)
    assert first_segment(index).components is not None
    assert first_segment(index).store.codes is None


def test_isotropic_data_keeps_its_codes():
    data = np.random.default_rng(1).standard_normal((10_000, 256), np.float32)
    index = knnkern.Index(data)
    index.search(data, 1)
    assert first_segment(index).components is None


def test_a_tree_is_planted_once_queries_repay_it(monkeypatch):
    monkeypatch.setattr(knnkern.Index, "_expected_queries", 10)
    data, queries = np.split(low_rank(np.random.default_rng(2), 46_000, 6, 2), [40_000])
    index = knnkern.Index(data)
    index.remove(np.arange(0, len(data), 7))
    assert not first_segment(index).rows_visited
    assert_right_without_every_seventh_row(index, queries, data, "euclidean")
    assert first_segment(index).rows_visited


@pytest.mark.parametrize("n_features", [2, 40])
def test_an_estimator_builds_only_what_its_queries_repay(n_features):
    data, queries = np.split(np.random.default_rng(3).normal(size=(23_000, n_features)), [20_000])
    pytest.importorskip("sklearn")
    model = knnkern.NearestNeighbors(n_neighbors=3).fit(data)
    forms = []
    for n_queries in 1, 20, 3000:
        found = model.kneighbors(queries[:n_queries])
        assert_same([part[:20] for part in found], oracle.search(queries[:n_queries][:20], data, 3))
        segment = first_segment(model._index())
        forms.append((segment.store.codes is not None, bool(segment.rows_visited)))
    assert forms == [(False, False), (True, False), (True, n_features == 2)]
