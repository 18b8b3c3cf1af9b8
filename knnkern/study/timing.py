"""Timing within a budget, so that a slower machine does less work instead of taking longer."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Record = dict[str, Any]

_MOST_RUNS = 25
_MOST_GROWTH = 16
# A step of queries is work enough that a smaller share can only come from a stall.
_LEAST_GROWING_SHARE = 0.2


class Trial(NamedTuple):
    seconds: float
    result: Any


def clock(run: Callable[[], Any]) -> Trial:
    start = time.perf_counter()
    result = run()
    return Trial(time.perf_counter() - start, result)


def grow(
    run: Callable[[int], Any], total: int, seconds: float, step: int = 1, power: int = 1
) -> tuple[int, Trial]:
    """Call `run` on ever more multiples of `step` until it takes about `seconds`, or has `total`.

    Time is taken to grow as size ** power. A fixed cost or a stall can only make that cautious.
    """
    size = min(step, total)
    trial = clock(functools.partial(run, size))
    if size < total and seconds / 2 < trial.seconds < 4 * seconds:  # It may have started cold.
        trial = clock(functools.partial(run, size))
    while True:
        growth = min(_MOST_GROWTH, seconds / max(trial.seconds, 1e-9))
        reach = int(size * growth ** (1 / power)) // step * step
        # A whole run needs no scaling, which is worth half as long again.
        if size < total and (total / size) ** power <= 1.5 * growth:
            size = total
        elif size < total and reach**power >= 2 * size**power:
            size = reach
        else:
            return size, trial
        trial = clock(functools.partial(run, size))


def repeat(
    run: Callable[[], Any], seconds: float, first: Trial | None = None
) -> tuple[Record, Any]:
    """Time `run` over about `seconds`: the median with its spread, and the fastest run's result."""
    best = first or clock(run)
    times = [best.seconds]
    # A second run gives a spread, so it may overrun.
    while len(times) < _MOST_RUNS and sum(times) + (times[-1] if times[1:] else 0) < seconds:
        trial = clock(run)
        times.append(trial.seconds)
        best = min(best, trial, key=lambda candidate: candidate.seconds)
    timing = {
        "seconds": statistics.median_low(times),
        "fastest": min(times),
        "slowest": max(times),
        "runs": len(times),
    }
    return timing, best.result


def time_queries(
    run: Callable[[int], Any], total: int, seconds: float, step: int = 1, most: int | None = None
) -> tuple[Record, Any]:
    """Time `run(total)` within about `seconds`, from fewer queries if need be.

    A scaled time counts the fixed cost, that of `run(0)`, once. `most` caps a call's queries.
    """
    size, trial = grow(run, total if most is None else min(total, most), seconds / 4, step)
    timing, result = repeat(functools.partial(run, size), seconds * 3 / 4, trial)
    if size < total:
        fixed = min(clock(functools.partial(run, 0)).seconds for _ in range(2))
        growing_share = max(_LEAST_GROWING_SHARE, 1 - fixed / timing["seconds"])
        factor = 1 + growing_share * (total - size) / size
        timing |= {key: timing[key] * factor for key in ("seconds", "fastest", "slowest")}
    return timing | {"queries": size, "scaled": size < total}, result
