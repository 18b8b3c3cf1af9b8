"""Exact nearest-neighbour search."""

import os
import threading
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knnkern._engine import costs, storage
from knnkern._engine.cuda.snapshot import CudaSnapshot
from knnkern._engine.inputs import Settings, check_choice, check_k
from knnkern._engine.neighbors import Flat, Nearest, check_nearest_fit, check_result_fits, join
from knnkern._engine.searcher import Request
from knnkern._engine.snapshot import Snapshot
from knnkern._engine.validation import as_indices, as_mask, as_radii

# Writers take turns. One lock serves all, so that a forked child can start with a free one.
_writing = threading.Lock()


def _free_lock() -> None:
    global _writing
    _writing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_lock)


def _snapshot_type(device: str) -> type[Snapshot] | type[CudaSnapshot]:
    check_choice(device, "device", ("cpu", "cuda"))
    return Snapshot if device == "cpu" else CudaSnapshot


class Index:
    """Rows to search, again and again, for their exact nearest neighbours.

    Neighbours are ordered by (distance, index), where distances are those of direct differences
    in float64. No parameter but the metric changes an answer. Any number of threads may search
    one index while another adds or removes rows.

    Parameters
    ----------
    data : array-like of shape (n_rows, n_features)
        Of any real dtype and layout. Row i gets index i.
    metric : str
        "euclidean" ("l2"), "sqeuclidean", "manhattan" ("l1", "cityblock"), "chebyshev",
        "minkowski", "cosine", "inner_product" (its negative), "hamming" (the fraction of unequal
        elements) or "hamming_bits" (the number of unequal bits in packed uint8 rows).
    p : float
        Minkowski's power.
    algorithm : {"auto", "brute", "kd_tree"}
    n_threads : int, optional
        By default, the cores that this process may use.
    copy : bool
        If False, the index may refer to `data`, which must then stay as it is. A read-only
        memory map is never copied.
    device : {"cpu", "cuda"}
        With "cuda", PyTorch and CuPy arrays stay on the card, and so do their results. It has
        neither `search_radius`, `add` nor `remove`, and fewer metrics; see docs/gpu.md.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.search([[3, 4]], k=2)
    (array([[0., 5.]]), array([[1, 0]]))
    """

    _expected_queries = costs.EXPECTED_QUERIES

    def __init__(
        self,
        data: ArrayLike,
        metric: str = "euclidean",
        p: float = 2,
        algorithm: str = "auto",
        n_threads: int | None = None,
        copy: bool = True,
        device: str = "cpu",
    ) -> None:
        settings = Settings(metric, p, algorithm, n_threads)
        self._snapshot = _snapshot_type(device).build(data, settings, copy, self._expected_queries)
        self._parameters: dict[str, Any] = {
            "metric": metric,
            "p": float(p),
            "algorithm": algorithm,
            "n_threads": settings.n_threads,
            "device": device,
        }

    def __len__(self) -> int:
        return self._snapshot.shape[0]

    def __repr__(self) -> str:
        n_rows, n_features = self._snapshot.shape
        return f"<knnkern.Index of {n_rows} x {n_features}, metric={self._parameters['metric']!r}>"

    @property
    def indices(self) -> NDArray[np.int64]:
        """The indices of the live rows, ascending."""
        return self._snapshot.live_indices()

    def search(
        self,
        queries: ArrayLike | None,
        k: int,
        mask: ArrayLike | None = None,
        progress: bool = False,
        rows: ArrayLike | None = None,
    ) -> Nearest:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features), or None
            With None, stored rows are the queries, and none finds itself.
        k : int
        mask : array-like of bool, optional
            One for every index given out: True where the row may be returned.
        progress : bool
            Show a progress bar.
        rows : array-like of int, optional
            With `queries` None, the indices of the rows to search for; by default `indices`.

        Returns
        -------
        distances, indices : float64 and int64 arrays of shape (n_queries, k)

        Examples
        --------
        >>> Index([[1], [7], [7]]).search(None, 1)[1].ravel()
        array([1, 2, 1])
        """
        snapshot = self._snapshot
        if mask is None and rows is None and queries is not None and not progress:
            return snapshot.find_nearest(queries, k)
        return _find(snapshot, queries, k, None, mask, rows, progress)

    def search_radius(
        self,
        queries: ArrayLike | None,
        radius: ArrayLike,
        max_neighbors: int | None = None,
        mask: ArrayLike | None = None,
        progress: bool = False,
        rows: ArrayLike | None = None,
    ) -> Flat:
        """Find the rows at a distance of at most `radius` from each query, nearest first.

        Parameters
        ----------
        queries, mask, progress, rows
            As for `search`.
        radius : float, or one for each query
            It may be negative for "inner_product".
        max_neighbors : int, optional
            Keep only this many of the nearest.

        Returns
        -------
        distances, indices, offsets : flat arrays
            Query i owns ``offsets[i]:offsets[i + 1]`` of the first two.

        Examples
        --------
        >>> Index([[0], [1], [5]]).search_radius([[0], [3], [6]], 1)
        (array([0., 1., 1.]), array([0, 1, 2]), array([0, 2, 2, 3]))
        """
        snapshot = self._snapshot
        if radius is None:
            raise ValueError("radius must be a number, or one for each query; got None")
        if max_neighbors is not None:
            max_neighbors = check_k(max_neighbors, None, "max_neighbors")
        if mask is None and rows is None and queries is not None and not progress:
            matrix = snapshot.read(queries, "queries")
            radii = as_radii(radius, len(matrix), snapshot.settings.metric.name)
            return snapshot.find(Request(matrix, max_neighbors, radii))
        return _find(snapshot, queries, max_neighbors, radius, mask, rows, progress)

    def add(self, rows: ArrayLike) -> NDArray[np.int64]:
        """Copy rows into the index, and return their indices. None is given out twice.

        Examples
        --------
        >>> Index([[0], [1]]).add([[9], [4]])
        array([2, 3])
        """
        with _writing:
            before = self._snapshot
            added = before.read(rows, "rows")
            after = self._snapshot = before.with_rows(added) if len(added) else before
        return np.arange(before.next_index, after.next_index, dtype=np.int64)

    def remove(self, indices: ArrayLike) -> None:
        """Remove the rows with these indices; the others keep theirs.

        If an index is not live, that is an error and nothing is removed.

        Examples
        --------
        >>> index = Index([[0], [1], [5]])
        >>> index.remove([1])
        >>> index.indices
        array([0, 2])
        """
        with _writing:
            self._snapshot = self._snapshot.without(as_indices(indices, "indices"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file, without pickle. An earlier file is replaced only at the end.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Index([[0], [1]]).save(pathlib.Path(folder, "two.knn"))
        ...     Index.load(pathlib.Path(folder, "two.knn"))
        <knnkern.Index of 2 x 1, metric='euclidean'>
        """
        snapshot = self._snapshot
        layout = (snapshot.shape, snapshot.dtype)
        storage.write(
            path, self._header(snapshot), snapshot.pieces(), layout, snapshot.live_indices()
        )

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], mmap: bool = False, device: str | None = None
    ) -> Self:
        """Open a file that `save` wrote. With `mmap`, its rows stay on disk and are shared.

        `device` is by default the one that it was saved from.
        """
        index = cls.__new__(cls)
        index.__setstate__(storage.read(path, mmap) | ({"device": device} if device else {}))
        return index

    def _header(self, snapshot: Snapshot | CudaSnapshot) -> dict[str, Any]:
        return {"format": storage.FORMAT, "next_index": snapshot.next_index, **self._parameters}

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self._snapshot
        contents = {"rows": _live_rows(snapshot), "indices": snapshot.live_indices()}
        return self._header(snapshot) | contents

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.check_format(state["format"], "this pickled Index")
        names = ("metric", "p", "algorithm", "n_threads", "device")
        self._parameters = {name: state[name] for name in names}
        settings = Settings(*(state[name] for name in names[:-1]))
        self._snapshot = _snapshot_type(state["device"]).restore(
            state["rows"], state["indices"], state["next_index"], settings
        )


