"""An index's rows on the card, and one search of them from start to finish."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine.cuda import arrays, exact
from knnkern._engine.cuda.part import Best, Part, least, scratch_bytes
from knnkern._engine.metrics import Metric
from knnkern._engine.searcher import Request
from knnkern._engine.threads import split

# Rows are searched in parts of up to this many, so that scratch memory does not grow with them.
PART_ROWS = 2**21
# Progress and Ctrl-C wait for no more than this many queries.
BATCH_QUERIES = 2**14


@dataclass(frozen=True)
class StoredRows:
    """Rows of the index, as queries."""

    positions: torch.Tensor

    def __len__(self) -> int:
        return len(self.positions)


class Card:
    def __init__(
        self, data: Any, indices: NDArray[np.int64] | None, metric: Metric, copy: bool
    ) -> None:
        """`indices` are the rows' own, ascending, or None if they count up from 0."""
        self.device, self.metric = arrays.device_of(data), metric.name
        self.library = arrays.library_of(data)
        with torch.cuda.device(self.device):
            self.rows = arrays.upload(data, "data", self.device, copy)
            self.indices = None if indices is None else self._put(indices)
            self.parts = [
                (start, Part(self.rows[start:stop], metric))
                for start, stop in split(len(data), -(-len(data) // PART_ROWS))
            ]
            # Searches may come on other streams.
            torch.cuda.current_stream().synchronize()

    def _put(self, values: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def stored(self, positions: NDArray[np.intp] | None) -> StoredRows:
        if positions is None:
            return StoredRows(torch.arange(len(self.rows), device=self.device))
        return StoredRows(self._put(positions))

    def find_nearest(self, request: Request) -> tuple[Any, Any]:
        queries: Any = request.queries
        k, stored = request.k, isinstance(queries, StoredRows)
        assert k is not None
        library = self.library if stored else arrays.library_of(queries)
        home = "cpu" if library == "numpy" else self.device if stored else arrays.device_of(queries)
        distances = torch.empty((len(queries), k), dtype=torch.float64, device=home)
        indices = torch.empty_like(distances, dtype=torch.int64)
        bytes_each = 32 * self.rows.shape[1] + 128 * k
        length = max(1, min(BATCH_QUERIES, scratch_bytes(self.device) // bytes_each))
        with torch.cuda.device(self.device):
            allowed = None if request.mask is None else self._put(request.mask)
            if allowed is not None and self.indices is not None:
                allowed = allowed[self.indices]
            for start in range(0, len(queries), length):
                some = slice(start, start + length)
                if stored:
                    found, rows = self._find_others(queries.positions[some], k, allowed)
                else:
                    cells = arrays.upload(queries[some], "queries", self.device, False, start)
                    found, rows = self._find(cells, k, allowed)
                if self.metric in ("sqeuclidean", "inner_product"):
                    tiny = found[found.abs() < sys.float_info.min]
                    _kernels.active.refuse_underflow(tiny.cpu().numpy())
                distances[some] = found
                indices[some] = rows if self.indices is None else self.indices[rows]
                if request.advance:
                    request.advance(len(rows))
            return arrays.deliver(distances, library), arrays.deliver(indices, library)

    def _find_others(self, own: torch.Tensor, k: int, allowed: torch.Tensor | None) -> Best:
        """Find one more row, and drop the query's own or else the last."""
        distances, rows = self._find(self.rows[own], k + 1, allowed)
        past_own = (rows[:, :k] == own[:, None]).cumsum(1) > 0
        return (
            distances[:, 1:].where(past_own, distances[:, :k]),
            rows[:, 1:].where(past_own, rows[:, :k]),
        )

    def _find(self, cells: torch.Tensor, k: int, allowed: torch.Tensor | None) -> Best:
        queries = exact.prepare_queries(cells, self.metric)
        best: Best | None = None
        for start, part in self.parts:
            its_allowed = None if allowed is None else allowed[start : start + part.n_rows]
            distances, rows = part.find(queries, min(k, part.n_rows), its_allowed)
            if best is None:
                best = distances, rows
            else:
                best = least(
                    torch.cat([best[0], distances], 1), torch.cat([best[1], rows + start], 1), k
                )
        assert best is not None
        return best
