"""The estimators that take no targets. Pickles name this module, so it must keep its name."""

from sklearn import neighbors

from knnkern.estimators._base import engine_estimator
from knnkern.estimators._search import KSearch, RadiusSearch


@engine_estimator
class NearestNeighbors(KSearch, RadiusSearch, neighbors.NearestNeighbors):
    """Find the k nearest rows, or those within a radius.

    Parameters, attributes and methods are those of `sklearn.neighbors.NearestNeighbors`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [1], [9]]).kneighbors([[8]])
    (array([[1., 7.]]), array([[2, 1]]))
    """


@engine_estimator
class KNeighborsTransformer(KSearch, neighbors.KNeighborsTransformer):
    """Turn rows into a sparse graph of their k nearest fitted rows.

    Parameters, attributes and methods are those of `sklearn.neighbors.KNeighborsTransformer`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [9]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 8., 0.]])
    """


@engine_estimator
class RadiusNeighborsTransformer(RadiusSearch, neighbors.RadiusNeighborsTransformer):
    """Turn rows into a sparse graph of the fitted rows within a radius.

    Parameters, attributes and methods are those of `sklearn.neighbors.RadiusNeighborsTransformer`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit_transform([[0], [1], [9]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """


@engine_estimator
class LocalOutlierFactor(KSearch, neighbors.LocalOutlierFactor):
    """Flag the rows whose surroundings are much sparser than their neighbours'.

    Parameters, attributes and methods are those of `sklearn.neighbors.LocalOutlierFactor`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import LocalOutlierFactor
    >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[0], [1], [2], [50]])
    array([ 1,  1,  1, -1])
    """
