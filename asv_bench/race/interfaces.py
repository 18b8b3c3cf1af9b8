"""Each interface as one timed call, and the oracle's verdict on knnkern's answer to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from asv_bench.benchmarks import synthetic
from asv_bench.benchmarks.synthetic import Matrix
from asv_bench.race.cases import FEW_QUERIES, Case
from asv_bench.race.entrant import Entrant, vote
from asv_bench.race.real_data import POOLS, read_pool
from tests import oracle

N_FOLDS = 5
# The oracle gets through this many cells in a few tenths of a second.
_CHECKED_CELLS = 2**25
_MOST_CHECKED = 32


class Inputs(NamedTuple):
    queries: Matrix
    data: Matrix
    radius: float = 0.0


def make_inputs(case: Case) -> Inputs:
    if case.source in POOLS:
        queries, data = read_pool(case.source)
        queries, data = queries[: case.n_queries], data[: case.n_rows]
        queries, data = (synthetic.as_dtype(rows, case.dtype) for rows in (queries, data))
    else:
        shape = case.n_queries, case.n_rows, case.n_features
        queries, data = synthetic.generate(case.source, *shape, case.dtype)
    if case.interface in ("self", "select_k"):
        return Inputs(data, data)
    if case.interface != "radius":
        return Inputs(queries, data)
    # A typical query then finds about k rows.
    kth = oracle.search(queries[sample(case)], data, case.k, case.metric, case.p)[0][:, -1]
    return Inputs(queries, data, float(np.median(kth)))


def sample(case: Case) -> Matrix:
    """The queries whose answers are checked, always with the first and the last."""
    count = np.clip(_CHECKED_CELLS // (case.n_rows * max(case.n_features, 8)), 2, _MOST_CHECKED)
    return np.unique(np.linspace(0, case.n_queries - 1, count).astype(int))


def _k_values(k: int) -> list[int]:
    return sorted({1, (k + 1) // 2, k})


def timed_call(entrant: Entrant, inputs: Inputs) -> Callable[[], Any]:
    """Do the untimed part of the entrant's case, and return the timed part."""
    queries, data, radius = inputs
    interface, k = entrant.case.interface, entrant.case.k
    labels = synthetic.labels(len(data))

    def after_build(call: Callable[..., Any], argument: float) -> Any:
        entrant.build(data)
        return call(queries, argument)

    match interface:
        case "index":
            return lambda: after_build(entrant.search, k)
        case "radius" if entrant.case.n_queries < FEW_QUERIES:
            entrant.build(data)
            return lambda: entrant.search_radius(queries, radius)
        case "radius":
            return lambda: after_build(entrant.search_radius, radius)
        case "search":
            return lambda: entrant.search_once(queries, data, k)
        case "built":
            entrant.build(data)
            return lambda: entrant.search(queries, k)
        case "single":
            entrant.build(data)
            rows = [queries[row : row + 1] for row in range(len(queries))]
            return lambda: [entrant.search(row, k) for row in rows]
        case "self":
            return lambda: entrant.search_self(data, k)
        case "matrix":
            return lambda: entrant.matrix(queries, data)
        case "KNearestNeighbor" | "KNN":
            return lambda: entrant.classify(queries, data, labels, k)
        case "select_k":
            from sklearn.model_selection import KFold

            return lambda: entrant.select_k(data, labels, _k_values(k), KFold(N_FOLDS))
        case _:
            return lambda: entrant.fit_and_ask(interface, queries, data, labels, k)


def excerpt(case: Case, answer: Any) -> list[Matrix]:
    """The sampled queries' part of knnkern's answer, in the form that `expected` gives."""
    rows = sample(case)
    match case.interface:
        case "select_k":
            return [answer]
        case "single":
            return [np.vstack([answer[row][part] for row in rows]) for part in (0, 1)]
        case "radius":
            *parts, offsets = answer
            return [part[offsets[row] : offsets[row + 1]] for row in rows for part in parts]
    return [part[rows] for part in answer] if isinstance(answer, tuple) else [answer[rows]]


def expected(case: Case, inputs: Inputs) -> list[Matrix]:
    rows, k, metric = sample(case), case.k, (case.metric, case.p)
    queries, data, labels = inputs.queries[rows], inputs.data, synthetic.labels(case.n_rows)
    match case.interface:
        case "matrix":
            return [oracle.distances(queries, data, *metric)]
        case "radius":
            parts = []
            for distances in oracle.distances(queries, data, *metric):
                inside = np.flatnonzero(distances <= inputs.radius)
                inside = inside[np.argsort(distances[inside], kind="stable")]
                parts += [distances[inside], inside]
            return parts
        case "self":
            distances, indices = oracle.search(queries, data, k + 1, *metric)
            others = np.argsort(indices == rows[:, None], axis=1, kind="stable")[:, :k]
            return [np.take_along_axis(part, others, 1) for part in (distances, indices)]
        case "select_k":
            held = -(-case.n_rows // N_FOLDS)
            found = labels[held:][oracle.search(data[:held], data[held:], k, *metric)[1]]
            return [np.array([np.mean(vote(found[:, :n]) == labels[:held]) for n in _k_values(k)])]
    distances, indices = oracle.search(queries, data, k, *metric)
    match case.interface:
        case "KNeighborsRegressor":
            return [labels[indices].mean(axis=1)]
        case "KNeighborsClassifier" | "KNearestNeighbor" | "KNN":
            return [vote(labels[indices])]
    return [distances, indices]


def is_right(case: Case, inputs: Inputs, found: list[Matrix]) -> bool:
    """Searches must match bit for bit, and matrices within their stated tolerance."""
    relative, absolute = 0.0, 0.0
    if case.interface == "matrix":
        relative = 1e-5 if case.matrix_dtype == "float32" else 1e-10
        if case.metric == "cosine":
            absolute = relative
        elif case.metric == "inner_product":
            sides = inputs.queries[sample(case)], inputs.data
            absolute = relative * np.outer(
                *(np.linalg.norm(x.astype(float), axis=1) for x in sides)
            )
    elif case.metric == "minkowski" or case.interface in ("select_k", "KNeighborsRegressor"):
        # NumPy's pow is not the C library's, and a mean may be summed in any order.
        relative = 1e-13
    return all(
        ours.shape == right.shape and np.all(abs(ours - right) <= absolute + relative * abs(right))
        for ours, right in zip(found, expected(case, inputs), strict=True)
    )
