"""What every library in the race looks like, and knnkern in that form."""

import importlib
from typing import Any, ClassVar

import numpy as np

from asv_bench.benchmarks.synthetic import N_CLASSES, Matrix
from asv_bench.race.cases import Case

SEARCHES = frozenset({"index", "search", "built", "single", "self", "KNearestNeighbor", "KNN"})


def vote(neighbor_labels: Matrix) -> Matrix:
    """The commonest label in each row; the smallest on a tie."""
    n_queries = len(neighbor_labels)
    cells = neighbor_labels + N_CLASSES * np.arange(n_queries)[:, None]
    counts = np.bincount(cells.ravel(), minlength=n_queries * N_CLASSES)
    return counts.reshape(n_queries, N_CLASSES).argmax(axis=1)


class Entrant:
    """One library at one setting. Only the constructor is never timed.

    `search` returns (distances or any increasing function of them, indices).
    """

    name: ClassVar[str]
    # Imported once by the library's process; the first is `self.library`.
    modules: ClassVar[tuple[str, ...]]
    metrics: ClassVar[frozenset[str]]
    interfaces: ClassVar[frozenset[str]] = SEARCHES
    is_tree: ClassVar[bool] = False

    def __init__(self, case: Case, threads: int) -> None:
        self.case, self.metric, self.threads = case, case.metric, threads
        self.library: Any = importlib.import_module(self.modules[0])

    @classmethod
    def accepts(cls, case: Case) -> bool:
        return case.metric in cls.metrics and case.interface in cls.interfaces

    def build(self, data: Matrix) -> None:
        raise NotImplementedError

    def search(self, queries: Matrix, k: int) -> Any:
        raise NotImplementedError

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        raise NotImplementedError

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        raise NotImplementedError

    def estimator(self, name: str, k: int) -> Any:
        raise NotImplementedError

    def convert(self, rows: Matrix) -> Matrix:
        """The rows in the dtype and layout that the library is fastest on."""
        return rows

    def fit_and_ask(self, name: str, queries: Matrix, data: Matrix, labels: Matrix, k: int) -> Any:
        model = self.estimator(name, k).fit(self.convert(data), labels)
        ask = model.kneighbors if name == "NearestNeighbors" else model.predict
        return ask(self.convert(queries))

    def search_once(self, queries: Matrix, data: Matrix, k: int) -> Any:
        self.build(data)
        return self.search(queries, k)

    def search_self(self, data: Matrix, k: int) -> Any:
        return self.search_once(data, data, k + 1)

    def classify(self, queries: Matrix, data: Matrix, labels: Matrix, k: int) -> Matrix:
        return vote(labels[self.search_once(queries, data, k)[1]].reshape(len(queries), k))

    def select_k(self, data: Matrix, labels: Matrix, k_values: list[int], folds: Any) -> Matrix:
        """The first fold's accuracy at each k."""
        from sklearn.model_selection import GridSearchCV

        model = self.estimator("KNeighborsClassifier", 1)
        grid = GridSearchCV(model, {"n_neighbors": k_values}, cv=folds, refit=False)
        return grid.fit(self.convert(data), labels).cv_results_["split0_test_score"]


class Knnkern(Entrant):
    name = "knnkern"
    modules = ("knnkern", "sklearn.neighbors", "sklearn.model_selection")

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        self.options = {"metric": case.metric, "p": case.p, "n_threads": threads}

    def build(self, data: Matrix) -> None:
        self.index = self.library.Index(data, **self.options)

    def search(self, queries: Matrix, k: int) -> Any:
        return self.index.search(queries, k)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        return self.index.search_radius(queries, radius)

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        dtype = self.case.matrix_dtype
        return self.library.pairwise_distances(queries, data, dtype=dtype, **self.options)

    def estimator(self, name: str, k: int) -> Any:
        options = {"metric": self.metric, "p": self.case.p, "n_jobs": self.threads}
        return getattr(self.library, name)(n_neighbors=k, **options)

    def search_once(self, queries: Matrix, data: Matrix, k: int) -> Any:
        return self.library.search(queries, data, k, **self.options)

    def search_self(self, data: Matrix, k: int) -> Any:
        self.build(data)
        return self.index.search(None, k)

    def classify(self, queries: Matrix, data: Matrix, labels: Matrix, k: int) -> Matrix:
        course = importlib.import_module("knnkern.course")
        if self.case.interface == "KNN":
            model = course.KNN(k, self.metric)
            model.fit(data, labels)
            return model.predict(queries)
        model = course.KNearestNeighbor()
        model.train(data, labels)
        return model.predict(queries, k)

    def select_k(self, data: Matrix, labels: Matrix, k_values: list[int], folds: Any) -> Matrix:
        result = self.library.select_k(data, labels, k_values, cv=folds, **self.options)
        return result.fold_scores[:, 0]
