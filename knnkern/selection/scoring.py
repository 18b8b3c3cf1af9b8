"""Scoring every k from one fold's neighbours: the answer for k is the first k of them."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from knnkern.estimators._predict import means, weigh, winners
from knnkern.selection.folds import Fold

# Scores that are a mean over rows. Calling a scorer takes longer than a small fold's search.
ROW_SCORES: dict[tuple[str, str], Callable[[Any, Any], NDArray[Any]]] = {
    ("classification", "accuracy"): np.equal,
    ("regression", "neg_mean_squared_error"): lambda y, guess: -np.square(y - guess),
    ("regression", "neg_mean_absolute_error"): lambda y, guess: -np.abs(y - guess),
}


def predictions(
    fold: Fold, k_values: Sequence[int], weights: Any, targets: NDArray[Any], n_classes: int | None
) -> NDArray[Any]:
    """The (n_k, n_test) predictions from the training rows' targets, or their class codes."""
    results = []
    for k in k_values:
        near = weigh(_first(fold, k), weights)
        results.append(winners(near, targets, n_classes) if n_classes else means(near, targets))
    return np.array(results)


def _first(fold: Fold, k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    # A copy, because a function given as `weights` may write to its argument.
    return fold.distances[:, :k].copy(), fold.indices[:, :k]


def scorer_scores(fold: Fold, k_values: Sequence[int], scorer: Any, y_test: Any) -> list[float]:
    """Call `scorer` for each k, on an estimator that already knows the test rows' neighbours."""
    model = fold.model
    search = type(model).kneighbors

    def kneighbors(X: Any = None, n_neighbors: Any = None, return_distance: bool = True) -> Any:
        if X is fold.queries and n_neighbors is None and return_distance:
            return _first(fold, model.n_neighbors)
        return search(model, X, n_neighbors, return_distance)

    def transform(X: Any) -> Any:
        return fold.queries if X is fold.X_test else fold.preprocess.transform(X)

    estimator = model
    if fold.preprocess is not None:
        estimator = make_pipeline(FunctionTransformer(transform), model)
    model.kneighbors = kneighbors
    scores = []
    for k in k_values:
        model.n_neighbors = k
        scores.append(scorer(estimator, fold.X_test, y_test))
    del model.kneighbors
    if not all(isinstance(score, Real) for score in scores):
        raise ValueError(f"scoring must give one number; got {scores[0]!r}")
    return scores
