"""Segments: immutable runs of rows, each with its own byte codes or tree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.chunks import as_bytes_if_lossless, for_chunks
from knnkern._engine.components import Components
from knnkern._engine.memory import is_plain, memory_map_of
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import resolve_threads, split
from knnkern._engine.tree import (
    MAX_TREE_ROWS,
    SURE_COLUMNS,
    plant_tree,
    rows_visited,
    tree_pays,
)

# Fewer rows are measured directly, which keeps `add` of a single row cheap.
MIN_SCREENED_ROWS = 48
# A one-off search packs as it goes, and skips even that for fewer queries than the first number.
MIN_QUERIES_TO_FIT, MIN_QUERIES_TO_KEEP_CODES = 3, 192
# A memory map gets codes or a tree only where those are small. Otherwise it is streamed in
# slices, which stay in the page cache while all the queries see them.
MAX_MAPPED_CODE_BYTES, MAX_MAPPED_TREE_BYTES, SLICE_BYTES = 2**26, 2**29, 2**29
# Few rows are each measured many times, so a one-off search converts this many cells up front.
MAX_TIDIED_CELLS = 2**16
# A box that proved too small is fitted again, to this many cells.
MAX_REFIT_CELLS = 2**27


class Settings(NamedTuple):
    metric: Metric
    algorithm: str
    n_threads: int | None


class Segment(NamedTuple):
    """The kernels read the first four fields."""

    store: Any
    first_index: int
    indices: NDArray[np.int64] | None  # ascending; None if they count up from first_index
    alive: NDArray[np.bool_] | None  # None if no row was removed
    n_alive: int
    rows_visited: float = 0  # by a query in the tree, if there is one
    components: Components | None = None  # in place of the store's own codes
    planned_for: int = 0  # queries

    @property
    def rows(self) -> NDArray[Any]:
        return self.store.rows

    @property
    def is_packed(self) -> bool:
        return self.store.codes is not None or self.components is not None

    def with_components(self, components: Components) -> "Segment":
        return self._replace(store=self.store.without_codes(), components=components)

    def live_indices(self) -> NDArray[np.int64]:
        indices = self.indices
        if indices is None:
            indices = np.arange(self.first_index, self.first_index + len(self.rows), dtype=np.int64)
        return indices if self.alive is None else indices[self.alive]

    def live_rows(self) -> NDArray[Any]:
        return self.rows if self.alive is None else self.rows[self.alive]


def wants_tree(rows: NDArray[Any], settings: Settings, copy: bool, n_queries: int) -> bool:
    n_rows, n_features = rows.shape
    if settings.algorithm == "kd_tree" and n_rows > MAX_TREE_ROWS:
        raise ValueError(f"a kd-tree holds up to {MAX_TREE_ROWS} rows; use algorithm='brute'")
    if settings.algorithm != "auto" or n_rows < MIN_SCREENED_ROWS:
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
    n_queries: int | None = None,
) -> tuple[Segment, ...]:
    """Make rows searchable, for any number of queries or for just `n_queries`.

    `indices` are the rows' own, or the first of consecutive ones.
    """
    mapped = not copy and memory_map_of(rows) is not None
    planned_for = costs.EXPECTED_QUERIES if n_queries is None else n_queries
    tree = wants_tree(rows, settings, copy, planned_for)
    if mapped and not tree and rows.size > MAX_MAPPED_CODE_BYTES:
        return tuple(
            _segment(
                _unpacked_store(rows[start:stop], settings.metric, costs.EXPECTED_QUERIES),
                indices + start if isinstance(indices, int) else indices[start:stop],
            )
            for start, stop in split(len(rows), -(-rows.nbytes // SLICE_BYTES))
        )
    if n_queries is not None and n_queries < MIN_QUERIES_TO_KEEP_CODES and not tree:
        if rows.size <= MAX_TIDIED_CELLS and n_queries >= MIN_QUERIES_TO_FIT:
            rows = _tidied(rows, settings.metric)
        store = _unpacked_store(rows, settings.metric, n_queries)
        return (_segment(store, indices),)
    segment = _segment(_built_store(rows, settings, copy, mapped, tree), indices)
    return (segment._replace(planned_for=planned_for),)


def _segment(store: Any, indices: int | NDArray[np.int64]) -> Segment:
    n_rows = len(store.rows)
    visited = 0 if store.nodes is None else rows_visited(store)
    if isinstance(indices, int):
        return Segment(store, indices, None, None, n_rows, visited)
    first = int(indices[0]) if n_rows else 0
    consecutive = not n_rows or indices[-1] - first == n_rows - 1
    return Segment(store, first, None if consecutive else np.array(indices), None, n_rows, visited)


def _unpacked_store(rows: NDArray[Any], metric: Metric, n_queries: int) -> Any:
    """A store that reads nothing but a sample now; each search checks what it reads."""
    store = _kernels.active.Store(rows, metric.code, metric.p)
    if n_queries >= MIN_QUERIES_TO_FIT:
        store.fit(rows, max(32, n_queries))  # the more queries, the more a good fit repays
    return store


def _built_store(
    source: NDArray[Any], settings: Settings, copy: bool, mapped: bool, tree: bool
) -> Any:
    kernels, metric = _kernels.active, settings.metric
    n_rows, n_features = source.shape
    if n_rows < MIN_SCREENED_ROWS and not tree:
        kernels.check(source)
        return kernels.Store(source.copy() if copy else source, metric.code, metric.p, True)
    n_threads = resolve_threads(settings.n_threads)
    rows = source if mapped else as_bytes_if_lossless(source, n_threads)
    if rows is not source:
        source = rows
    elif copy or not (mapped or is_plain(source)):
        rows = np.empty(source.shape, source.dtype.newbyteorder("="))
    store = kernels.Store(rows, metric.code, metric.p, True)
    store.fit(source)
    # Between a few columns and many, large batches can prefer the scan to the tree.
    codes = store.has_byte_screen and not (
        tree and (settings.algorithm == "kd_tree" or n_features <= SURE_COLUMNS)
    )
    if codes:
        store.allocate_codes()

    def fill(start: int, stop: int) -> None:
        if rows is not source:
            np.copyto(rows[start:stop], source[start:stop])
        if codes:
            store.pack_codes(rows[start:stop], start)
        elif not tree:
            kernels.check(rows[start:stop])

    for_chunks(fill, source, n_threads)
    if store.has_outliers:
        source = rows
        store.fit(rows, MAX_REFIT_CELLS // n_features)
        for_chunks(fill, rows, n_threads)
    if tree:
        plant_tree(store, n_threads)
    return store


def _tidied(rows: NDArray[Any], metric: Metric) -> NDArray[Any]:
    """The rows in a form that is measured as it lies."""
    # Converting 64-bit integers would hide those that are out of range.
    wide = rows.dtype.kind != "f" and rows.itemsize == 8
    if wide or (rows.dtype == np.uint8 and metric.name != "cosine"):
        return np.ascontiguousarray(rows)
    return np.ascontiguousarray(rows, np.promote_types(rows.dtype, np.float32).type)
