"""Forms of a segment that only many queries repay, and so are not built with it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern._engine import components, costs, searching
from knnkern._engine.building import MIN_QUERIES_TO_SHARE_CODES, equip, pack_codes, wants_codes, wants_tree
from knnkern._engine.planning import AMPLE_STRETCH, TYPICAL_IN_RADIUS
from knnkern._engine.precision import MAX_LENT_CELLS, rows_wasted, shorts_pay
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.tree import rows_visited
from knnkern._engine.validation import MAX_MAGNITUDE


def first_trial(segment: Segment) -> int:
    """The number of queries after which `faster_form` could first find one."""
    if not segment.store.is_checked:
        return sys.maxsize
    return min(2 * segment.planned_for + 1, components.fewest_queries(segment.rows))


def faster_form(segment: Segment, settings: Settings, request: Request, n_queries: int) -> Segment:
    """The segment with codes, a tree or principal components, if so many queries repay them."""
    store, rows = segment.store, segment.rows
    if segment.rows_visited or segment.components:
        return segment
    if n_queries > 2 * segment.planned_for:
        tree = wants_tree(rows, settings, False, n_queries)
        if tree or wants_codes(store, settings, n_queries, tree):
            store = store.copy()
            n_threads = costs.threads_for(costs.pack(*rows.shape), settings.n_threads)
            equip(store, rows, settings, n_queries, tree, n_threads)
            segment = segment._replace(
                store=store, rows_visited=rows_visited(store), rows_wasted=rows_wasted(store, n_queries)
            )
    if store.codes is None or segment.rows_visited:
        return segment

    def find_limits(queries: NDArray[Any]) -> NDArray[np.float64]:
        if request.radii is not None:
            return np.full(len(queries), np.clip(request.radii.max(), 0, MAX_MAGNITUDE))
        trial = Request(queries, min(request.k or 1, segment.n_alive))
        return searching.find((segment,), settings, trial)[0][:, -1]

    chosen = components.try_components(
        rows, settings.metric, n_queries, request.queries, find_limits, settings.n_threads
    )
    return segment.with_components(chosen) if chosen else segment


def wants_shorts(segment: Segment, settings: Settings, n_queries: int, k: int | None) -> bool:
    """Whether one search would repay 16-bit codes that the segment lacks."""
    store = segment.store
    if not n_queries or not store.can_sharpen or segment.rows_visited or segment.components:
        return False
    # A store with no codes would have packed bytes, which is a little quicker.
    packing = costs.pack(*store.rows.shape) * (0.3 if store.codes is None else 1) + costs.HAND_OFF
    sharing = n_queries if store.rows.size <= MAX_LENT_CELLS else min(n_queries, AMPLE_STRETCH)
    return shorts_pay(store, settings.metric, k or TYPICAL_IN_RADIUS, segment.rows_wasted, packing / sharing)


def with_shorts(segment: Segment, settings: Settings, n_queries: int) -> Segment:
    """Codes that few queries share, or that are too large, are packed as the search goes."""
    store, rows = segment.store.over(segment.rows), segment.rows
    store.sharpen()
    if n_queries >= MIN_QUERIES_TO_SHARE_CODES and store.is_checked and rows.size <= MAX_LENT_CELLS:
        pack_codes(store, rows, costs.threads_for(costs.pack(*rows.shape), settings.n_threads))
    return segment._replace(store=store)
