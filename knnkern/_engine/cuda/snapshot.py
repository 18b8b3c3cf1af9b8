"""What `Index` holds for device="cuda", in place of a `Snapshot`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from knnkern._engine.inputs import Settings, as_matrix, check_k, check_shape
from knnkern._engine.neighbors import Nearest, check_nearest_fit
from knnkern._engine.searcher import Request
from knnkern._engine.snapshot import PIECE_BYTES
from knnkern._engine.validation import is_on_gpu, refuse_index

if TYPE_CHECKING:
    from knnkern._engine.cuda.card import Card

METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "inner_product")
# The first with tensor cores that Triton uses for 8-bit products.
OLDEST_CAPABILITY = (8, 0)


def check_gpu() -> str:
    """Return the current GPU's name, or raise an error that says what is missing."""
    try:
        import torch
        import triton  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs PyTorch and Triton ({error}); "
            "run pip install 'knnkern[cuda]', or pass device='cpu'"
        ) from error
    if torch.version.cuda is None or not torch.cuda.is_available():
        raise RuntimeError(
            f"device='cuda' needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none; "
            "install the driver and a CUDA build of PyTorch, or pass device='cpu'"
        )
    name = torch.cuda.get_device_name()
    if torch.cuda.get_device_capability() < OLDEST_CAPABILITY:
        raise RuntimeError(
            f"device='cuda' needs compute capability 8.0 (Ampere) or later, which the {name} "
            "lacks; pass device='cpu'"
        )
    return name


def _refuse(what: str, mend: str = "pass device='cpu'") -> NoReturn:
    raise ValueError(f"device='cuda' does not support {what}; {mend}")


def _check_settings(settings: Settings) -> None:
    name, _, p = settings.metric
    if name not in METRICS:
        power = f" with p={p:g}" if name == "minkowski" else ""
        _refuse(f"metric={name!r}{power}", f"choose from {', '.join(METRICS)}, or use device='cpu'")
    if settings.algorithm == "kd_tree":
        _refuse("algorithm='kd_tree'", "pass algorithm='auto', or device='cpu'")


def _read(values: Any, name: str, like: tuple[int, ...] | None = None) -> Any:
    if not is_on_gpu(values):
        return as_matrix(values, name, like)
    check_shape(tuple(values.shape), name, like)
    return values


class CudaSnapshot:
    """Rows on the card. Restored ones wait on the host for the first search, so that a stored
    index opens, and can be saved again, where there is no GPU."""

    def __init__(
        self, rows: Any, indices: NDArray[np.int64], next_index: int, settings: Settings
    ) -> None:
        _check_settings(settings)
        self._source: Any = rows  # an array, until it is made a Card
        self._indices, self.next_index, self.settings = indices, next_index, settings
        self.shape: tuple[int, int] = tuple(rows.shape)

    @classmethod
    def build(cls, data: Any, settings: Settings, copy: bool, n_queries: int) -> Self:
        rows = _read(data, "data")
        snapshot = cls(rows, np.arange(len(rows), dtype=np.int64), len(rows), settings)
        snapshot._card(copy)
        return snapshot

    @classmethod
    def restore(
        cls, rows: NDArray[Any], indices: NDArray[np.int64], next_index: int, settings: Settings
    ) -> Self:
        return cls(rows, indices, next_index, settings)

    @classmethod
    def search_once(cls, queries: Any, data: Any, k: int, settings: Settings) -> Nearest:
        return cls.build(data, settings, False, 0).find_nearest(queries, k)

    def _card(self, copy: bool = True) -> "Card":
        source = self._source
        if isinstance(source, np.ndarray) or is_on_gpu(source):
            check_gpu()
            from knnkern._engine.cuda.card import Card

            indices = None if self.shape[0] == self.next_index else self._indices
            source = self._source = Card(source, indices, self.settings.metric, copy)
        return source

    def read(self, values: Any, name: str) -> Any:
        return _read(values, name, self.shape)

    def as_queries(self, indices: NDArray[np.int64] | None) -> Iterator[Any]:
        positions = None if indices is None else np.searchsorted(self._indices, indices)
        yield self._card().stored(positions)

    def find(self, request: Request) -> Any:
        if request.radii is not None or request.k is None:
            _refuse("search_radius")
        check_nearest_fit(len(request.queries), request.k)
        return self._card().find_nearest(request)

    def find_nearest(self, values: Any, k: int) -> Nearest:
        return self.find(Request(self.read(values, "queries"), check_k(k, self.shape[0])))

    def with_rows(self, rows: Any) -> NoReturn:
        _refuse("add", "build a new Index of all the rows, or use device='cpu'")

    def without(self, indices: NDArray[np.int64]) -> NoReturn:
        _refuse("remove", "search with a mask, or use device='cpu'")

    def live_indices(self) -> NDArray[np.int64]:
        return self._indices.copy()

    def count_allowed(self, mask: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(mask if len(mask) == self.shape[0] else mask[self._indices]))

    def check_live(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        missing = indices[~np.isin(indices, self._indices)]
        if len(missing):
            refuse_index(missing[0])
        return indices

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._host_rows(slice(0)).dtype

    def pieces(self) -> Iterator[NDArray[Any]]:
        """The rows on the host, to be stored."""
        length = max(1, PIECE_BYTES // (self.shape[1] * self.dtype.itemsize))
        for start in range(0, max(1, self.shape[0]), length):
            yield self._host_rows(slice(start, start + length))

    def _host_rows(self, some: slice) -> NDArray[Any]:
        source = self._source
        return source[some] if isinstance(source, np.ndarray) else source.rows[some].cpu().numpy()
