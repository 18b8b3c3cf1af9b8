"""Whether a store's rows get codes, and of how many bits."""

from typing import Any

from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.memory import is_plain
from knnkern._engine.metrics import Metric

# Fewer rows get neither codes nor a tree. They are fitted only for a batch to be ranked abreast.
MIN_SCREENED_ROWS, MIN_QUERIES_FOR_FEW_ROWS = _kernels.active.MIN_SCREENED_ROWS, 128
# Fewer pairs of cells are measured directly. Each row costs as much as some more cells.
MIN_PAIRS_TO_FIT, ROW_OVERHEAD = 2**16, 32
# For fewer queries, a lone search packs as it goes.
MIN_QUERIES_TO_KEEP_CODES = 192
# But codes that fit the cache are cheap to keep, and then threads can share out the queries.
MAX_CACHED_CELLS, MIN_QUERIES_TO_SHARE_CODES = 2**22, 12
# Fewer cells are packed again sooner than they are kept.
MIN_SHARED_CELLS = 2**14
# Narrower rows are swept as quickly through a finer screen than the codes that are kept.
MIN_SHARED_WIDTH = 3
# Where columns are contiguous, reading one row costs as much as copying this many.
COLUMN_READ_COST = 8
# An index has a byte a cell for codes, so only a tiny one keeps 16 bits. Codes that are packed for
# one search count as its scratch.
MAX_KEPT_SHORTS, MAX_LENT_SHORTS = 2**15, 3 * 2**22
# A box that proved too small is fitted again, to this many cells.
MAX_REFIT_CELLS = 2**27


def repay_fitting(store: Any, n_queries: int) -> bool:
    n_rows, n_features = store.rows.shape
    n_pairs = n_queries * n_rows * (n_features + ROW_OVERHEAD)
    fewest = store.fewest_to_screen if n_rows >= MIN_SCREENED_ROWS else MIN_QUERIES_FOR_FEW_ROWS
    return n_pairs >= MIN_PAIRS_TO_FIT and n_queries >= fewest


def packs_as_it_goes(rows: NDArray[Any], n_queries: int, k: int) -> bool:
    """Whether a lone search has too few queries to keep codes for, or to copy scattered cells."""
    if not is_plain(rows):
        by_column = abs(rows.strides[0]) < abs(rows.strides[1])
        n_read = n_queries * k * (COLUMN_READ_COST if by_column else 1)
        if n_queries >= _kernels.active.FEWEST_TO_PACK and n_read > len(rows):
            return False
    cached = MIN_SHARED_CELLS <= rows.size <= MAX_CACHED_CELLS and rows.shape[1] >= MIN_SHARED_WIDTH
    shared = cached and n_queries >= MIN_QUERIES_TO_SHARE_CODES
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
