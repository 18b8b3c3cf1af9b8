"""The principal-component screen: byte codes of a few projections, in place of every column.

For any matrix B, |q - x| >= |Bq - Bx| / |B|. So the screen is exact whatever B is, and the
leading principal components only make it tight. bound.pxi covers the projections' rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnkern import _kernels
from knnkern._engine import costs
from knnkern._engine.matrices import fill_matrix
from knnkern._engine.metrics import Metric, resolve_metric
from knnkern._engine.rows import spaced_sample
from knnkern._engine.threads import resolve_threads, split
from knnkern._kernels.pool import run_tasks

COMPONENT_METRICS = ("euclidean", "sqeuclidean", "cosine")
# The numbers of components to choose from, each at most a quarter of the columns.
WIDTHS = (32, 64, 96, 128)
FIT_ROWS = 2048
MAX_FIT_CELLS = 2**21  # this bounds the fit's memory
# Less could not repay the screen. More columns would leave the fit fewer rows than components.
MIN_ROWS, MIN_QUERIES, COLUMNS = 4 * FIT_ROWS, WIDTHS[-1], range(4 * WIDTHS[1], 2**13 + 1)
GLANCE_ROWS, TRIAL_QUERIES = 96, 16
# The screen has to promise this share of the plain scan's time, or less.
WORTHWHILE = 0.8
# The share of boxes that a query is assumed to reach.
BOXES_REACHED = 0.4
BOX_ROWS, TREE_AXES = _kernels.active.BOX_SHAPE
# Rows are projected in chunks of this size, and only their codes are kept.
CHUNK_BYTES = 2**20
# What a float32 matrix of inner products or cosines may be off by, relative to the lengths.
MATRIX_TOLERANCE = 1e-5
# Far from this range, float32 projections would over- or underflow.
SAFE_MAGNITUDE = 1e15

_EUCLIDEAN, _PRODUCT = resolve_metric("euclidean"), resolve_metric("inner_product")


class Components(NamedTuple):
    """Rows are coded in the order of a kd-tree on the first few axes. A scan that starts at its
    queries' own leaf gets tight limits at once, and finds its hits close together."""

    store: Any  # the codes of the rows' projections
    basis: NDArray[Any]
    bounds: tuple[float, float]  # see `_bounds`
    metric: Metric
    first_axes: NDArray[Any]
    first_bounds: tuple[float, float]
    tree: Any  # a store of the projections on those
    boxes: NDArray[np.float32]  # around each BOX_ROWS of them, in the tree's order
    n_survivors: float  # rows that a typical query has to verify

    def for_kernels(self, queries: NDArray[Any], n_threads: int) -> tuple[Any, ...] | None:
        """What `Search` needs to run these queries through the screen. Their leaves come last."""
        projected = project(queries, self.basis, self.metric, n_threads)
        coarse = project(queries, self.first_axes, self.metric, n_threads)
        if projected is None or coarse is None:
            return None
        rows = (self.store, self.tree.tree_order, self.bounds, self.boxes, self.first_bounds)
        return (*rows, projected, _padded(coarse), self.tree.find_leaves(coarse, n_threads))


def _padded(points: NDArray[np.float32]) -> NDArray[np.float32]:
    padded = np.zeros((*points.shape[:-1], TREE_AXES), np.float32)
    padded[..., : points.shape[-1]] = points
    return padded


def _products(a: NDArray[Any], b: NDArray[Any], n_threads: int, dtype: type) -> NDArray[Any]:
    """a @ b.T, without waking BLAS's threads, which would spin while ours work."""
    out: NDArray[Any] = np.empty((len(a), len(b)), dtype)
    fill_matrix(a, b, out, _PRODUCT, n_threads)
    return np.negative(out, out=out)


def project(
    rows: NDArray[Any], basis: NDArray[Any], metric: Metric, n_threads: int | None
) -> NDArray[np.float32] | None:
    """The rows' projections, but for a shared sign and offset; None if float32 cannot hold them.

    The cosine distance to a unit vector is 1 minus the projection of the normalised row.
    """
    out = np.empty((len(rows), len(basis)), np.float32)
    try:
        fill_matrix(rows, basis, out, metric if metric.name == "cosine" else _PRODUCT, n_threads)
    except _kernels.active.BeyondFloat32:
        return None
    return out


def _centred_sample(rows: NDArray[Any], size: int, metric: Metric) -> NDArray[np.float32] | None:
    sample = spaced_sample(rows, size)[:size]
    if not 1 / SAFE_MAGNITUDE < max(float(sample.max()), -float(sample.min())) < SAFE_MAGNITUDE:
        return None
    sample = sample.astype(np.float32, order="C")
    if metric.name == "cosine":
        sample /= np.sqrt(np.einsum("ij,ij->i", sample, sample))[:, None] + np.float32(1e-30)
    sample -= sample.mean(axis=0)
    largest = max(sample.max(), -sample.min())
    return np.divide(sample, largest, out=sample) if largest > 1e-30 else None


