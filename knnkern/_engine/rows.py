"""Sampling rows, and checking them on as many threads as repay it."""

from typing import Any

from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.validation import name_bad_value


def spaced_sample(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """A view of evenly spaced rows: all of them, or from `size` to twice as many."""
    return rows[:: max(1, len(rows) // size)]


def check_all(rows: NDArray[Any], name: str, n_threads: int | None) -> None:
    """Raise for the first bad value, at the kernels' speed."""
    try:
        _kernels.active.check(rows, costs.threads_for(costs.read(rows.nbytes), n_threads))
    except _kernels.active.BadValue:
        name_bad_value((rows, name, 0))
