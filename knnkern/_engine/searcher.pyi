from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knnkern._engine.components import Components
from knnkern._engine.inputs import Settings
from knnkern._engine.neighbors import Nearest

MIN_SCREENED_ROWS: int

class Segment:
    store: Any
    first_index: int
    indices: NDArray[np.int64] | None
    alive: NDArray[np.bool_] | None
    rows: NDArray[Any]
    n_alive: int
    rows_visited: float
    components: Components | None
    def with_components(self, components: Components) -> Segment: ...
    def without(self, places: NDArray[np.int64]) -> Segment: ...
    def live_indices(self) -> NDArray[np.int64]: ...
    def live_rows(self) -> NDArray[Any]: ...

class Request:
    queries: Any
    k: int | None
    radii: NDArray[np.float64] | None
    mask: NDArray[np.bool_] | None
    own: NDArray[np.int64] | None
    advance: Callable[[float], object] | None
    def __init__(
        self,
        queries: Any,
        k: int | None,
        radii: NDArray[np.float64] | None = ...,
        mask: NDArray[np.bool_] | None = ...,
        own: NDArray[np.int64] | None = ...,
        allowed_share: float = ...,
        advance: Callable[[float], object] | None = ...,
    ) -> None: ...
    def part(self, some: slice, queries: Any = ...) -> Request: ...

def build_segments(
    rows: NDArray[Any],
    indices: int | NDArray[np.int64],
    settings: Settings,
    copy: bool,
    n_queries: int,
    only_k: int = ...,
) -> tuple[Segment, ...]: ...

class Searcher:
    segments: tuple[Segment, ...]
    shape: tuple[int, int]
    next_index: int
    settings: Settings
    def __init__(
        self, segments: tuple[Segment, ...], next_index: int, settings: Settings
    ) -> None: ...
    @classmethod
    def build(cls, data: Any, settings: Settings, copy: bool, n_queries: int) -> Self: ...
    @staticmethod
    def search_once(queries: Any, data: Any, k: int, settings: Settings) -> Nearest: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def read(self, values: Any, name: str) -> NDArray[Any]: ...
    def find_nearest(self, values: Any, k: int) -> Nearest: ...
    def find(self, request: Request) -> Any: ...
