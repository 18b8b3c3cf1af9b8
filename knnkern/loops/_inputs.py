"""What every rung accepts, and the one form in which it computes."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knnkern._engine.inputs import as_matrix
from knnkern._engine.metrics import ALIASES
from knnkern._engine.validation import INTEGER_LIMIT, check_values

Matrix = NDArray[np.float64]


class Rung(Protocol):
    """The signature that every rung has."""

    def __call__(
        self, queries: ArrayLike, data: ArrayLike, metric: str = "euclidean"
    ) -> Matrix: ...


def is_manhattan(metric: str) -> bool:
    """Tell L1 from L2, and refuse every other metric."""
    name = ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in ("euclidean", "manhattan"):
        raise ValueError(
            f"metric {metric!r} is not on the ladder; choose euclidean (l2) or manhattan "
            "(l1, cityblock), or use knnkern.pairwise_distances for the others"
        )
    return name == "manhattan"


def as_float64(queries: Any, data: Any) -> tuple[Matrix, Matrix]:
    """Check both inputs and give them as float64, in which 3 - 250 cannot wrap around."""
    data = as_matrix(data, "data")
    queries = as_matrix(queries, "queries", like=data.shape)
    return _checked(queries, "queries"), _checked(data, "data")


def _checked(matrix: NDArray[Any], name: str) -> Matrix:
    # Two quick passes clear ordinary values; NaN fails the comparison.
    lowest, highest = float(matrix.min(initial=0)), float(matrix.max(initial=0))
    if not -INTEGER_LIMIT < lowest <= highest < INTEGER_LIMIT:
        check_values(matrix, name)
    return np.require(matrix, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
