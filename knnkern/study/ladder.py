"""The ladder's table: every rung's times, accuracy and agreement with the exact answer."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from knnkern._engine.threads import resolve_threads, split
from knnkern._kernels.pool import run_tasks
from knnkern.loops.numba_rungs import compile_loops
from knnkern.study.methods import matrix_queries, methods, time_test
from knnkern.study.plan import Study
from knnkern.study.timing import Record, clock, grow, repeat

METRICS = {"L2": "euclidean", "L1": "manhattan"}
_SCIPY_NAMES = {"euclidean": "euclidean", "manhattan": "cityblock"}
_NUMBA_RUNGS = {"numba_serial": False, "numba_prange": True}
# Sums taken in another order differ by about this much, so closer distances are a tie.
_TIE = 1e-13


def count_steps() -> int:
    return len(_NUMBA_RUNGS) + len(METRICS) * (1 + len(methods()))


def measure_ladder(study: Study) -> Record:
    compile_seconds = {}
    for name, parallel in _NUMBA_RUNGS.items():
        study.step(f"Compiling {methods()[name].label}")
        compile_seconds[name] = clock(functools.partial(compile_loops, parallel)).seconds
    rungs = {title: _measure_metric(study, title) for title in METRICS}
    n_queries = len(study.data.X_test)
    compiling = [
        _repayment(rungs["L2"], name, seconds, n_queries)
        for name, seconds in compile_seconds.items()
    ]
    return {"rungs": rungs, "compile": compiling}


def _measure_metric(study: Study, title: str) -> dict[str, Record]:
    data, metric, seconds = study.data, METRICS[title], study.budget.rung_seconds
    study.step(f"{title}: the exact answer")
    exact = _exact_distances(
        data.X_test[: matrix_queries(data)], data.X_train, metric, seconds * 1.25
    )

    @functools.lru_cache(maxsize=1)  # The matrix rungs all train alike.
    def trained(train: Any) -> tuple[Record, Any]:
        return repeat(functools.partial(train, data.X_train, metric), seconds / 3)

    rows: dict[str, Record] = {}
    for name, method in methods().items():
        study.step(f"{title}: {method.label}")
        if method.compiles:
            method.train(data.X_train, metric).search(data.X_test, study.k)
        train_time, model = trained(method.train)
        test_time, answer = time_test(method, model, data, metric, study.k, seconds)
        scale = test_time["seconds"] / sum(answer.stage_seconds.values())
        checked = min(len(exact), len(answer.indices))
        rows[name] = {
            "label": method.label,
            "train": train_time,
            "test": test_time,
            "stages": {stage: part * scale for stage, part in answer.stage_seconds.items()},
            "improves_on": method.improves_on,
            "pairs_per_second": len(data.X_test) * data.X_train.size / test_time["seconds"],
            "correct": answer.correct,
            "agreeing": count_agreeing(answer.indices[:checked], exact[:checked]),
            "checked": checked,
        }
    for name, row in rows.items():
        for key, rival in (
            ("speedup", "numpy_two_loops"),
            ("step_gain", row["improves_on"] or name),
        ):
            row[key] = rows[rival]["test"]["seconds"] / row["test"]["seconds"]
    return rows


def _exact_distances(
    queries: NDArray[Any], data: NDArray[Any], metric: str, seconds: float
) -> NDArray[np.float64]:
    """SciPy's direct differences, which share no code with any rung, for the first queries."""
    n_threads = resolve_threads()
    data = data.astype(np.float64, copy=False)

    def first(count: int) -> NDArray[np.float64]:
        parts = [queries[start:stop] for start, stop in split(count, n_threads)]
        measure = functools.partial(cdist, XB=data, metric=_SCIPY_NAMES[metric])
        return np.concatenate(run_tasks(measure, parts, n_threads))

    _, trial = grow(first, len(queries), seconds, step=n_threads)
    return trial.result


def count_agreeing(indices: NDArray[np.int64], exact: NDArray[np.float64]) -> int:
    """How many queries got their true neighbours, in order. Tied rows may swap."""
    k = indices.shape[1]
    nearest = np.sort(np.partition(exact, k - 1, axis=1)[:, :k], axis=1)
    returned = np.take_along_axis(exact, indices, axis=1)
    in_order = np.isclose(returned, nearest, rtol=_TIE, atol=0).all(axis=1)
    distinct = np.diff(np.sort(indices, axis=1), axis=1).all(axis=1)
    return int(np.count_nonzero(in_order & distinct))


def _repayment(rows: dict[str, Record], name: str, seconds: float, n_queries: int) -> Record:
    """After how many L2 queries compiling has paid for itself; None for never."""

    def queries_to_beat(rival: str) -> int | None:
        saved = (rows[rival]["test"]["seconds"] - rows[name]["test"]["seconds"]) / n_queries
        return math.ceil(seconds / saved) if saved > 0 else None

    return {
        "label": rows[name]["label"],
        "seconds": seconds,
        "against_two_loops": queries_to_beat("numpy_two_loops"),
        "against_no_loops": queries_to_beat("numpy_no_loops"),
    }
