"""The classifiers and regressors. Pickles name this module, so it must keep its name."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import neighbors

from knnkern.estimators._base import engine_estimator
from knnkern.estimators._predict import means, shares, weigh, winners
from knnkern.estimators._search import KSearch, RadiusSearch


def _outputs(model: Any) -> list[tuple[NDArray[Any], NDArray[np.intp]]]:
    """The classes of each of a classifier's outputs, and the fitted rows' positions in them."""
    if model.outputs_2d_:
        return list(zip(model.classes_, model._targets().T, strict=True))
    return [(model.classes_, model._targets())]


def _as_fitted(model: Any, labels: list[NDArray[Any]]) -> NDArray[Any]:
    return np.stack(labels, axis=1) if model.outputs_2d_ else labels[0]


@engine_estimator
class KNeighborsClassifier(KSearch, neighbors.KNeighborsClassifier):
    """Classify by a vote of the k nearest rows; a tied vote goes to the smallest label.

    Parameters, attributes and methods are those of `sklearn.neighbors.KNeighborsClassifier`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [8]]).tolist()
    ['a', 'b']
    """

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row of `X`; with None, of each fitted row from the others."""
        near = weigh(self.kneighbors(X), self.weights)
        labels = [classes[winners(near, codes, len(classes))] for classes, codes in _outputs(self)]
        return _as_fitted(self, labels)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, as (n_queries, n_classes); a list for several outputs."""
        near = weigh(self.kneighbors(X), self.weights)
        results = [shares(near, codes, len(classes)) for classes, codes in _outputs(self)]
        return results if self.outputs_2d_ else results[0]


@engine_estimator
class KNeighborsRegressor(KSearch, neighbors.KNeighborsRegressor):
    """Predict the mean target of the k nearest rows.

    Parameters, attributes and methods are those of `sklearn.neighbors.KNeighborsRegressor`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def predict(self, X: Any) -> NDArray[Any]:
        """The target of each row of `X`; with None, of each fitted row from the others."""
        return means(weigh(self.kneighbors(X), self.weights), self._targets())


@engine_estimator
class RadiusNeighborsClassifier(RadiusSearch, neighbors.RadiusNeighborsClassifier):
    """Classify by a vote of the rows within a radius; a tied vote goes to the smallest label.

    Parameters, attributes and methods are those of `sklearn.neighbors.RadiusNeighborsClassifier`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(1.5, outlier_label="most_frequent")
    >>> model.fit([[0], [1], [5]], [3, 3, 4]).predict([[4], [100]])
    array([4, 3])
    """

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row of `X`; with None, of each fitted row from the others."""
        results = self.predict_proba(X)
        labels = []
        for output, (classes, _) in enumerate(_outputs(self)):
            result = results[output] if self.outputs_2d_ else results
            labels.append(classes[result.argmax(axis=1)])
            voteless = ~result.any(axis=1)
            if voteless.any():
                labels[-1][voteless] = self._outlier_labels(voteless)[output]
        return _as_fitted(self, labels)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, as (n_queries, n_classes); a list for several outputs."""
        distances, indices = self.radius_neighbors(X, sort_results=True)
        near = weigh((distances, indices), self.weights)
        alone = np.array([len(found) == 0 for found in indices])
        results = []
        for output, (classes, codes) in enumerate(_outputs(self)):
            results.append(shares(near, codes, len(classes)))
            if alone.any():
                label = self._outlier_labels(alone)[output]
                results[-1][alone] = classes == label
                if label not in classes:
                    warnings.warn(
                        f"Outlier label {label} is not in training classes, so every class "
                        "probability of an outlier is 0",
                        stacklevel=2,
                    )
        return results if self.outputs_2d_ else results[0]

    def _outlier_labels(self, outliers: NDArray[np.bool_]) -> Any:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(outliers)!r}; "
                "raise the radius, or set outlier_label"
            )
        return self.outlier_label_


@engine_estimator
class RadiusNeighborsRegressor(RadiusSearch, neighbors.RadiusNeighborsRegressor):
    """Predict the mean target of the rows within a radius, or NaN where there are none.

    Parameters, attributes and methods are those of `sklearn.neighbors.RadiusNeighborsRegressor`,
    with `device` ("cpu" or "cuda") added. `n_jobs=None` uses the available cores.

    Examples
    --------
    >>> from knnkern import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(1.0).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def predict(self, X: Any) -> NDArray[Any]:
        """The target of each row of `X`; with None, of each fitted row from the others."""
        return means(
            weigh(self.radius_neighbors(X, sort_results=True), self.weights), self._targets()
        )
