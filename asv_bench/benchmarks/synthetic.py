"""Seeded data for the asv suite and the races."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .irregular import IRREGULAR

Matrix = NDArray[Any]
N_CLASSES = 10


def _normal(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return rng.standard_normal(shape, dtype=np.float32)


def _uniform(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return rng.random(shape, dtype=np.float32)


def _bytes(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return rng.integers(256, size=shape, dtype=np.uint8)


def _categories(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return rng.integers(4, size=shape, dtype=np.uint8)


def _heavy_tails(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return np.exp(_normal(rng, shape, n_queries))


def _blobs(rng: Generator, shape: tuple[int, int], n_queries: int, spread: float = 0.3) -> Matrix:
    centres = _normal(rng, (N_CLASSES, shape[1]), 0)
    return _normal(rng, shape, n_queries) * spread + centres[rng.integers(N_CLASSES, size=shape[0])]


def _tight_clusters(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return _blobs(rng, shape, n_queries, spread=1e-3)


def _wild_scales(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return _normal(rng, shape, n_queries) * np.logspace(-4, 4, shape[1], dtype=np.float32)


def _far_queries(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    rows = _normal(rng, shape, n_queries)
    rows[:n_queries] *= 1000
    return rows


def _all_equal(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    rows = _normal(rng, shape, n_queries)
    rows[n_queries:] = rows[-1]
    return rows


def _farthest_first(rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    """Queries huddle at the origin, so nearly every row beats all the rows before it."""
    rows = _normal(rng, shape, n_queries)
    rows[:n_queries] *= 1e-4
    data = rows[n_queries:]
    data[:] = data[np.argsort(-np.linalg.norm(data, axis=1))]
    return rows


def _irregular(kind: str, rng: Generator, shape: tuple[int, int], n_queries: int) -> Matrix:
    return IRREGULAR[kind](rng, shape).astype(np.float32, order="C")


# Each draws the queries and then the data as one array.
Draw = Callable[[Generator, tuple[int, int], int], Matrix]
CLIFFS: dict[str, Draw] = {
    "tight_clusters": _tight_clusters,
    "wild_scales": _wild_scales,
    "far_queries": _far_queries,
    "all_equal": _all_equal,
    "farthest_first": _farthest_first,
}
KINDS: dict[str, Draw] = {
    "normal": _normal,
    "uniform": _uniform,
    "bytes": _bytes,
    "categories": _categories,
    "heavy_tails": _heavy_tails,
    "blobs": _blobs,
    **CLIFFS,
    **{kind: functools.partial(_irregular, kind) for kind in IRREGULAR},
}


def generate(
    kind: str, n_queries: int, n_rows: int, n_features: int, dtype: str = "float32"
) -> tuple[Matrix, Matrix]:
    """Queries and data of one of the KINDS; the same arguments give the same arrays."""
    rng = np.random.default_rng([n_queries, n_rows, n_features])
    rows = as_dtype(KINDS[kind](rng, (n_queries + n_rows, n_features), n_queries), dtype)
    return rows[:n_queries], rows[n_queries:]


def as_dtype(rows: Matrix, dtype: str) -> Matrix:
    """Convert, filling float64's low bits so that float32 cannot hold fractional values."""
    if rows.dtype == np.float32 and dtype == "float64":
        return np.multiply(rows, 1 + 1e-9 * np.pi, dtype=np.float64)
    return rows.astype(dtype, copy=False)


def labels(n_rows: int) -> NDArray[np.int64]:
    return np.random.default_rng(n_rows).integers(N_CLASSES, size=n_rows)
