from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Flat = tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]

ISA: str
ROW_MULTIPLE: int
TREE_LEAF_ROWS: int

class BadValue(ValueError): ...
class BeyondFloat32(ValueError): ...

class Route(IntEnum):
    PREFER_TREE = 0
    PREFER_SCAN = 1
    ONLY_BYTES = 2
    ONLY_SINGLES = 3
    ONLY_DOUBLES = 4
    ONLY_DIRECT = 5

class Store:
    rows: NDArray[Any]
    codes: NDArray[np.uint8] | None
    nodes: NDArray[Any] | None
    tree_order: NDArray[np.int32]  # once there is a tree
    has_byte_screen: bool
    has_outliers: bool
    def __init__(self, rows: NDArray[Any], metric: int, p: float, checked: bool = ...) -> None: ...
    def fit(self, source: NDArray[Any], fewest: int = ...) -> None: ...
    def allocate_codes(self) -> None: ...
    def without_codes(self) -> Store: ...
    def pack_codes(self, chunk: NDArray[Any], start: int) -> None: ...
    def write_records(
        self, records: NDArray[np.float32], start: int, stop: int
    ) -> NDArray[np.float32]: ...
    def grow_tree(
        self, records: NDArray[np.float32], start: int, stop: int, whole: bool
    ) -> NDArray[Any]: ...
    def allocate_tree(self, nodes: NDArray[Any], box: NDArray[np.float32]) -> None: ...
    def pack_tree(self, records: NDArray[np.float32], start: int, stop: int) -> None: ...
    def find_leaves(self, queries: NDArray[Any]) -> NDArray[np.int64]: ...

class Cancellable:
    def cancel(self) -> None: ...

class Search(Cancellable):
    rows_visited: float
    def __init__(
        self,
        segments: tuple[tuple[Any, ...], ...],
        queries: NDArray[Any],
        k: int | None,
        route: int,
        radii: NDArray[np.float64] | None = ...,
        mask: NDArray[np.bool_] | None = ...,
        own: NDArray[np.int64] | None = ...,
        selective: bool = ...,
    ) -> None: ...
    def run_into(
        self,
        distances: NDArray[np.float64],
        indices: NDArray[np.int64],
        start: int,
        stop: int,
        order: NDArray[np.int64] | None,
        components: tuple[Any, ...] | None,
    ) -> None: ...
    def run_all(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
    def run_flat(
        self, start: int, stop: int, part: int, n_parts: int, components: tuple[Any, ...] | None
    ) -> _Flat: ...

class Matrix(Cancellable):
    def __init__(
        self, queries: NDArray[Any], rows: NDArray[Any], metric: int, p: float
    ) -> None: ...
    def fill(self, out: NDArray[Any], start: int, first: int) -> None: ...

def check(array: NDArray[Any]) -> None: ...
def copy_as_bytes(source: NDArray[Any], target: NDArray[np.uint8]) -> bool: ...
def fit_byte_grid(sample: NDArray[Any], metric: int) -> tuple[NDArray[np.float64], float]: ...
def merge(parts: list[_Flat], k: int | None) -> _Flat: ...
def refuse_underflow(distances: NDArray[np.float64]) -> None: ...
def release_scratch() -> None: ...
