"""An index's contents at one moment. Changing it makes a new one, so searches need no lock."""

from collections.abc import Iterator
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import codes, costs, planning, searching
from knnkern._engine.adapting import faster_form, first_trial
from knnkern._engine.building import build_segments
from knnkern._engine.memory import is_read_only_map, memory_map_of
from knnkern._engine.neighbors import Nearest
from knnkern._engine.planning import Plan
from knnkern._engine.rows import check_all
from knnkern._engine.searching import Request
from knnkern._engine.segments import Segment, Settings
from knnkern._engine.sharpening import sharpened
from knnkern._engine.threads import resolve_threads
from knnkern._engine.validation import (
    check_k,
    name_bad_value,
    read_rows,
    refuse_index,
)

# Stored rows are gathered in pieces of this size, to be queries or to be saved.
PIECE_BYTES = 2**25
# Each segment is more than this many times as long as the next, so there are few of them, and
# a row is packed again only a logarithmic number of times.
MERGE_RATIO = 4
MAX_KEPT_PLANS = 64
# The rows that a mask allows are copied out only up to this size, since they count as scratch.
MAX_GATHERED_BYTES = 2**25


class Snapshot:
    def __init__(self, segments: tuple[Segment, ...], next_index: int, settings: Settings) -> None:
        self.segments, self.next_index, self.settings = segments, next_index, settings
        self.shape = (sum([segment.n_alive for segment in segments]), segments[0].rows.shape[1])
        self._queries_seen, self._next_trial = 0, first_trial(segments[0])
        self._plans: dict[tuple[int, int | None, bool], Plan] = {}

    @classmethod
    def build(cls, data: Any, settings: Settings, copy: bool, n_queries: int) -> Self:
        """Build what `n_queries` would repay. More is built if more come."""
        rows = read_rows(data, "data", settings.metric.name)
        copy = copy and not is_read_only_map(rows)
        return cls(build_segments(rows, 0, settings, copy, n_queries), len(rows), settings)

    @classmethod
    def restore(
        cls, rows: NDArray[Any], indices: NDArray[np.int64], next_index: int, settings: Settings
    ) -> Self:
        segments = build_segments(rows, indices, settings, False, costs.EXPECTED_QUERIES)
        return cls(segments, next_index, settings)

    @classmethod
    def search_once(cls, queries: Any, data: Any, k: int, settings: Settings) -> Nearest:
        rows = read_rows(data, "data", settings.metric.name)
        queries = read_rows(queries, "queries", settings.metric.name, rows.shape)
        k = check_k(k, len(rows))
        segments = build_segments(rows, 0, settings, False, len(queries), k)
        return cls(segments, len(rows), settings).find_plainly(queries, k)

    def read(self, values: Any, name: str) -> NDArray[Any]:
        return read_rows(values, name, self.settings.metric.name, self.shape)

    def find_plainly(
        self, queries: NDArray[Any], k: int | None, radii: NDArray[np.float64] | None = None
    ) -> Any:
        """`find` with no other option. A small call goes straight to the kernels, with the plan
        of the last one of its size."""
        n_queries, settings = len(queries), self.settings
        if radii is None and (type(k) is not int or not 0 < k <= self.shape[0]):
            k = check_k(k, self.shape[0])
        try:
            self._queries_seen += n_queries
            if self._queries_seen >= self._next_trial:
                self._adapt(Request(queries, k, radii))
            # Read in this order, plans that outlast another thread's `_adapt` suit its segments.
            plans, segments, size = self._plans, self.segments, (n_queries, k, radii is None)
            plan = plans.get(size)
            if not plan or 1 < plan.n_threads > resolve_threads(settings.n_threads):
                request = Request(queries, k, radii)
                first = sharpened(segments[0], settings, request)
                if first is not segments[0] or not searching.is_simple(segments, request):
                    return self._search(first, request)
                if len(plans) >= MAX_KEPT_PLANS:
                    plans.clear()
                plan = plans[size] = planning.plan(segments, settings, n_queries, request.n_wanted)
            return self._in_range(_kernels.active.Search(segments, queries, k, radii).run(*plan))
        except _kernels.active.BadValue:
            self._name_bad_value(queries)

    def find(self, request: Request) -> Any:
        try:
            if request.mask is None:
                self._queries_seen += len(request.queries)
                if self._queries_seen >= self._next_trial:
                    self._adapt(request)
            elif allowed := self._gathered(request, request.mask):
                return allowed.find(request._replace(mask=None, allowed_share=1))
            return self._search(sharpened(self.segments[0], self.settings, request), request)
        except _kernels.active.BadValue:
            self._name_bad_value(request.queries if request.own is None else request.queries[:0])

    def _gathered(self, request: Request, mask: NDArray[np.bool_]) -> "Snapshot | None":
        """A snapshot of just the rows that the mask allows, if they are few and this repays it."""
        segments, settings, share = self.segments, self.settings, request.allowed_share
        n_queries, k = len(request.queries), request.n_wanted
        if not share or not planning.gathering_pays(segments, settings, n_queries, k, share):
            return None
        # Beside its cells, a row may come to need a tree's 4 bytes a cell and a few indices.
        size = share * self.shape[0] * (self.shape[1] * (self.dtype.itemsize + 4) + 32)
        if size > MAX_GATHERED_BYTES or not segments[0].store.is_checked:
            return None
        rows, indices = searching.join([segment.allowed_by(mask) for segment in segments])
        gathered = build_segments(rows, indices, settings, False, n_queries, k)
        return Snapshot(gathered, self.next_index, settings)

    def _search(self, first: Segment, request: Request) -> Any:
        return self._in_range(searching.find((first, *self.segments[1:]), self.settings, request))

    def _adapt(self, request: Request) -> None:
        """Give the first segment a faster form, if the queries seen would have repaid it.

        The answers stay the same, so it does not matter which form a concurrent search sees.
        """
        if len(request.queries):
            self._next_trial = 2 * self._queries_seen
            first = faster_form(self.segments[0], self.settings, request, self._queries_seen)
            self.segments, self._plans = (first, *self.segments[1:]), {}

    def _in_range(self, found: Any) -> Any:
        if self.settings.metric.name in ("sqeuclidean", "inner_product"):
            _kernels.active.refuse_underflow(found[0])
        return found

    def _name_bad_value(self, queries: NDArray[Any]) -> NoReturn:
        # Rows that are streamed are checked only as they are read.
        stored = [(segment.rows, "data", segment.first_index) for segment in self.segments]
        name_bad_value((queries, "queries", 0), *stored)

    def live_indices(self) -> NDArray[np.int64]:
        if self.shape[0] == self.next_index:
            return np.arange(self.next_index, dtype=np.int64)
        return np.concatenate([segment.live_indices() for segment in self.segments])

    def count_allowed(self, mask: NDArray[np.bool_]) -> int:
        if self.shape[0] == self.next_index:
            return int(np.count_nonzero(mask))
        return int(np.count_nonzero(mask[self.live_indices()]))

    def _owners(self, indices: NDArray[np.int64]) -> list[tuple[int, Any]]:
        if len(self.segments) == 1:
            return [(0, slice(None))]
        firsts = [segment.first_index for segment in self.segments]
        owners = np.maximum(np.searchsorted(firsts, indices, side="right") - 1, 0)
        return [(n, owners == n) for n in np.flatnonzero(np.bincount(owners)).tolist()]

    def _locate(self, indices: NDArray[np.int64]) -> Iterator[tuple[int, Any, NDArray[np.int64]]]:
        """For each segment that may be named: its number, which of `indices`, and their rows."""
        for number, which in self._owners(indices):
            segment, wanted = self.segments[number], indices[which]
            if segment.indices is None:
                rows = wanted - segment.first_index
                found = (rows >= 0) & (rows < len(segment.rows))
            else:
                rows = np.minimum(np.searchsorted(segment.indices, wanted), len(segment.rows) - 1)
                found = segment.indices[rows] == wanted
            if segment.alive is not None:
                found[found] = segment.alive[rows[found]]
            if not found.all():
                refuse_index(wanted[~found][0])
            yield number, which, rows

    def check_live(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        list(self._locate(indices))
        return indices

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*[segment.rows.dtype for segment in self.segments])

    def pieces(self, indices: NDArray[np.int64] | None = None) -> Iterator[NDArray[Any]]:
        """The rows with these indices (or all live ones) in order, without copying many at once."""
        if indices is None:
            if len(self.segments) == 1 and self.segments[0].alive is None:
                yield self.segments[0].rows
                return
            indices = self.live_indices()
        length = max(1, PIECE_BYTES // (self.shape[1] * self.dtype.itemsize))
        for start in range(0, max(1, len(indices)), length):
            some = indices[start : start + length]
            piece = np.empty((len(some), self.shape[1]), self.dtype)
            for number, which, rows in self._locate(some):
                piece[which] = self.segments[number].rows[rows]
            yield piece

    as_queries = pieces

    def with_rows(self, rows: NDArray[Any]) -> "Snapshot":
        check_all(rows, "rows", self.settings.n_threads)
        kept = [segment for segment in self.segments if segment.n_alive]
        absorbed: list[Segment] = []
        n_rows = len(rows)
        while kept and kept[-1].n_alive <= MERGE_RATIO * n_rows and not _is_mapped(kept[-1]):
            absorbed.insert(0, kept.pop())
            n_rows += absorbed[0].n_alive
        next_index = self.next_index + len(rows)
        first = absorbed[0].first_index if absorbed else self.next_index
        indices: int | NDArray[np.int64] = first
        if next_index - first != n_rows:
            added = np.arange(self.next_index, next_index, dtype=np.int64)
            indices = np.concatenate([*(segment.live_indices() for segment in absorbed), added])
        if absorbed:
            rows = np.concatenate([*(segment.live_rows() for segment in absorbed), rows])
        # A few rows are measured directly, which keeps adding them one by one cheap.
        n_queries = costs.EXPECTED_QUERIES if n_rows >= codes.MIN_SCREENED_ROWS else 0
        merged = build_segments(rows, indices, self.settings, not absorbed, n_queries)
        return Snapshot((*kept, *merged), next_index, self.settings)

    def without(self, indices: NDArray[np.int64]) -> "Snapshot":
        segments = list(self.segments)
        for number, _, rows in self._locate(indices):
            segment = segments[number]
            alive = (
                np.ones(len(segment.rows), bool) if segment.alive is None else segment.alive.copy()
            )
            alive[rows] = False
            segment = segment._replace(alive=alive, n_alive=int(np.count_nonzero(alive)))
            if 2 * segment.n_alive < len(alive) and not _is_mapped(segment):
                live = segment.live_rows(), segment.live_indices()
                (segment,) = build_segments(*live, self.settings, False, costs.EXPECTED_QUERIES)
            segments[number] = segment
        # One segment stays, even if empty: it knows the number of columns.
        kept = [segment for segment in segments if segment.n_alive] or segments[:1]
        return Snapshot(tuple(kept), self.next_index, self.settings)


def _is_mapped(segment: Segment) -> bool:
    return memory_map_of(segment.rows) is not None
