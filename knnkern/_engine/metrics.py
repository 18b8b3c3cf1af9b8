"""The metrics' names, and the one form that each takes inside."""

import math
from numbers import Real
from typing import NamedTuple

# In the order of _kernels/metrics.pxd.
METRICS = (
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "inner_product",
    "hamming",
    "hamming_bits",
)
ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_NAMED_POWERS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
# Below this, n_features ** (1 / p) can overflow float64.
SMALLEST_P = 0.05


class Metric(NamedTuple):
    name: str
    code: int
    p: float = 2.0


_BY_NAME = {name: Metric(name, code) for code, name in enumerate(METRICS)}
_BY_NAME |= {alias: _BY_NAME[name] for alias, name in ALIASES.items()}


def resolve_metric(metric: str, p: float = 2) -> Metric:
    """Check a metric, and reduce aliases and Minkowski's special powers to one name."""
    if not isinstance(metric, str) or metric not in _BY_NAME:
        raise ValueError(
            f"metric {metric!r} is not supported; choose from {', '.join(_BY_NAME)}. The "
            "estimators, such as knnkern.NearestNeighbors, take callables and other metrics"
        )
    if metric != "minkowski":
        if p != 2 and _NAMED_POWERS.get(p) != _BY_NAME[metric].name:
            raise ValueError(f"p={p!r} has no effect on {metric!r}; pass metric='minkowski'")
        return _BY_NAME[metric]
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) >= SMALLEST_P:
        raise ValueError(f"p must be a number from {SMALLEST_P} to inf, got {p!r}")
    if p in _NAMED_POWERS:
        return _BY_NAME[_NAMED_POWERS[p]]
    return _BY_NAME[metric]._replace(p=float(p))
