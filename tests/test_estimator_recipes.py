"""The estimators inside other scikit-learn and imbalanced-learn tools."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knnkern

X, y = make_blobs([50, 25, 15], n_features=3, cluster_std=6, random_state=0)


def tsne(module):
    embed = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
    return make_pipeline(module.KNeighborsTransformer(n_neighbors=16), embed).fit_transform(X)


def isomap(module):
    embed = Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense")
    return make_pipeline(module.KNeighborsTransformer(n_neighbors=10), embed).fit_transform(X)


def spectral(module):
    cluster = SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0)
    return make_pipeline(module.KNeighborsTransformer(n_neighbors=10), cluster).fit_predict(X)


def dbscan(module):
    cluster = DBSCAN(eps=6, metric="precomputed")
    return make_pipeline(module.RadiusNeighborsTransformer(radius=6), cluster).fit_predict(X)


def smote(module):
    sampler = SMOTE(k_neighbors=module.NearestNeighbors(n_neighbors=6), random_state=0)
    return sampler.fit_resample(X, y)[0]


@pytest.mark.parametrize("recipe", [tsne, isomap, spectral, dbscan, smote])
@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_recipes_give_scikit_learns_result(recipe):
    result = recipe(knnkern)
    assert len(np.unique(result)) > 1
    assert_allclose(result, recipe(neighbors), atol=1e-9)


def test_each_row_is_its_own_first_neighbour_as_umap_wants():
    model = knnkern.NearestNeighbors().fit(X)
    assert_array_equal(model.kneighbors(X)[1][:, 0], np.arange(len(X)))


def test_grid_search_over_a_pipeline_in_worker_processes():
    grid = {"kneighborsclassifier__n_neighbors": [1, 7], "kneighborsclassifier__p": [1, 2]}
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), module.KNeighborsClassifier()), grid, n_jobs=n_jobs
        ).fit(X, y)
        for module, n_jobs in [(knnkern, 2), (neighbors, 1)]
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
