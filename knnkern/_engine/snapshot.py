"""An index's contents at one moment. Changing it makes a new one, so searches need no lock."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knnkern._engine import costs
from knnkern._engine.inputs import Settings, memory_map_of
from knnkern._engine.rows import check_all
from knnkern._engine.searcher import MIN_SCREENED_ROWS, Searcher, Segment, build_segments
from knnkern._engine.validation import refuse_index

# Stored rows are gathered in pieces of this size, to be queries or to be saved.
PIECE_BYTES = 2**25
# Each segment is more than this many times as long as the next, so there are few of them, and
# a row is packed again only a logarithmic number of times.
MERGE_RATIO = 4


class Snapshot(Searcher):
    __slots__ = ()

    @classmethod
    def restore(
        cls, rows: NDArray[Any], indices: NDArray[np.int64], next_index: int, settings: Settings
    ) -> Self:
        segments = build_segments(rows, indices, settings, False, costs.EXPECTED_QUERIES)
        return cls(segments, next_index, settings)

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
        n_queries = costs.EXPECTED_QUERIES if n_rows >= MIN_SCREENED_ROWS else 0
        merged = build_segments(rows, indices, self.settings, not absorbed, n_queries)
        return Snapshot((*kept, *merged), next_index, self.settings)

    def without(self, indices: NDArray[np.int64]) -> "Snapshot":
        segments = list(self.segments)
        for number, _, rows in self._locate(indices):
            segment = segments[number].without(rows)
            if 2 * segment.n_alive < len(segment.rows) and not _is_mapped(segment):
                live = segment.live_rows(), segment.live_indices()
                (segment,) = build_segments(*live, self.settings, False, costs.EXPECTED_QUERIES)
            segments[number] = segment
        # One segment stays, even if empty: it knows the number of columns.
        kept = [segment for segment in segments if segment.n_alive] or segments[:1]
        return Snapshot(tuple(kept), self.next_index, self.settings)


def _is_mapped(segment: Segment) -> bool:
    return memory_map_of(segment.rows) is not None
