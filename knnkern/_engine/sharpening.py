"""Giving one search 16-bit codes, where the bytes would leave it too many rows to verify."""

from knnkern import _kernels
from knnkern._engine import codes, costs
from knnkern._engine.planning import AMPLE_STRETCH, TYPICAL_IN_RADIUS
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.threads import resolve_threads

# A trial takes a few queries through the first rows: no fewer cells than this, or an eighth.
TRIAL_QUERIES, TRIAL_CELLS, MAX_TRIAL_PARTS = 4, 2**20, 8
# It has to be a small part of the search.
MIN_QUERIES_TO_TRY, MIN_TIME_TO_TRY = 256, 10**6
# Rows that are packed as a search goes take this much longer in 16 bits.
SECOND_BYTE_PACKING = 0.3
# Under a stricter mask, most of the codes would be packed in vain.
MIN_ALLOWED_SHARE = 0.5


def sharpened(segment: Segment, settings: Settings, request: Request) -> Segment:
    """The segment with 16-bit codes, if this search would repay them, or else as it is."""
    store, rows, n_queries = segment.store, segment.rows, len(request.queries)
    if n_queries < codes.MIN_QUERIES_TO_SHARE_CODES or not store.can_sharpen:
        return segment
    if segment.rows_visited or segment.components or request.allowed_share < MIN_ALLOWED_SHARE:
        return segment
    metric, k = settings.metric, request.n_wanted or TYPICAL_IN_RADIUS
    packing = costs.pack(*rows.shape)
    at_once = store.codes is not None and _has_room(rows.size, settings)
    if at_once:
        setup = (packing + costs.HAND_OFF) / n_queries
    else:
        setup = packing / min(n_queries, AMPLE_STRETCH)
        setup *= SECOND_BYTE_PACKING if store.codes is None else 1
    pays = codes.shorts_pay(store, metric, codes.least_waste(k), setup)
    if not pays and _repays_trial(segment, settings, n_queries):
        pays = codes.shorts_pay(store, metric, _tried_waste(segment, request), setup)
    if not pays:
        return segment
    store = store.copy(with_codes=False)
    store.sharpen()
    if at_once:
        codes.add_codes(store, rows, metric, k, costs.threads_for(packing, settings.n_threads))
    return segment._replace(store=store)


def _has_room(n_cells: int, settings: Settings) -> bool:
    """Each thread brings its own allowance of scratch. Counting them takes a system call."""
    room = codes.MAX_LENT_SHORTS
    return n_cells <= room or n_cells <= room * resolve_threads(settings.n_threads)


def _repays_trial(segment: Segment, settings: Settings, n_queries: int) -> bool:
    if segment.store.codes is None or n_queries < MIN_QUERIES_TO_TRY:
        return False
    return n_queries * costs.sweep(settings.metric, *segment.rows.shape) >= MIN_TIME_TO_TRY


def _tried_waste(segment: Segment, request: Request) -> float:
    """The rows that a query would verify in vain."""
    kernels, rows, k = _kernels.active, segment.rows, request.k
    gap = -(-len(request.queries) // TRIAL_QUERIES)
    queries, _, radii, *_ = request.part(slice(None, None, gap))
    n_parts = max(1, min(MAX_TRIAL_PARTS, rows.size // TRIAL_CELLS, k or MAX_TRIAL_PARTS))
    head = segment.store.head(len(rows) // n_parts)
    search = kernels.Search(((head, 0, None, None),), queries, k and k // n_parts, radii)
    search.run(kernels.Route.TRY_BYTES)
    return search.rows_visited * n_parts / len(queries)
