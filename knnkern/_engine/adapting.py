"""Forms of a segment that only many queries repay, and so are not built with it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern._engine import components, searching
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings, build_segments, wants_tree
from knnkern._engine.threads import resolve_threads
from knnkern._engine.validation import MAX_MAGNITUDE


def faster_form(
    segment: Segment, settings: Settings, request: Request, n_queries: int
) -> Segment | None:
    """The segment with a tree or principal components, if so many such queries repay either."""
    rows = segment.rows
    if segment.store.codes is None or segment.rows_visited:
        return None
    if n_queries > 2 * segment.planned_for and wants_tree(rows, settings, False, n_queries):
        indices = segment.first_index if segment.indices is None else segment.indices
        (planted,) = build_segments(rows, indices, settings, False, n_queries)
        return planted._replace(alive=segment.alive, n_alive=segment.n_alive)

    def find_limits(queries: NDArray[Any]) -> NDArray[np.float64]:
        if request.radii is not None:
            return np.full(len(queries), np.clip(request.radii.max(), 0, MAX_MAGNITUDE))
        trial = Request(queries, min(request.k or 1, segment.n_alive))
        return searching.find_nearest((segment,), settings, trial)[0][:, -1]

    n_threads = resolve_threads(settings.n_threads)
    chosen = components.try_components(
        rows, settings.metric, n_queries, request.queries, find_limits, n_threads
    )
    return chosen and segment.with_components(chosen)
