"""Race the estimators and select_k against scikit-learn, and print a Markdown table.

Usage: python -m asv_bench.race_estimators [--data cifar10_cs231n.npz] [--repeats N]
"""

import argparse
import os
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import sklearn
from sklearn import neighbors
from sklearn.datasets import load_iris, make_classification
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import knnkern
from knnkern._engine.threads import resolve_threads
from knnkern._kernels import active

# OpenMP and BLAS threads spin for a while after a call, on the cores that the next side needs.
SETTLE_SECONDS = 0.3
# A side that has taken this long is not repeated: noise is a small share of its time.
ENOUGH_SECONDS = 10
CIFAR_K = [1, 3, 5, 8, 10, 12, 15, 20, 50, 100]
IRIS_K = range(1, 16)


def grid_search(X, y):
    grid = {"n_neighbors": CIFAR_K}
    search = GridSearchCV(neighbors.KNeighborsClassifier(), grid, cv=KFold(5), refit=False)
    return search.fit(X, y).cv_results_["mean_test_score"]


def score_loop(X, y):
    models = map(neighbors.KNeighborsClassifier, IRIS_K)
    return [cross_val_score(model, X, y, cv=10).mean() for model in models]


def select_k(X, y, k_values, cv):
    return knnkern.select_k(X, y, k_values, cv=cv).mean_scores


def fit_predict(module, X, y, queries):
    return module.KNeighborsClassifier().fit(X, y).predict(queries)


def races(cifar_path):
    """Yield (work, peer, target, scikit-learn's call, knnkern's call)."""
    X, y = load_iris(return_X_y=True)
    sides = partial(score_loop, X, y), partial(select_k, X, y, IRIS_K, 10)
    yield "`select_k`, iris, k = 1 to 15, ten folds", "a loop of `cross_val_score`", 30, *sides

    X, y = make_classification(20000, 10, n_informative=10, n_redundant=0, random_state=0)
    tables = {"a table of 15000 x 10": (X[:15000], y[:15000], X[15000:])}
    if cifar_path is not None:
        with np.load(cifar_path) as cifar:
            X, queries = (cifar[name].reshape(-1, 3072) for name in ("X_train", "X_test"))
            y = cifar["y_train"]
        tables["CIFAR-10 as uint8"] = X, y, queries
        X = X.astype(np.float64)
        tables["CIFAR-10 as float64"] = X, y, queries.astype(np.float64)
        sides = partial(grid_search, X, y), partial(select_k, X, y, CIFAR_K, KFold(5))
        yield "`select_k`, CIFAR-10 as float64, ten k, five folds", "`GridSearchCV`", 50, *sides

    for name, (X, y, queries) in tables.items():
        sides = [partial(fit_predict, module, X, y, queries) for module in (neighbors, knnkern)]
        yield f"`fit` plus `predict` on {len(queries)} rows, {name}", "default settings", 4, *sides
        models = [module.KNeighborsClassifier().fit(X, y) for module in (neighbors, knnkern)]
        sides = [partial(model.predict, queries[:1]) for model in models]
        yield f"`predict` on one row, {name}", "default settings", 3, *sides


def measure(call, repeats):
    """The call's answer and its best time in seconds, looped where it is quick."""
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    answer = call()
    first = time.perf_counter() - start
    repeats = min(repeats, int(ENOUGH_SECONDS / first))
    number = max(1, int(0.1 / first))
    times = timeit.repeat(call, number=number, repeat=repeats)
    return answer, min([first, *(seconds / number for seconds in times)])


def main():
    folder = os.environ.get("KNNKERN_DATA")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(folder, "cifar10_cs231n.npz") if folder else None,
        help="CIFAR-10 as .npz; by default from $KNNKERN_DATA, else those races are left out",
    )
    parser.add_argument("--repeats", type=int, default=5, help="times are the best of this many")
    options = parser.parse_args()
    print(
        f"scikit-learn {sklearn.__version__}; knnkern on {active.ISA}, {resolve_threads()} threads"
    )
    print("\n| Work | Against | scikit-learn | knnkern | Speed-up | Target | Equal answers |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for work, peer, target, *calls in races(options.data):
        (expected, theirs), (found, ours) = (measure(call, options.repeats) for call in calls)
        equal = np.isclose(found, expected, rtol=1e-12)
        print(
            f"| {work} | {peer} | {theirs * 1e3:.3f} ms | {ours * 1e3:.3f} ms "
            f"| {theirs / ours:.1f}x | {target}x | {equal.sum()} of {equal.size} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
