"""Choosing 16-bit codes, where bytes would leave too many rows to verify."""

from typing import Any

import numpy as np

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.chunks import spaced_sample
from knnkern._engine.metrics import Metric

# An index has a byte a cell for codes, so only a tiny one keeps 16 bits. Codes that are packed for
# one search count as its scratch.
MAX_KEPT_CELLS, MAX_LENT_CELLS = 2**15, 2**24
# A trial searches one row in TRIAL_SHARE, within these limits.
TRIAL_SHARE, MIN_TRIAL_ROWS, MAX_TRIAL_ROWS, TRIAL_QUERIES = 16, 48, 512, 6
# Less work would not repay it: cells, and cells times queries.
MIN_TRIAL_CELLS, MIN_TRIAL_PAIRS = 2**19, 2**25
# Bytes let this many through for the nearest row, however few rows there are.
USUAL_IN_TRIAL = 4
# Rows that are enough for a trial are seldom in the cache, and take so many times as long.
UNCACHED = 2


def shorts_pay(store: Any, metric: Metric, k: int, n_wasted: float = 0, setup: float = 0) -> bool:
    """Whether 16-bit codes spare a query more verifying than their longer sweep and `setup`.

    `n_wasted` is what a trial found for k = 1. Even on data that suits them, bytes waste some.
    """
    rows = store.rows
    longer = rows.size * costs.sweep_of_a_byte()
    growth = (1 + k * MAX_TRIAL_ROWS / len(rows)) ** 0.5
    n_wasted = max(UNCACHED * growth * (n_wasted - k), 1 + 0.4 * k)
    return longer + setup < n_wasted * costs.verify_one(metric, rows.shape[1])


def rows_wasted(store: Any, n_queries: int) -> float:
    """How many rows a query like this store's own would verify only because bytes are coarse."""
    kernels, rows = _kernels.active, store.rows
    if (
        rows.size < max(MIN_TRIAL_CELLS, MIN_TRIAL_PAIRS / max(1, n_queries))
        or len(rows) < TRIAL_SHARE * MIN_TRIAL_ROWS
        or store.codes is None
        or not store.can_sharpen
    ):
        return 0
    step = max(TRIAL_SHARE, len(rows) // MAX_TRIAL_ROWS)
    queries = spaced_sample(rows[step // 2 :: step], TRIAL_QUERIES)[:TRIAL_QUERIES]
    sample = store.over(rows[::step])
    sample.allocate_codes()
    sample.fill(sample.rows, 1)
    segments, route = ((sample, 0, None, None),), kernels.Route.ONLY_BYTES
    nearest = kernels.Search(segments, queries, 1).run(route)[0]
    # A radius search verifies just the rows that the bound lets through.
    search = kernels.Search(segments, queries, 1, np.ravel(nearest))
    search.run(route)
    return max(0, search.rows_verified / TRIAL_QUERIES - USUAL_IN_TRIAL) * step
