"""Making rows into segments, with the codes or the tree that their queries will repay."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import codes, costs
from knnkern._engine.memory import is_plain, memory_map_of
from knnkern._engine.metrics import Metric
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.threads import split
from knnkern._engine.tree import SURE_COLUMNS, plant_tree, rows_visited, tree_pays
from knnkern._engine.validation import name_bad_value

# The kernels number a segment's rows in 32 bits.
MAX_ROWS = 2**31 - 2**10
# A memory map gets codes or a tree only where those are small. Otherwise it is streamed in
# slices, which stay in the page cache while all the queries see them.
MAX_MAPPED_CODE_BYTES, MAX_MAPPED_TREE_BYTES, SLICE_BYTES = 2**26, 2**29, 2**29


def wants_tree(rows: NDArray[Any], settings: Settings, copy: bool, n_queries: int) -> bool:
    n_rows, n_features = rows.shape
    if settings.algorithm != "auto" or n_rows < codes.MIN_SCREENED_ROWS:
        return n_rows > 0 and settings.algorithm == "kd_tree"
    large = n_rows * (8 * n_features + 24) > MAX_MAPPED_TREE_BYTES
    if large and not copy and memory_map_of(rows) is not None:
        return False
    return tree_pays(rows, settings.metric, n_queries)


def build_segments(
    rows: NDArray[Any],
    indices: int | NDArray[np.int64],
    settings: Settings,
    copy: bool,
    n_queries: int,
    only_k: int | None = None,
) -> tuple[Segment, ...]:
    """Make rows searchable, with what `n_queries` would repay, perhaps for one search at `only_k`.

    `indices` are the rows' own, or the first of consecutive ones.
    """
    try:
        if len(rows) <= MAX_ROWS:
            return _built_segments(rows, indices, settings, copy, n_queries, only_k)
        return tuple(
            segment
            for part in _parts(rows, indices, -(-len(rows) // MAX_ROWS))
            for segment in _built_segments(*part, settings, copy, n_queries, None)
        )
    except _kernels.active.BadValue:
        name_bad_value((rows, "data", 0))


def _parts(rows: NDArray[Any], indices: Any, n_parts: int) -> list[tuple[NDArray[Any], Any]]:
    return [
        (rows[start:stop], indices + start if isinstance(indices, int) else indices[start:stop])
        for start, stop in split(len(rows), n_parts)
    ]


def _is_large_map(rows: NDArray[Any], copy: bool) -> bool:
    return rows.size > MAX_MAPPED_CODE_BYTES and not copy and memory_map_of(rows) is not None


def _built_segments(
    source: NDArray[Any],
    indices: int | NDArray[np.int64],
    settings: Settings,
    copy: bool,
    n_queries: int,
    only_k: int | None,
) -> tuple[Segment, ...]:
    kernels, metric = _kernels.active, settings.metric
    tree = wants_tree(source, settings, copy, n_queries)
    if not tree and _is_large_map(source, copy):
        return tuple(
            _segment(_unpacked_store(rows, metric, costs.EXPECTED_QUERIES), its_indices, n_queries)
            for rows, its_indices in _parts(source, indices, -(-source.nbytes // SLICE_BYTES))
        )
    if only_k and not tree and codes.packs_as_it_goes(source, n_queries, only_k):
        return (_segment(_unpacked_store(source, metric, n_queries), indices, n_queries),)
    time = costs.pack(*source.shape) if n_queries else costs.copy(source.size)
    n_threads = costs.threads_for(time, settings.n_threads)
    rows = source
    if copy or memory_map_of(source) is None:
        rows = kernels.as_bytes_if_lossless(source, n_threads)
        if rows is not source:
            source = rows
        elif copy or not is_plain(source):
            rows = np.empty(source.shape, source.dtype.type)
    store = kernels.Store(rows, metric.code, metric.p, True)
    equip(store, source, settings, n_queries, tree, n_threads, only_k)
    return (_segment(store, indices, n_queries),)


def _wants_codes(store: Any, settings: Settings, tree: bool) -> bool:
    # Between a few columns and many, large batches can prefer the scan to the tree.
    if tree and (settings.algorithm == "kd_tree" or store.rows.shape[1] <= SURE_COLUMNS):
        return False
    return store.codes is None and len(store.rows) >= codes.MIN_SCREENED_ROWS


def equip(
    store: Any,
    source: NDArray[Any],
    settings: Settings,
    n_queries: int,
    tree: bool,
    n_threads: int,
    only_k: int | None = None,
) -> None:
    """Fill a store's rows from `source`, and give it the codes and the tree that it lacks."""
    screened = codes.repay_fitting(store, n_queries)
    if (screened or tree) and not store.is_fitted:
        store.fit(source)
    if screened and _wants_codes(store, settings, tree):
        codes.add_codes(store, source, settings.metric, only_k, n_threads)
    elif store.codes is None and (not tree or store.rows is not source):
        store.fill(source, n_threads)
    if tree:
        plant_tree(store, settings.n_threads)


def _segment(store: Any, indices: int | NDArray[np.int64], n_queries: int) -> Segment:
    n_rows, scattered = len(store.rows), None
    if not isinstance(indices, int):
        if n_rows and indices[-1] - indices[0] >= n_rows:
            scattered = np.array(indices)
        indices = int(indices[0]) if n_rows else 0
    return Segment(store, indices, scattered, None, n_rows, rows_visited(store), n_queries)


def _unpacked_store(rows: NDArray[Any], metric: Metric, n_queries: int) -> Any:
    """A store that reads nothing but a sample now; each search checks what it reads."""
    store = _kernels.active.Store(rows, metric.code, metric.p)
    if codes.repay_fitting(store, n_queries):
        store.fit(rows, max(32, n_queries))  # the more queries, the more a good fit repays
    return store
