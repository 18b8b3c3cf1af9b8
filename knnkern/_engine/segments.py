"""Segments: immutable runs of rows, each with its own byte codes or tree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern._engine.components import Components
from knnkern._engine.metrics import Metric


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
    planned_for: int = 0  # queries
    components: Components | None = None  # in place of the store's own codes

    @property
    def rows(self) -> NDArray[Any]:
        return self.store.rows

    def with_components(self, components: Components) -> "Segment":
        return self._replace(store=self.store.copy(with_codes=False), components=components)

    def live_indices(self) -> NDArray[np.int64]:
        indices = self.indices
        if indices is None:
            indices = np.arange(self.first_index, self.first_index + len(self.rows), dtype=np.int64)
        return indices if self.alive is None else indices[self.alive]

    def allowed_by(self, mask: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """A copy of the live rows that the mask allows, and their indices."""
        first, indices = self.first_index, self.indices
        allowed = mask[first : first + len(self.rows)] if indices is None else mask[indices]
        places = np.flatnonzero(allowed if self.alive is None else allowed & self.alive)
        return self.rows[places], places + first if indices is None else indices[places]

    def live_rows(self) -> NDArray[Any]:
        return self.rows if self.alive is None else self.rows[self.alive]
