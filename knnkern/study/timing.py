"""Timing within a budget, so that a slower machine does less work instead of taking longer."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Record = dict[str, Any]

_MOST_RUNS = 25
_MOST_GROWTH = 16
# A call must last this many times the smallest one, or its fixed cost hides the cost per query.
_ABOVE_FIXED_COST = 3


class Trial(NamedTuple):
    seconds: float
    result: Any


def clock(run: Callable[[], Any]) -> Trial:
    start = time.perf_counter()
    result = run()
    return Trial(time.perf_counter() - start, result)


class Affordable(NamedTuple):
    size: int
    trial: Trial
    smallest_seconds: float


def grow(
    run: Callable[[int], Any], total: int, seconds: float, step: int = 1, power: int = 1
) -> Affordable:
    """Call `run` on ever more multiples of `step` until it takes about `seconds`, or has `total`.

    The work is taken to be a fixed cost plus a multiple of size ** power.
    """
    size = first = min(step, total)
    trial = clock(functools.partial(run, size))
    base = trial.seconds
    if base < seconds and size < total:  # The first call may have met cold caches.
        base = min(base, clock(functools.partial(run, size)).seconds)
        trial = trial._replace(seconds=base)
    target = max(seconds, _ABOVE_FIXED_COST * base)
    while size < total and trial.seconds < 0.6 * target:
        work = size**power * target / trial.seconds
        if size > first:
            per_work = max(trial.seconds - base, 1e-9) / (size**power - first**power)
            work = max(work, first**power + (target - base) / per_work)
        work = min(work, _MOST_GROWTH * size**power)
        reach = max(size + step, int(work ** (1 / power)) // step * step)
        # A whole run needs no scaling, which is worth half as long again.
        size = total if 1.5 * reach**power >= total**power else reach
        trial = clock(functools.partial(run, size))
    return Affordable(size, trial, base)


def repeat(
    run: Callable[[], Any], seconds: float, first: Trial | None = None
) -> tuple[Record, Any]:
    """Time `run` over about `seconds`: the median with its spread, and the last result."""
    trial = first or clock(run)
    times = [trial.seconds]
    while len(times) < _MOST_RUNS and sum(times) + (times[-1] if times[1:] else 0) < seconds:
        trial = clock(run)
        times.append(trial.seconds)
    times.sort()
    timing = {
        "seconds": times[(len(times) - 1) // 2],
        "fastest": times[0],
        "slowest": times[-1],
        "runs": len(times),
    }
    return timing, trial.result


def time_queries(
    run: Callable[[int], Any], total: int, seconds: float, step: int = 1, most: int | None = None
) -> tuple[Record, Any]:
    """Time `run(total)` within about `seconds`, from fewer queries if need be.

    A scaled time counts the call's fixed cost once. `most` caps the queries of one call.
    """
    size, trial, base = grow(
        run, min(total, max(total if most is None else most, 2 * step)), seconds / 4, step
    )
    timing, result = repeat(functools.partial(run, size), seconds * 3 / 4, trial)
    if size < total:
        proportional = timing["seconds"] / size
        marginal = (timing["seconds"] - base) / (size - step) if size > step else 0
        per_query = marginal if 0 < marginal < proportional else proportional
        factor = 1 + per_query * (total - size) / timing["seconds"]
        timing |= {key: timing[key] * factor for key in ("seconds", "fastest", "slowest")}
    return timing | {"queries": size, "scaled": size < total}, result
