from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Flat = tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]

ISA: str
BOX_SHAPE: tuple[int, int]
MIN_SCREENED_ROWS: int
FEWEST_TO_PACK: int
MAX_CODED_COLUMNS: int
NARROWS_QUERIES: bool
QUERIES_A_VECTOR: int
ROW_MULTIPLE: int
TREE_LEAF_ROWS: int

class BadValue(ValueError): ...
class BeyondFloat32(ValueError): ...

class Route(IntEnum):
    PREFER_TREE = 0
    PREFER_SCAN = 1
    PREFER_ABREAST = 2
    TRY_BYTES = 3
    ONLY_NARROW = 4
    ONLY_BYTES = 5
    ONLY_SHORTS = 6
    ONLY_SINGLES = 7
    ONLY_DOUBLES = 8
    ONLY_DIRECT = 9

class Store:
    rows: NDArray[Any]
    codes: NDArray[np.uint8] | None
    tree_order: NDArray[np.int32]  # None until there is a tree
    is_checked: bool
    is_fitted: bool
    fewest_to_screen: int
    code_size: int
    can_sharpen: bool
    uses_codes: bool
    has_outliers: bool
    def __init__(self, rows: NDArray[Any], metric: int, p: float, checked: bool = ...) -> None: ...
    def fit(self, source: NDArray[Any], fewest: int = ...) -> None: ...
    def allocate_codes(self) -> None: ...
    def sharpen(self) -> None: ...
    def copy(self, with_codes: bool) -> Store: ...
    def head(self, n_rows: int) -> Store: ...
    def fill(self, source: NDArray[Any], n_threads: int) -> None: ...
    def pack_codes(self, source: NDArray[Any], first: int) -> None: ...
    def plant(self, n_threads: int) -> None: ...
    def find_leaves(self, queries: NDArray[Any], n_threads: int) -> NDArray[np.int64]: ...

class Search:
    rows_visited: float
    def __init__(
        self,
        segments: tuple[Any, ...],
        queries: NDArray[Any],
        k: int | None,
        radii: NDArray[np.float64] | None = ...,
        mask: NDArray[np.bool_] | None = ...,
        own: NDArray[np.int64] | None = ...,
        allowed_share: float = ...,
    ) -> None: ...
    def run(
        self,
        route: int,
        n_threads: int = ...,
        split_rows: bool = ...,
        shortest: int = ...,
        longest: int = ...,
        order: NDArray[np.int64] | None = ...,
        components: tuple[Any, ...] | None = ...,
        report: Callable[[float, int], None] | None = ...,
    ) -> Any: ...

def allows_abreast(store: Store, k: int) -> bool: ...
def as_bytes_if_lossless(array: NDArray[Any], n_threads: int) -> NDArray[Any]: ...
def check(array: NDArray[Any], n_threads: int) -> None: ...
def fill_matrix(
    queries: NDArray[Any],
    rows: NDArray[Any],
    out: NDArray[Any],
    code: int,
    p: float,
    n_threads: int,
    mirrored: bool = ...,
) -> None: ...
def fit_byte_grid(sample: NDArray[Any], metric: int) -> tuple[NDArray[np.float64], float]: ...
def merge(parts: list[_Flat], k: int | None) -> _Flat: ...
def refuse_underflow(distances: NDArray[np.float64]) -> None: ...
