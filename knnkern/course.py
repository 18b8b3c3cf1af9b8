"""The two nearest-neighbour classifiers that courses teach, on the engine."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knnkern._engine.inputs import as_matrix, check_k
from knnkern._engine.metrics import resolve_metric
from knnkern._engine.voting import encode_labels, nearest_in_matrix
from knnkern._kernels.votes import majority_vote
from knnkern.index import PatientIndex
from knnkern.pairwise import pairwise_distances

__all__ = ["KNN", "KNearestNeighbor"]

_RUNG_BY_LOOPS = {0: "numpy_no_loops", 1: "numpy_one_loop", 2: "numpy_two_loops"}


class _Classifier:
    """Training rows, their labels, and the vote among them."""

    X_train: NDArray[Any]
    y_train: NDArray[Any]
    _index: PatientIndex

    def _store(self, X: ArrayLike, y: ArrayLike, metric: str) -> None:
        rows, labels = as_matrix(X, "X"), np.asarray(y)
        if labels.shape not in {(len(rows),), (len(rows), 1)}:
            raise ValueError(
                f"y of shape {labels.shape} does not fit X of shape {rows.shape}; "
                "pass one label for each row"
            )
        labels = labels.ravel()
        try:
            classes, codes = encode_labels(labels)
            complete = classes.dtype.kind in "iu" or (classes == classes).all()
        except TypeError:
            complete = False
        if not complete:
            raise ValueError(
                "y has missing labels, or mixes labels that cannot be ordered; "
                "drop those rows, or convert every label to one type"
            )
        self._index = PatientIndex(rows, metric=metric)
        self.X_train, self.y_train, self._classes, self._codes = rows, labels, classes, codes

    def _check_trained(self) -> None:
        if not hasattr(self, "_index"):
            method = "train" if hasattr(self, "train") else "fit"
            raise ValueError(f"{type(self).__name__} has no training rows; call {method}(X, y)")

    def _nearest(self, X: ArrayLike, k: int) -> NDArray[np.int64]:
        return self._index.search(as_matrix(X, "X", self.X_train.shape), k)[1]

    def _vote(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        return self._classes[majority_vote(self._codes.take(indices), len(self._classes))]


class KNearestNeighbor(_Classifier):
    """An L2 classifier whose distances can also be computed with two loops, one or none.

    Labels may be of any type that sorts. A tied vote goes to the smallest label.

    Attributes
    ----------
    X_train : ndarray of shape (n_train, n_features)
    y_train : ndarray of shape (n_train,)

    Examples
    --------
    >>> from knnkern.course import KNearestNeighbor
    >>> classifier = KNearestNeighbor()
    >>> classifier.train([[0, 0], [3, 4], [6, 8]], ["near", "far", "far"])
    >>> classifier.predict([[0, 1], [5, 5]]).tolist()
    ['near', 'far']
    >>> dists = classifier.compute_distances_two_loops([[0, 0]])
    >>> dists
    array([[ 0.,  5., 10.]])
    >>> classifier.predict_labels(dists, k=3).tolist()
    ['far']
    """

    def train(self, X: ArrayLike, y: ArrayLike) -> None:
        """Remember the rows `X`, of shape (n_train, n_features), and their labels `y`."""
        self._store(X, y, "euclidean")

    def predict(self, X: ArrayLike, k: int = 1, num_loops: int | None = None) -> NDArray[Any]:
        """Label each row of `X` by a vote of its `k` nearest training rows.

        Parameters
        ----------
        X : array-like of shape (n_test, n_features)
        k : int, default=1
        num_loops : {None, 0, 1, 2}, default=None
            None searches with the engine. A number picks the NumPy version with that many loops.

        Returns
        -------
        ndarray of shape (n_test,)
        """
        self._check_trained()
        if num_loops is None:
            return self._vote(self._nearest(X, k))
        check_k(k, len(self.X_train))
        return self.predict_labels(self._loop_distances(X, num_loops), k)

    def compute_distances_two_loops(self, X: ArrayLike) -> NDArray[np.float64]:
        """The (n_test, n_train) L2 distances, one pair of rows at a time."""
        return self._loop_distances(X, 2)

    def compute_distances_one_loop(self, X: ArrayLike) -> NDArray[np.float64]:
        """The (n_test, n_train) L2 distances, one row of `X` at a time."""
        return self._loop_distances(X, 1)

    def compute_distances_no_loops(self, X: ArrayLike) -> NDArray[np.float64]:
        """The (n_test, n_train) L2 distances from one matrix product, which loses some digits."""
        return self._loop_distances(X, 0)

    def predict_labels(self, dists: ArrayLike, k: int = 1) -> NDArray[Any]:
        """Label each row of the (n_test, n_train) matrix `dists` by a vote of its `k` nearest."""
        self._check_trained()
        if np.shape(dists)[1:] != (len(self.y_train),):
            raise ValueError(
                f"dists must have shape (n_test, {len(self.y_train)}), with a column for each "
                f"training row; got shape {np.shape(dists)}"
            )
        matrix = as_matrix(dists, "dists", like=np.shape(dists))
        return self._vote(nearest_in_matrix(matrix, k)[1])

    def _loop_distances(self, X: ArrayLike, num_loops: int) -> NDArray[np.float64]:
        self._check_trained()
        if num_loops not in _RUNG_BY_LOOPS:
            raise ValueError(
                f"num_loops must be 0, 1, 2, or None for the engine; got {num_loops!r}"
            )
        # Imported here because the ladder loads Numba.
        from knnkern.loops import RUNGS

        return RUNGS[_RUNG_BY_LOOPS[num_loops]](X, self.X_train, "euclidean")


class KNN(_Classifier):
    """A classifier with a fixed k and a choice of metric.

    Labels may be of any type that sorts. A tied vote goes to the smallest label.

    Parameters
    ----------
    k : int, default=3
        The number of neighbours that vote.
    distance_metric : str, default="euclidean"
        Any metric of `knnkern.Index`.

    Examples
    --------
    >>> from knnkern.course import KNN
    >>> model = KNN(k=1, distance_metric="manhattan").fit([[0, 0], [3, 4]], [7, -1])
    >>> model.predict([[1, 0], [3, 3]])
    array([ 7, -1])
    >>> model.compute_distances([1, 0])
    array([1., 6.])
    """

    def __init__(self, k: int = 3, distance_metric: str = "euclidean") -> None:
        resolve_metric(distance_metric)
        self.k = check_k(k, None)
        self.distance_metric = distance_metric

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows `X`, of shape (n_train, n_features), and their labels `y`."""
        self._store(X, y, self.distance_metric)
        self._index_metric = self.distance_metric
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Label each row of `X` by a vote of its `k` nearest training rows."""
        self._check_trained()
        if self.distance_metric != self._index_metric:
            self.fit(self.X_train, self.y_train)
        return self._vote(self._nearest(X, self.k))

    def compute_distances(self, x: ArrayLike) -> NDArray[np.float64]:
        """The distance from the one point `x` to each training row."""
        self._check_trained()
        point = np.atleast_2d(x)
        if len(point) != 1:
            raise ValueError(
                f"x must be one point, of shape {self.X_train.shape[1:]}; got shape {np.shape(x)}. "
                "Use knnkern.pairwise_distances for several"
            )
        return pairwise_distances(point, self.X_train, metric=self.distance_metric)[0]