def _is_correlated(rows: NDArray[Any], metric: Metric) -> bool:
    """A glance that spares isotropic data the fit: there, rows are nearly orthogonal."""
    sample = _centred_sample(rows, GLANCE_ROWS, metric)
    if sample is None:
        return False
    gram = _products(sample, sample, 1, np.float32).astype(np.float64)
    lengths = np.diagonal(gram)
    overlap = (np.square(gram).sum() - np.square(lengths).sum()) / lengths.sum() ** 2
    # Rows that spread evenly over d dimensions overlap by 1 / d, and centring adds the rest.
    return bool(overlap > 4 / rows.shape[1] + 1 / len(sample) ** 2)


def _orthonormal(vectors: NDArray[Any], n_threads: int) -> NDArray[np.float64]:
    """Gram-Schmidt, done on the small matrix of the vectors' products."""
    size = len(vectors)
    gram = _products(vectors, vectors, n_threads, np.float64)
    table = np.hstack([gram, np.eye(size)])
    for i in range(size):
        # Only the columns from the pivot to the identity's diagonal are non-zero.
        band = table[i:, i : size + i + 1]
        band[0] /= np.sqrt(max(band[0, 0], 1e-14 * gram[i, i], 1e-100))
        band[1:] -= band[0, 1 : size - i, None] * band[0]
    return _products(table[:, size:], vectors.T, n_threads, np.float64)


