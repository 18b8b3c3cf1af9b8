"""Whether a store's rows get codes, and of how many bits."""

from typing import Any

from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.metrics import Metric

# Fewer rows are measured directly, which keeps `add` of a single row cheap.
MIN_SCREENED_ROWS = 48
# So are rows that fewer queries will see, or with fewer pairs of cells to compare in all.
MIN_QUERIES_TO_FIT, MIN_PAIRS_TO_FIT = 3, 2**15
# For fewer queries, a lone search packs as it goes.
MIN_QUERIES_TO_KEEP_CODES = 192
# But codes that fit the cache are cheap to keep, and then threads can share out the queries.
MAX_CACHED_CELLS, MIN_QUERIES_TO_SHARE_CODES = 2**22, 12
# An index has a byte a cell for codes, so only a tiny one keeps 16 bits. Codes that are packed for
# one search count as its scratch.
MAX_KEPT_SHORTS, MAX_LENT_SHORTS = 2**15, 3 * 2**22
# A box that proved too small is fitted again, to this many cells.
MAX_REFIT_CELLS = 2**27


def repay_fitting(rows: NDArray[Any], n_queries: int) -> bool:
    return n_queries >= MIN_QUERIES_TO_FIT and n_queries * rows.size >= MIN_PAIRS_TO_FIT


def repay_packing(store: Any, n_queries: int) -> bool:
    rows = store.rows
    return store.codes is None and len(rows) >= MIN_SCREENED_ROWS and repay_fitting(rows, n_queries)


def packs_as_it_goes(rows: NDArray[Any], n_queries: int) -> bool:
    """Whether a lone search has too few queries to keep codes for."""
    shared = rows.size <= MAX_CACHED_CELLS and n_queries >= MIN_QUERIES_TO_SHARE_CODES
    return n_queries < MIN_QUERIES_TO_KEEP_CODES and not shared


def add_codes(
    store: Any, source: NDArray[Any], metric: Metric, only_k: int | None, n_threads: int
) -> None:
    """Fill a fitted store from `source`, with codes to keep or for one search at `only_k`."""
    rows = store.rows
    if rows.shape[1] <= _kernels.active.MAX_CODED_COLUMNS:
        room = MAX_LENT_SHORTS if only_k else MAX_KEPT_SHORTS
        if rows.size <= room and shorts_pay(store, metric, least_waste(only_k or costs.EXPECTED_K)):
            store.sharpen()
        store.allocate_codes()
    store.fill(source, n_threads)
    if store.has_outliers:
        store.fit(rows, MAX_REFIT_CELLS // rows.shape[1])
        store.fill(rows, n_threads)


def shorts_pay(store: Any, metric: Metric, wasted: float, setup: float = 0) -> bool:
    """Whether they spare a query more verifying than their longer sweep and `setup` cost it."""
    rows = store.rows
    spared = wasted * costs.verify_among(metric, rows)
    return rows.size * costs.sweep_of_a_second_byte() + setup < spared and store.can_sharpen


def least_waste(k: int) -> float:
    """Even on data that suits them, bytes let about this many rows too many through."""
    return (1 + 0.4 * k) * (1.5 if _kernels.active.NARROWS_QUERIES else 1)
