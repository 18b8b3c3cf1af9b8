"""Exact search of a Dask array: each chunk where it lives, then a tree of merges."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import Future, futures_of, wait
from numpy.typing import NDArray

from knnkern import index
from knnkern._engine.inputs import as_matrix, check_k, check_shape, check_threads
from knnkern._engine.metrics import resolve_metric
from knnkern._engine.neighbors import merge_nearest
from knnkern._engine.validation import check_values

__all__ = ["Index", "search"]

Neighbors = tuple[NDArray[np.float64], NDArray[np.int64]]
# A merge holds this many candidate lists at once; four levels cover 4096 chunks.
_MERGE_WIDTH = 8


class _Block(NamedTuple):
    """A stretch of rows, or the shard built from it, and its place in the whole array."""

    task: Delayed
    start: int
    n_rows: int
    future: Future | None = None  # set where a worker holds it


def search(
    queries: Any,
    data: Any,
    k: int,
    metric: str = "euclidean",
    p: float = 2,
    n_threads: int | None = None,
) -> tuple[Any, Any]:
    """Find each query's k nearest rows of a Dask array, with the same bits as `knnkern.search`.

    Parameters
    ----------
    queries : array_like or dask.array.Array, shape (n_queries, n_features)
    data : dask.array.Array, shape (n_rows, n_features)
        Chunked in any way.
    k : int
    metric, p
        As for `knnkern.Index`.
    n_threads : int, optional
        Threads for each task. The default is one, since Dask runs a task on each of its own.

    Returns
    -------
    distances, indices : arrays of float64 and int64, shape (n_queries, k)
        NumPy arrays; or, for Dask queries, lazy Dask arrays chunked as the queries' rows are.
        Pass both to one `dask.compute`, so that the search runs once.

    Examples
    --------
    >>> import dask.array as da
    >>> data = da.arange(10, chunks=4).reshape(-1, 1)
    >>> search([[3.75]], data, k=2)
    (array([[0.25, 0.75]]), array([[4, 3]]))
    """
    options = _options(metric, p, n_threads)
    data = _whole_rows(data, "data")
    return _search_blocks(_search_chunk, queries, _blocks(data), data.shape, k, options)


class Index:
    """A `knnkern.Index` for each chunk of a Dask array, kept on the workers.

    The shards are built at once, and freed when this object is. Dask rebuilds those of a lost
    worker from the array's own tasks.

    Parameters
    ----------
    data : dask.array.Array, shape (n_rows, n_features)
    metric, p, algorithm
        As for `knnkern.Index`.
    n_threads : int, optional
        Threads for each task. The default is one, since Dask runs a task on each of its own.

    Examples
    --------
    >>> import dask.array as da
    >>> Index(da.arange(10, chunks=4).reshape(-1, 1), "manhattan").search([[3.75]], k=2)
    (array([[0.25, 0.75]]), array([[4, 3]]))
    """

    def __init__(
        self,
        data: Any,
        metric: str = "euclidean",
        p: float = 2,
        algorithm: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._options = _options(metric, p, n_threads) | {"algorithm": algorithm}
        data = _whole_rows(data, "data")
        self._shape = data.shape
        chunks = _blocks(data)
        shards = dask.persist(*_at_home(_build_shard, chunks, self._options))
        held = {future.key: future for future in futures_of(shards)}
        if held:
            for future in wait(list(held.values())).done:
                if future.status == "error":
                    future.result()
        self._shards = [
            chunk._replace(task=shard, future=held.get(shard.key))
            for chunk, shard in zip(chunks, shards, strict=True)
        ]

    def __len__(self) -> int:
        return self._shape[0]

    def search(self, queries: Any, k: int) -> tuple[Any, Any]:
        """Find each query's k nearest rows; arguments and results are as for `search`."""
        return _search_blocks(_search_shard, queries, self._shards, self._shape, k, self._options)


def _options(metric: str, p: float, n_threads: int | None) -> dict[str, Any]:
    resolve_metric(metric, p)
    return {"metric": metric, "p": p, "n_threads": check_threads(n_threads) or 1}


def _whole_rows(values: Any, name: str, like: tuple[int, ...] | None = None) -> da.Array:
    """A 2-D Dask array whose chunks have known sizes and all the columns."""
    array = da.asarray(values)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    check_shape(array.shape, name, like)
    return array.rechunk({1: -1})


