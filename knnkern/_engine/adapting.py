"""Forms of a segment that only many queries repay, and so are not built with it."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern._engine import codes, components, costs, searching
from knnkern._engine.building import equip, wants_tree
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.tree import rows_visited
from knnkern._engine.validation import MAX_MAGNITUDE


def first_trial(segment: Segment) -> int:
    """The number of queries after which `faster_form` could first find one."""
    if not segment.store.is_checked:
        return sys.maxsize
    fewest = max(2 * segment.planned_for + 1, segment.store.fewest_to_screen)
    return min(fewest, components.fewest_queries(segment.rows))


def faster_form(segment: Segment, settings: Settings, request: Request, n_queries: int) -> Segment:
    """The segment with codes, a tree or principal components, if so many queries repay them."""
    store, rows = segment.store, segment.rows
    if segment.rows_visited or segment.components:
        return segment
    if n_queries > 2 * segment.planned_for:
        tree = wants_tree(rows, settings, False, n_queries)
        if tree or (store.codes is None and codes.repay_fitting(store, n_queries)):
            store = store.copy(with_codes=True)
            is_first = n_queries == len(request.queries)  # and so may be the only search
            if is_first and not tree and codes.packs_as_it_goes(rows, n_queries, request.k or 1):
                store.fit(rows)
                return segment._replace(store=store)
            n_threads = costs.threads_for(costs.pack(*rows.shape), settings.n_threads)
            equip(store, rows, settings, n_queries, tree, n_threads)
            segment = segment._replace(store=store, rows_visited=rows_visited(store))
    if store.codes is None or segment.rows_visited or n_queries < components.fewest_queries(rows):
        return segment
    find_limits = functools.partial(_limits, segment, settings, request)
    chosen = components.try_components(
        rows, settings.metric, n_queries, request.queries, find_limits, settings.n_threads
    )
    return segment.with_components(chosen) if chosen else segment


def _limits(
    segment: Segment, settings: Settings, request: Request, queries: NDArray[Any]
) -> NDArray[np.float64]:
    """The distance of each query's last neighbour, in a search like `request`."""
    if request.radii is not None:
        return np.full(len(queries), np.clip(request.radii.max(), 0, MAX_MAGNITUDE))
    trial = Request(queries, min(request.k or 1, segment.n_alive))
    return searching.find((segment,), settings, trial)[0][:, -1]
