"""Running one search: ordering its queries, bounding its memory, and streaming a file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import planning
from knnkern._engine.memory import check_fits, total_memory
from knnkern._engine.neighbors import Flat, as_lines, concatenate
from knnkern._engine.planning import AMPLE_STRETCH, NEIGHBOR_BYTES, Plan
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.threads import split

# Ordering queries by leaf pays once the tree no longer fits in the cache.
MIN_ROWS_TO_ORDER, MIN_QUERIES_TO_ORDER = 2**15, 2**10
# This bounds the memory for the queries' principal components.
MAX_PROJECTED_QUERIES = 2**15
# A radius search that could return more than this is first tried on a few queries.
SAFE_RESULT_BYTES, TRIAL_QUERIES = 2**26, 16
# A result of this many neighbours needs no look at the memory.
MAX_SMALL_RESULT = 2**24


class Request(NamedTuple):
    """All but the last are arguments of the kernels' `Search`."""

    queries: NDArray[Any]
    k: int | None
    radii: NDArray[np.float64] | None = None
    mask: NDArray[np.bool_] | None = None
    own: NDArray[np.int64] | None = None  # the index that each query must not find
    allowed_share: float = 1  # of the live rows, by the mask
    advance: Callable[[float], object] | None = None  # told of queries done

    @property
    def n_wanted(self) -> int | None:
        """The neighbours that each query will get, which within a radius is unknown."""
        return self.k if self.radii is None else None

    def part(self, some: slice, queries: NDArray[Any] | None = None) -> "Request":
        return self._replace(
            queries=self.queries[some] if queries is None else queries,
            radii=None if self.radii is None else np.ascontiguousarray(self.radii[some]),
            own=None if self.own is None else np.ascontiguousarray(self.own[some]),
        )


def is_streamed(segments: tuple[Segment, ...]) -> bool:
    return len(segments) > 1 and not segments[0].store.is_checked


def is_simple(segments: tuple[Segment, ...], request: Request) -> bool:
    """Whether `find` would add nothing to running its plan."""
    first, n_queries = segments[0], len(request.queries)
    if n_queries >= MIN_QUERIES_TO_ORDER or first.components or is_streamed(segments):
        return False
    most = request.k or sum([segment.n_alive for segment in segments])
    return n_queries * most <= MAX_SMALL_RESULT


def find(segments: tuple[Segment, ...], settings: Settings, request: Request) -> Any:
    """With radii, a Flat of up to k rows within them. Otherwise a Nearest: k must be allowed."""
    queries, k, radii = request[:3]
    first, n_queries = segments[0], len(queries)
    if k is not None and radii is None:
        check_nearest_fit(n_queries, k)
    if is_streamed(segments):
        return _stream(segments, settings, request)
    if first.components and n_queries > MAX_PROJECTED_QUERIES:
        cuts = split(n_queries, -(-n_queries // MAX_PROJECTED_QUERIES))
        return join([find(segments, settings, request.part(slice(*cut))) for cut in cuts])
    most = sum([segment.n_alive for segment in segments])
    most = min(most, k or most)
    plan = planning.plan(segments, settings, n_queries, request.n_wanted)
    large = radii is not None and n_queries * most * NEIGHBOR_BYTES > SAFE_RESULT_BYTES
    if large:
        plan = _within_memory(plan, segments, request, most)
    # A batch starts at its first query's leaf, which in a long one is far from its last query's.
    if request.advance or first.components:
        plan = plan._replace(longest=min(plan.longest, AMPLE_STRETCH))

    def report(n_done: float, n_found: int) -> None:
        check_result_fits(n_found)
        if request.advance:
            request.advance(n_done)

    return _run(segments, request, plan, report if large or request.advance else None)


def _run(segments: tuple[Segment, ...], request: Request, plan: Plan, report: Any) -> Any:
    kernels, first, queries = _kernels.active, segments[0], request.queries
    order = components = None
    if first.components:
        if components := first.components.for_kernels(queries, plan.n_threads):
            order = _in_order_of(components[-1])
    elif (
        MIN_QUERIES_TO_ORDER <= len(queries) < 2**32
        and plan.route == kernels.Route.PREFER_TREE
        and first.rows_visited
        and len(first.rows) >= MIN_ROWS_TO_ORDER
    ):
        if queries is first.rows:
            order = first.store.tree_order.astype(np.int64)
        else:
            order = _in_order_of(first.store.find_leaves(queries, plan.n_threads))
    return kernels.Search(segments, *request[:-1]).run(*plan, order, components, report)


def _in_order_of(leaves: NDArray[np.int64]) -> NDArray[np.int64]:
    """An order in which each query finds the cache warmed by the one before."""
    # Sorting numbers that hold the leaf and the query is several times faster than argsort.
    keys = leaves << 32
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 2**32 - 1
    return keys


def join(parts: list[Any]) -> Any:
    """Pairs of arrays or Flats for consecutive stretches, as one."""
    if len(parts) == 1:
        return parts[0]
    if len(parts[0]) == 2:
        return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    check_result_fits(sum(len(part[0]) for part in parts))
    return concatenate(parts)


def check_nearest_fit(n_queries: int, k: int) -> None:
    check_fits(n_queries * k * NEIGHBOR_BYTES, "the result", "lower k, or search in pieces")


def check_result_fits(n_found: float) -> None:
    # Joining the parts holds the result twice.
    check_fits(
        2 * n_found * NEIGHBOR_BYTES,
        f"about {n_found:,.0f} neighbours",
        "lower the radius, set max_neighbors, or use search",
    )


def _within_memory(plan: Plan, segments: tuple[Segment, ...], request: Request, most: int) -> Plan:
    """Refuse a result that a trial shows to be too large, and size stretches to bound scratch."""
    n_queries = len(request.queries)
    # Even a stretch whose queries find every row must fit.
    longest = max(32, total_memory() // (8 * plan.n_threads * NEIGHBOR_BYTES * most))
    if n_queries > 4 * TRIAL_QUERIES:
        trial = request.part(slice(None, None, n_queries // TRIAL_QUERIES))
        mean = len(_run(segments, trial, plan, None)[0]) / len(trial.queries)
        check_result_fits(mean * n_queries)
        longest = max(1, min(longest, int(SAFE_RESULT_BYTES / (8 * NEIGHBOR_BYTES * (mean + 1)))))
    if longest >= n_queries:
        return plan
    return plan._replace(split_rows=False, longest=min(longest, plan.longest))


def _stream(segments: tuple[Segment, ...], settings: Settings, request: Request) -> Any:
    """Take one slice at a time through all the queries, so that a file is read only once."""
    queries, k, radii, *_, advance = request
    if radii is None:
        request = request._replace(radii=np.full(len(queries), np.inf))
    if advance:
        request = request._replace(advance=lambda done: advance(done / len(segments)))
    found: Flat = find(segments[:1], settings, request)
    for segment in segments[1:]:
        distances, _, offsets = found
        if k is not None and len(distances) == k * len(queries):
            request = request._replace(radii=distances[offsets[1:] - 1])
        found = _kernels.active.merge([found, find((segment,), settings, request)], k)
        check_result_fits(len(found[0]))
    return as_lines(found, k) if k is not None and radii is None else found