def _blocks(array: da.Array) -> list[_Block]:
    """The chunks that hold any rows."""
    held = {future.key: future for future in futures_of(array)}
    # Optimising would drop the graph's futures, and redefine keys that the scheduler may know.
    tasks = array.to_delayed(optimize_graph=False)[:, 0]
    starts = itertools.accumulate(array.chunks[0], initial=0)
    return [
        _Block(task, start, n_rows, held.get(task.key))
        for task, start, n_rows in zip(tasks, starts, array.chunks[0], strict=False)
        if n_rows
    ]


def _at_home(function: Callable[..., Any], blocks: list[_Block], *arguments: Any) -> list[Delayed]:
    """Call `function(block, start, *arguments)` lazily, on the worker that holds each block.

    Left alone, the scheduler may send a block to a worker that holds the queries. The preference
    is loose, so that the call outlives its worker.
    """
    futures = [block.future for block in blocks if block.future]
    homes = futures[0].client.who_has(futures) if futures else {}
    calls = []
    for task, start, *_ in blocks:
        workers = homes.get(task.key)
        preference = {"workers": list(workers), "allow_other_workers": True} if workers else {}
        with dask.annotate(**preference):
            calls.append(dask.delayed(function)(task, start, *arguments))
    return calls


def _search_blocks(
    search_block: Callable[..., Neighbors],
    queries: Any,
    blocks: list[_Block],
    shape: tuple[int, ...],
    k: int,
    options: dict[str, Any],
) -> tuple[Any, Any]:
    k = check_k(k, shape[0])
    if queries is None:
        raise ValueError("queries must be an array; to search the data itself, pass it as both")

    def nearest(batch: _Block) -> Any:
        parts = _at_home(search_block, blocks, batch.task, batch.start, k, options)
        while len(parts) > 1:
            groups = (parts[i : i + _MERGE_WIDTH] for i in range(0, len(parts), _MERGE_WIDTH))
            parts = [dask.delayed(_merge)(k, *group) for group in groups]
        return parts[0]

    if not dask.is_dask_collection(queries):
        queries = as_matrix(queries, "queries", shape)
        return nearest(_Block(dask.delayed(queries), 0, len(queries))).compute()
    batches = _blocks(_whole_rows(queries, "queries", shape))
    answers = [(nearest(batch), (batch.n_rows, k)) for batch in batches]
    distances, indices = (
        da.concatenate(
            [da.from_delayed(pair[side], size, dtype) for pair, size in answers]
            or [da.empty((0, k), dtype=dtype)]
        )
        for side, dtype in enumerate((np.float64, np.int64))
    )
    return distances, indices


# What follows runs on the workers.


class _Shard:
    """An index that tells Dask its size, for the workers' memory limits and transfer costs."""

    def __init__(self, rows: NDArray[Any], options: dict[str, Any]) -> None:
        self.index = index.Index(rows, **options)
        self.n_bytes = rows.nbytes + rows.size + 32 * len(rows)

    def __sizeof__(self) -> int:
        return self.n_bytes


@contextlib.contextmanager
def _naming_global_rows(rows: Any, name: str, start: int, metric: str) -> Iterator[None]:
    """The engine numbers a bad value's row within its block; users know it by `start` more."""
    try:
        yield
    except ValueError:
        try:
            check_values(as_matrix(rows, name, rows.shape), name, start, metric == "hamming_bits")
        except ValueError as renumbered:
            raise renumbered from None
        raise


def _build_shard(rows: NDArray[Any], start: int, options: dict[str, Any]) -> _Shard:
    with _naming_global_rows(rows, "data", start, options["metric"]):
        return _Shard(rows, options)


def _search_shard(
    shard: _Shard, start: int, queries: Any, first_query: int, k: int, options: dict[str, Any]
) -> Neighbors:
    with _naming_global_rows(queries, "queries", first_query, options["metric"]):
        distances, indices = shard.index.search(queries, min(k, len(shard.index)))
    return distances, indices + start


def _search_chunk(
    rows: Any, start: int, queries: Any, first_query: int, k: int, options: dict[str, Any]
) -> Neighbors:
    with (
        _naming_global_rows(rows, "data", start, options["metric"]),
        _naming_global_rows(queries, "queries", first_query, options["metric"]),
    ):
        distances, indices = index.search(queries, rows, min(k, len(rows)), **options)
    return distances, indices + start


def _merge(k: int, *parts: Neighbors) -> Neighbors:
    """Takes its parts one by one: `dask.delayed` strips futures and placement from a list's."""
    return merge_nearest(list(parts), k)