class PatientIndex(Index):
    """An Index that builds nothing until queries repay it, for a `fit` that few may follow.

    Pickles of the course classes name this class, so it must keep its name and module.
    """

    _expected_queries = 0

    @property
    def rows(self) -> NDArray[Any]:
        return _live_rows(self._snapshot)


def _live_rows(snapshot: Snapshot | CudaSnapshot) -> NDArray[Any]:
    """Not a copy, where they lie in one piece."""
    pieces = list(snapshot.pieces())
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _find(
    snapshot: Snapshot | CudaSnapshot,
    queries: ArrayLike | None,
    k: int | None,
    radius: ArrayLike | None,
    mask: ArrayLike | None,
    rows: ArrayLike | None,
    progress: bool,
) -> Any:
    """Check a search's arguments, and search for each piece of its queries."""
    own = None
    if queries is None:
        own = (
            snapshot.live_indices()
            if rows is None
            else snapshot.check_live(as_indices(rows, "rows"))
        )
        pieces, n_queries = snapshot.as_queries(None if rows is None else own), len(own)
    elif rows is not None:
        raise ValueError("rows names stored rows to search for; pass None as the queries with it")
    else:
        matrix = snapshot.read(queries, "queries")
        pieces, n_queries = iter([matrix]), len(matrix)
    allowed = None if mask is None else as_mask(mask, snapshot.next_index)
    n_allowed = snapshot.shape[0] if allowed is None else snapshot.count_allowed(allowed)
    radii = None
    if radius is not None:
        radii = as_radii(radius, n_queries, snapshot.settings.metric.name)
    else:
        finds_self = own is not None and (allowed is None or bool(allowed[own].any()))
        among = ("other " if finds_self else "") + ("rows" if mask is None else "rows in the mask")
        k = check_k(k, max(0, n_allowed - finds_self), among=among)
        check_nearest_fit(n_queries, k)
    allowed_share = n_allowed / max(1, snapshot.shape[0])

    def find(advance: Any) -> Any:
        parts, start = [], 0
        for piece in pieces:
            request = Request(piece, k, radii, allowed, own, allowed_share, advance)
            if len(piece) < n_queries:
                request = request.part(slice(start, start + len(piece)), piece)
            start += len(piece)
            parts.append(snapshot.find(request))
            if radii is not None:
                check_result_fits(sum(len(part[0]) for part in parts))
        return join(parts)

    if not progress:
        return find(None)
    from tqdm.auto import tqdm  # slow to import

    with tqdm(total=n_queries, unit=" queries", unit_scale=True) as bar:
        return find(bar.update)


def search(
    queries: ArrayLike,
    data: ArrayLike,
    k: int,
    metric: str = "euclidean",
    p: float = 2,
    algorithm: str = "auto",
    n_threads: int | None = None,
    device: str = "cpu",
) -> Nearest:
    """Find each query's k nearest rows of `data`, preparing only what these queries repay.

    The parameters and the result are those of `Index` and `Index.search`.

    Examples
    --------
    >>> search([[0]], [[2], [-2], [1]], k=2)
    (array([[1., 2.]]), array([[2, 0]]))
    """
    settings = Settings(metric, p, algorithm, n_threads)
    return _snapshot_type(device).search_once(queries, data, k, settings)
