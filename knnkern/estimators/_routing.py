"""Which settings the engine covers, and what they mean to an Index."""

import warnings
from numbers import Real
from typing import Any

from sklearn.neighbors import VALID_METRICS

from knnkern._engine.metrics import ALIASES, METRICS, SMALLEST_P, resolve_metric
from knnkern._engine.threads import resolve_threads

ENGINE_ONLY_METRICS = ("inner_product", "hamming_bits")


def _power(model: Any) -> Any:
    return (model.metric_params or {}).get("p", model.p) if model.metric == "minkowski" else 2


def uncovered(model: Any, X: Any) -> str | None:
    """Name what, in these settings and rows, only scikit-learn's own search can handle."""
    metric, p = model.metric, _power(model)
    if hasattr(X, "tocsr"):
        return "sparse input"
    if not isinstance(metric, str) or (metric not in METRICS and metric not in ALIASES):
        return f"metric={metric!r}"
    extras = {name for name, value in (model.metric_params or {}).items() if value is not None}
    if extras - ({"p"} if metric == "minkowski" else set()):
        return f"metric_params with {', '.join(sorted(map(repr, extras)))}"
    if not isinstance(p, Real) or float(p) < SMALLEST_P:
        return f"p={p!r}"
    # scikit-learn refuses these, in words that its users know.
    if model.algorithm.endswith("_tree") and (
        p < 1 or metric not in VALID_METRICS[model.algorithm]
    ):
        return f"algorithm={model.algorithm!r} with metric={metric!r} and p={p!r}"
    return None


def check_fallback(model: Any, reason: str) -> None:
    """Refuse to hand scikit-learn a search that it could not do as asked."""
    if model.device != "cpu":
        raise ValueError(
            f"device={model.device!r} does not support {reason}, which needs scikit-learn's own "
            "search; pass device='cpu'"
        )
    if model.metric in ENGINE_ONLY_METRICS:
        raise ValueError(
            f"metric={model.metric!r} does not support {reason}; pass dense rows, with "
            "algorithm='auto' and no metric_params"
        )


def warn_of_unused_p(model: Any) -> None:
    """scikit-learn takes `p` beside any metric, so a program that passes one must still run."""
    if model.metric == "minkowski" or model.p in (2, None):
        return
    try:
        resolve_metric(model.metric, model.p)
    except ValueError:
        warnings.warn(
            f"p={model.p!r} has no effect on metric={model.metric!r}; pass metric='minkowski'",
            stacklevel=2,
        )


def index_settings(model: Any) -> dict[str, Any]:
    """The arguments of Index that are fixed when a covered model is fitted."""
    if model.metric == "inner_product" and getattr(model, "weights", None) == "distance":
        raise ValueError(
            "weights='distance' needs distances of 0 or more, and metric='inner_product' gives "
            "negative ones; pass weights='uniform' or a callable"
        )
    algorithm = "auto" if model.algorithm == "ball_tree" else model.algorithm
    return {"metric": model.metric, "p": _power(model), "algorithm": algorithm}


def threads_for(n_jobs: int | None) -> int | None:
    """Read `n_jobs` as joblib does, except that None means the available cores."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning; pass a number of threads, or None for all cores")
    return n_jobs if n_jobs is None or n_jobs > 0 else max(1, resolve_threads() + 1 + n_jobs)
