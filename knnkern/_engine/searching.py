"""Planning one search, and running it on the thread pool."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.memory import check_fits, total_memory
from knnkern._engine.neighbors import Flat, Nearest, as_lines, concatenate
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.threads import resolve_threads, run_tasks, split

# A task this long makes a pass over the rows worth its reading; more tasks balance the load.
QUERIES_PER_TASK, MAX_TASKS_PER_THREAD = 256, 32
# Ordering queries by leaf pays once the tree no longer fits in the cache.
MIN_ROWS_TO_ORDER, MIN_QUERIES_TO_ORDER = 2**15, 2**10
NEIGHBOR_BYTES = 16
# A radius search that could return more than this is first tried on a few queries.
SAFE_RESULT_BYTES, TRIAL_QUERIES = 2**26, 16


class Request(NamedTuple):
    queries: NDArray[Any]
    k: int | None
    radii: NDArray[np.float64] | None = None
    mask: NDArray[np.bool_] | None = None
    own: NDArray[np.int64] | None = None  # the index that each query must not find
    selective: bool = False  # the mask allows few rows
    advance: Callable[[float], object] | None = None  # told of queries done


class Plan(NamedTuple):
    route: int
    n_threads: int
    split_rows: bool
    time: float


def plan(segments: tuple[Segment, ...], settings: Settings, n_queries: int, k: int) -> Plan:
    """Choose between tree and scan, and between sharing out the queries or the rows."""
    metric, routes = settings.metric, _kernels.active.Route
    n_features = segments[0].rows.shape[1]
    per_pass = per_query = per_walk = 0.0
    for segment in segments:
        n_rows = len(segment.rows)
        if segment.rows_visited:
            per_walk += costs.walk(segment.rows_visited, n_features, k)
        width = n_features
        if segment.components:
            width = len(segment.components.basis)
            per_query += costs.verify(
                metric, segment.components.n_survivors, n_features, segment.rows.itemsize
            )
        per_query += costs.sweep(metric, n_rows, width)
        per_pass += (
            costs.read(n_rows * (width + 4)) if segment.is_packed else costs.pack(n_rows, width)
        )
    route = routes.PREFER_SCAN
    if per_walk and (
        segments[0].store.codes is None or per_walk * n_queries < per_pass + per_query * n_queries
    ):
        route, per_pass, per_query = routes.PREFER_TREE, 0, per_walk
    selecting = costs.select(metric, k, n_features) * n_queries
    total = per_pass + per_query * n_queries + selecting
    if total < 2 * costs.HAND_OFF:
        return Plan(route, 1, False, total)
    n_threads = costs.threads_for(total, resolve_threads(settings.n_threads))
    # Sharing out queries repeats each pass over the rows; sharing out rows repeats selection.
    by_queries = per_pass + (total - per_pass) / max(1, min(n_threads, n_queries))
    by_rows = (total - selecting) / n_threads + 1.5 * selecting
    few = n_queries * k * n_threads * NEIGHBOR_BYTES < SAFE_RESULT_BYTES
    split_rows = per_pass > 0 and n_threads > 1 and few and by_rows < by_queries
    return Plan(route, n_threads, split_rows, total)


def _start(segments: tuple[Segment, ...], route: int, request: Request) -> Any:
    queries, k, radii, mask, own, selective, _ = request
    return _kernels.active.Search(segments, queries, k, route, radii, mask, own, selective)


def _stretches(first: Segment, request: Request, n_threads: int) -> list[tuple[int, int]]:
    rounds = max(1, len(request.queries) // (n_threads * QUERIES_PER_TASK))
    # A progress bar wants short tasks, and so does projecting queries in bounded memory.
    if not request.advance and not first.components:
        rounds = min(rounds, MAX_TASKS_PER_THREAD)
    return split(len(request.queries), n_threads * rounds)


def _projected(first: Segment, queries: NDArray[Any], some: Any) -> tuple[Any, ...] | None:
    return first.components.for_kernels(queries[some]) if first.components else None


def _is_streamed(segments: tuple[Segment, ...]) -> bool:
    return len(segments) > 1 and not segments[0].is_packed and not segments[0].rows_visited


def find_nearest(segments: tuple[Segment, ...], settings: Settings, request: Request) -> Nearest:
    """The k nearest rows, where at least k are allowed."""
    queries, k = request[:2]
    assert k is not None
    n_queries = len(queries)
    route, n_threads, split_rows, _ = plan(segments, settings, n_queries, k)
    check_fits(n_queries * k * NEIGHBOR_BYTES, "the result", "lower k, or search fewer at a time")
    if split_rows or _is_streamed(segments):
        return as_lines(find_flat(segments, settings, request), k)
    search = _start(segments, route, request)
    first, order = segments[0], None
    stretches = _stretches(first, request, n_threads)
    large = len(first.rows) >= MIN_ROWS_TO_ORDER and n_queries >= MIN_QUERIES_TO_ORDER
    if first.components and n_queries > QUERIES_PER_TASK:
        order = _spatial_order(first.components.find_leaves, queries, stretches, n_threads)
    elif route == _kernels.active.Route.PREFER_TREE and first.rows_visited and large:
        order = _spatial_order(first.store.find_leaves, queries, stretches, n_threads)
    distances, indices = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)

    def run(stretch: tuple[int, int]) -> None:
        some = slice(*stretch) if order is None else order[slice(*stretch)]
        search.run_into(distances, indices, *stretch, order, _projected(first, queries, some))
        if request.advance:
            request.advance(stretch[1] - stretch[0])

    run_tasks(run, stretches, n_threads, search.cancel)
    return distances, indices


def _spatial_order(
    find_leaves: Callable[[NDArray[Any]], NDArray[np.int64]],
    queries: NDArray[Any],
    stretches: list[tuple[int, int]],
    n_threads: int,
) -> NDArray[np.int64] | None:
    """An order in which each query finds the cache warmed by the one before."""
    n_queries = len(queries)
    if n_queries >= 2**32:
        return None
    # Sorting numbers that hold the leaf and the query is several times faster than argsort.
    keys = np.arange(n_queries, dtype=np.int64)

    def locate(stretch: tuple[int, int]) -> None:
        keys[slice(*stretch)] |= find_leaves(queries[slice(*stretch)]) << 32

    run_tasks(locate, stretches, n_threads)
    keys.sort()
    keys &= 2**32 - 1
    return keys


def find_flat(segments: tuple[Segment, ...], settings: Settings, request: Request) -> Flat:
    """Up to k rows within the radii, either of which may be None."""
    if _is_streamed(segments):
        return _stream(segments, settings, request)
    n_queries, n_rows = len(request.queries), sum(len(segment.rows) for segment in segments)
    most = min(request.k or n_rows, n_rows)
    typical = most if request.radii is None else min(most, 32)
    route, n_threads, split_rows, _ = plan(segments, settings, n_queries, typical)
    search = _start(segments, route, request)
    stretches = _stretches(segments[0], request, n_threads)
    if request.radii is not None and n_queries * most * NEIGHBOR_BYTES > SAFE_RESULT_BYTES:
        longest = _longest_safe_stretch(segments, route, request, most, n_threads)
        if longest < n_queries:
            split_rows = False
            stretches = split(n_queries, max(len(stretches), -(-n_queries // longest)))
    n_found = 0

    def run(task: tuple[int, int, int, int]) -> Flat:
        nonlocal n_found
        found = search.run_flat(*task, _projected(segments[0], request.queries, slice(*task[:2])))
        n_found += len(found[0])
        check_result_fits(n_found)
        if request.advance:
            request.advance((task[1] - task[0]) / task[3])
        return found

    if split_rows:
        tasks = [(0, n_queries, part, n_threads) for part in range(n_threads)]
        return _kernels.active.merge(run_tasks(run, tasks, n_threads, search.cancel), request.k)
    tasks = [(start, stop, 0, 1) for start, stop in stretches]
    return concatenate(run_tasks(run, tasks, n_threads, search.cancel))


def check_result_fits(n_found: float) -> None:
    # Joining the parts holds the result twice.
    check_fits(
        2 * n_found * NEIGHBOR_BYTES,
        f"about {n_found:,.0f} neighbours",
        "lower the radius, set max_neighbors, or use search",
    )


def _longest_safe_stretch(
    segments: tuple[Segment, ...], route: int, request: Request, most: int, n_threads: int
) -> int:
    """Refuse a result that a trial shows to be too large, and size tasks to bound scratch."""
    queries, radii, own = request.queries, request.radii, request.own
    assert radii is not None
    # Even a task whose queries find every row must fit.
    longest = max(32, total_memory() // (8 * n_threads * NEIGHBOR_BYTES * most))
    if len(queries) <= 4 * TRIAL_QUERIES:
        return longest
    some = slice(None, None, len(queries) // TRIAL_QUERIES)
    trial = request._replace(
        queries=queries[some],
        radii=radii[some].copy(),
        own=None if own is None else own[some].copy(),
    )
    n_tried, projected = len(trial.queries), _projected(segments[0], queries, some)
    mean = len(_start(segments, route, trial).run_flat(0, n_tried, 0, 1, projected)[0]) / n_tried
    check_result_fits(mean * len(queries))
    return max(1, min(longest, int(SAFE_RESULT_BYTES / (8 * NEIGHBOR_BYTES * (mean + 1)))))


def _stream(segments: tuple[Segment, ...], settings: Settings, request: Request) -> Flat:
    """Take one slice at a time through all the queries, so that a file is read only once."""
    advance, k = request.advance, request.k
    if advance:
        request = request._replace(advance=lambda done: advance(done / len(segments)))
    found = find_flat(segments[:1], settings, request)
    for segment in segments[1:]:
        distances, _, offsets = found
        if k is not None and len(distances) == k * len(request.queries):
            request = request._replace(radii=distances[offsets[1:] - 1])
        found = _kernels.active.merge([found, find_flat((segment,), settings, request)], k)
        check_result_fits(len(found[0]))
    return found
