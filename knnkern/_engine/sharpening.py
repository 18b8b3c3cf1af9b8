"""Giving one search 16-bit codes, where the bytes would leave it too many rows to verify."""

from knnkern import _kernels
from knnkern._engine import codes, costs
from knnkern._engine.planning import AMPLE_STRETCH, TYPICAL_IN_RADIUS
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings

# A trial takes a few queries through the first rows: no fewer cells than this, or an eighth.
TRIAL_QUERIES, TRIAL_CELLS, MAX_TRIAL_PARTS = 4, 2**20, 8
# It has to be a small part of the search.
MIN_QUERIES_TO_TRY, MIN_TIME_TO_TRY = 256, 10**6
# Rows that are packed as a search goes take this much longer in 16 bits.
SECOND_BYTE_PACKING = 0.3


def sharpened(segment: Segment, settings: Settings, request: Request) -> Segment | None:
    """The segment with 16-bit codes, if this search would repay them."""
    store, rows, n_queries = segment.store, segment.rows, len(request.queries)
    if n_queries < codes.MIN_QUERIES_TO_SHARE_CODES or not store.can_sharpen:
        return None
    if segment.rows_visited or segment.components or request.selective:
        return None
    metric, k, packing = settings.metric, request.n_wanted, costs.pack(*rows.shape)
    n_threads = costs.threads_for(packing, settings.n_threads)
    at_once = store.codes is not None and rows.size <= codes.MAX_LENT_SHORTS * n_threads
    if at_once:
        setup = (packing + costs.HAND_OFF) / n_queries
    else:
        setup = packing / min(n_queries, AMPLE_STRETCH)
        setup *= SECOND_BYTE_PACKING if store.codes is None else 1
    if not codes.shorts_pay(
        store, metric, codes.least_waste(k or TYPICAL_IN_RADIUS), setup
    ) and not (
        store.codes is not None
        and n_queries >= MIN_QUERIES_TO_TRY
        and n_queries * costs.sweep(metric, *rows.shape) >= MIN_TIME_TO_TRY
        and codes.shorts_pay(store, metric, _tried_waste(segment, request), setup)
    ):
        return None
    store = store.copy(with_codes=False)
    store.sharpen()
    if at_once:
        codes.add_codes(store, rows, metric, k or TYPICAL_IN_RADIUS, n_threads)
    return segment._replace(store=store)


def _tried_waste(segment: Segment, request: Request) -> float:
    """The rows that a query would verify in vain."""
    kernels, rows, k = _kernels.active, segment.rows, request.k
    queries, _, radii, *_ = request.part(
        slice(None, None, -(-len(request.queries) // TRIAL_QUERIES))
    )
    n_parts = max(1, min(MAX_TRIAL_PARTS, rows.size // TRIAL_CELLS, k or MAX_TRIAL_PARTS))
    head = segment.store.head(len(rows) // n_parts)
    search = kernels.Search(((head, 0, None, None),), queries, k and k // n_parts, radii)
    search.run(kernels.Route.TRY_BYTES)
    return search.rows_visited * n_parts / len(queries)