def _leading_basis(sample: NDArray[np.float32], width: int, n_threads: int) -> NDArray[np.float64]:
    """Roughly the leading principal axes, in order: sample rows times the covariance."""
    weights = _products(sample[:: len(sample) // width][:width], sample, n_threads, np.float32)
    axes = _products(weights, sample.T, n_threads, np.float32)
    # A little noise keeps the vectors independent when the sample's rank is low.
    noise = np.random.default_rng(0).random(axes.shape, np.float32) - np.float32(0.5)
    axes = axes / (np.abs(axes).max(axis=1, keepdims=True) + 1e-30) + 1e-4 * noise
    return _orthonormal(axes, n_threads)


def _mixed(axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rotate within the subspace, so that all projections vary alike and can share one step."""
    turns = np.arange(len(axes)) + 0.5
    rotation = np.cos(np.outer(turns, turns) * np.pi / len(axes))
    return _products(rotation, axes.T, 1, np.float64)


def _narrowed(axes: NDArray[np.float64], in_bytes: bool) -> NDArray[Any]:
    axes = axes / (np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300)
    if in_bytes:
        return np.rint(axes * (127 / (np.abs(axes).max() + 1e-300))).astype(np.int8)
    return axes.astype(np.float32)


def _norm_bound(basis: NDArray[Any]) -> float:
    """At least |B|, whose square is the largest eigenvalue of G = B @ B.T.

    G is nearly c times the identity. No eigenvalue of (G - c I) ** 4 exceeds its largest
    absolute row sum, and the power makes that bound close.
    """
    gram = _products(basis, basis, 1, np.float64)
    typical = np.diagonal(gram).mean()
    rest = gram - typical * np.eye(len(gram))
    for _ in range(2):
        rest = _products(rest, rest, 1, np.float64)
    largest = typical + np.abs(rest).sum(axis=1).max() ** 0.25
    # This margin covers the products' error, and cosine's normalising the basis once more.
    return float(np.sqrt(largest)) * (1 + MATRIX_TOLERANCE)


def _bounds(basis: NDArray[Any]) -> tuple[float, float]:
    """The basis's norm, and the error of a row's projections relative to the row's length."""
    norm = _norm_bound(basis)
    # No row of the basis is longer than its norm.
    return norm, MATRIX_TOLERANCE * norm * len(basis) ** 0.5


def _projects_in_bytes(rows: NDArray[Any], metric: Metric) -> bool:
    return rows.itemsize == 1 and metric.name != "cosine"


def _widths(rows: NDArray[Any], metric: Metric, n_queries: int) -> list[int]:
    """Those that could repay their building, if they filtered perfectly."""
    n_rows, n_features = rows.shape
    if metric.name not in COMPONENT_METRICS:
        return []
    plain = WORTHWHILE * n_queries * costs.sweep(metric.code, n_rows, n_features)
    return [
        width
        for width in WIDTHS
        if 4 * width <= n_features and _time(rows, metric, width, n_queries, 0) < plain
    ]


def _time(
    rows: NDArray[Any], metric: Metric, width: int, n_queries: int, n_survivors: float
) -> float:
    n_rows, n_features = rows.shape
    projected = (n_rows + n_queries) / (3 if _projects_in_bytes(rows, metric) else 1)
    building = costs.project(projected + 5 * FIT_ROWS, n_features, width)
    verifying = costs.verify(metric.code, n_survivors, n_features, rows.itemsize)
    return building + n_queries * (
        BOXES_REACHED * costs.sweep(metric.code, n_rows, width) + verifying
    )


def try_components(
    rows: NDArray[Any],
    metric: Metric,
    n_queries: int,
    trial: NDArray[Any],
    find_limits: Callable[[NDArray[Any]], NDArray[np.float64]],
    n_threads: int | None,
) -> Components | None:
    """Build the screen if a sample shows that so many queries like `trial` repay it.

    `find_limits(queries)` gives the distance of each one's last neighbour.
    """
    widths = _widths(rows, metric, n_queries)
    # The narrowest alone rarely filters well enough to be worth the trial.
    if len(widths) < 2 or not _is_correlated(rows, metric):
        return None
    sample = _centred_sample(rows, min(FIT_ROWS, MAX_FIT_CELLS // rows.shape[1]), metric)
    if sample is None:
        return None
    n_threads = resolve_threads(n_threads)
    basis = _leading_basis(sample, widths[-1], n_threads)
    trial = spaced_sample(trial, TRIAL_QUERIES)
    limits = find_limits(trial)
    squares = {"euclidean": limits**2, "sqeuclidean": limits, "cosine": 2 * limits}[metric.name]
    others = rows[len(rows) // (2 * FIT_ROWS) :: len(rows) // FIT_ROWS]
    single = basis.astype(np.float32)
    near, far = (project(some, single, metric, n_threads) for some in (trial, others))
    if near is None or far is None:
        return None
    survivors, spreads = {}, np.sqrt(far[::8].var(axis=0, dtype=np.float64).cumsum())
    for width in widths:
        gaps = np.empty((len(near), len(far)))
        fill_matrix(near[:, :width], far[:, :width], gaps, _EUCLIDEAN, 1)
        # Codes and projections are off by about this much.
        slack = 0.017 * spreads[width - 1]
        if metric.name != "cosine":
            slack += 3e-4 * np.abs(others[:8].astype(np.float64)).mean() * rows.shape[1] ** 0.5
        survivors[width] = len(rows) * float(np.mean(gaps <= np.sqrt(squares)[:, None] + slack))
    times = {width: _time(rows, metric, width, n_queries, n) for width, n in survivors.items()}
    width = min(widths, key=times.__getitem__)
    if times[width] > WORTHWHILE * n_queries * costs.sweep(metric.code, *rows.shape):
        return None
    return build_components(rows, metric, basis[:width], survivors[width], n_threads)


def build_components(
    rows: NDArray[Any],
    metric: Metric,
    axes: NDArray[np.float64],
    n_survivors: float,
    n_threads: int,
) -> Components | None:
    kernels, in_bytes = _kernels.active, _projects_in_bytes(rows, metric)
    basis, first_axes = _narrowed(_mixed(axes), in_bytes), _narrowed(axes[:TREE_AXES], in_bytes)
    bounds, first_bounds = _bounds(basis), _bounds(first_axes)
    sample = project(spaced_sample(rows, FIT_ROWS), basis, metric, n_threads)
    coarse = project(rows, first_axes, metric, n_threads)
    if sample is None or coarse is None or not min(bounds + first_bounds) > 0:
        return None
    tree = kernels.Store(coarse, _EUCLIDEAN.code, _EUCLIDEAN.p, True)
    tree.fit(coarse)
    tree.plant(costs.threads_to_plant(coarse, n_threads))
    # Only the shape of these rows is used: their codes are written from the projections.
    shape = np.broadcast_to(np.float32(0), (len(rows), len(basis)))
    store = kernels.Store(shape, _EUCLIDEAN.code, _EUCLIDEAN.p, True)
    store.fit(sample)
    store.allocate_codes()

    def pack(chunk: tuple[int, int]) -> bool:
        projected = project(rows[tree.tree_order[slice(*chunk)]], basis, metric, 1)
        if projected is not None:
            store.pack_codes(projected, chunk[0])
        return projected is not None

    chunks = split(len(rows), 1 + rows.nbytes // CHUNK_BYTES, kernels.ROW_MULTIPLE)
    if not all(run_tasks(pack, chunks, n_threads)):
        return None
    ordered, starts = coarse.take(tree.tree_order, axis=0), np.arange(0, len(rows), BOX_ROWS)
    sides = [extreme.reduceat(ordered, starts) for extreme in (np.minimum, np.maximum)]
    boxes = _padded(np.stack(sides, axis=1))
    return Components(
        store, basis, bounds, metric, first_axes, first_bounds, tree, boxes, n_survivors
    )
