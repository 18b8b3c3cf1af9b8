"""Arrays built to hurt the screens, and the awkward ways that users hold them."""

import numpy as np


def _outliers(rng, shape):
    values = rng.normal(size=shape)
    return np.where(rng.random(shape) < 0.01, values * 10.0 ** rng.integers(2, 40), values)


def _near_ties(rng, shape):
    """Signs and orders of one row: equally far from the origin but for the rounding of sums."""
    row = rng.normal(size=shape[1])
    return rng.permuted(np.tile(row, (shape[0], 1)), axis=1) * rng.choice([-1, 1], shape)


def _last_bits(rng, shape):
    return rng.normal(size=shape[1]) * (1 + rng.integers(-4, 5, shape) * 2.0**-52)


def _repeats(rng, shape):
    return rng.normal(size=(5, shape[1]))[rng.integers(0, 5, shape[0])]


def _clusters(rng, shape):
    return _repeats(rng, shape) + rng.normal(size=shape) * 10.0 ** rng.integers(-12, -2)


def _knot(rng, shape):
    """Most rows are within a few steps of some screen's codes from one point, and some are it."""
    values, spread = rng.random(shape), 10 ** rng.uniform(-8, -2)
    knotted = values[0] + spread * rng.normal(size=shape) * (rng.random((shape[0], 1)) < 0.9)
    return np.where(rng.random((shape[0], 1)) < 0.85, knotted, values)


def _line(rng, shape):
    """On a diagonal, rounding errors line up and the triangle inequality is an equality."""
    return np.outer(rng.uniform(-1, 1, shape[0]), rng.choice([-1.0, 1.0], shape[1]))


def _low_rank(rng, shape):
    rank = rng.integers(1, 6)
    noise = rng.normal(size=shape) * rng.choice([0, 1e-9, 1e-2])
    return rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + noise


def _almost_bytes(rng, shape):
    values = rng.integers(0, 256, shape).astype(np.float64)
    values[rng.integers(shape[0]), rng.integers(shape[1])] = rng.choice([-1, 0.5, 256, 1e6])
    return values


def _specks(rng, shape):
    """Most rows are so small beside the others that their squares underflow in a float32 tile."""
    return rng.normal(size=shape) * np.where(rng.random((shape[0], 1)) < 0.8, 1e-21, 1)


def _farthest_first(rng, shape):
    values = rng.normal(size=shape)
    return values[np.argsort(-np.abs(values).sum(axis=1))]


KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: rng.normal(size=shape) + 10.0 ** rng.integers(1, 15),
    "outliers": _outliers,
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape),
    "near_ties": _near_ties,
    "last_bits": _last_bits,
    "repeats": _repeats,
    "clusters": _clusters,
    "knot": _knot,
    "line": _line,
    "low_rank": _low_rank,
    "all_equal": lambda rng, shape: np.tile(rng.normal(size=shape[1]), (shape[0], 1)),
    "constant_columns": lambda rng, shape: np.where(
        rng.random(shape[1]) < 0.7, 1e3, rng.normal(size=shape)
    ),
    "wild_columns": lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(-8, 8, shape[1]),
    "wild_rows": lambda rng, shape: (
        rng.normal(size=shape) * 10 ** rng.uniform(-130, 140, (shape[0], 1))
    ),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.1),
    "few_values": lambda rng, shape: rng.integers(-1, 2, shape).astype(np.float64),
    "bytes": lambda rng, shape: rng.integers(0, 256, shape).astype(np.float64),
    "byte_extremes": lambda rng, shape: rng.choice([0.0, 255.0], shape),
    "almost_bytes": _almost_bytes,
    "pixels": lambda rng, shape: rng.integers(0, 256, shape) / 255,
    "farthest_first": _farthest_first,
    "huge": lambda rng, shape: rng.uniform(-1, 1, shape) * 1e150,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-300, -20),
    "specks": _specks,
    "subnormal": lambda rng, shape: rng.integers(-99, 100, shape) * rng.choice([5e-324, 1.4e-45]),
}

# Each makes queries from `fresh` rows of the data's kind, or from `stored` rows of the data.
QUERY_KINDS = {
    "fresh": lambda rng, fresh, stored: fresh,
    "stored": lambda rng, fresh, stored: stored,
    "nudged": lambda rng, fresh, stored: (
        stored * (1 + rng.normal(size=stored.shape) * 10.0 ** rng.integers(-16, -1))
    ),
    "between": lambda rng, fresh, stored: (fresh + stored) / 2,
    "far": lambda rng, fresh, stored: fresh + 10.0 ** rng.integers(1, 30),
    "scaled": lambda rng, fresh, stored: stored * rng.choice([-3, 1e-30, 1e30]),
    "some_zero": lambda rng, fresh, stored: fresh * (rng.random((len(fresh), 1)) < 0.5),
}

DTYPES = ["f8", "f4", "u1", "f2", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "?"]


def cast(values, dtype):
    """The nearest values that both the dtype and knnkern allow."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return values > 0
    if dtype.kind == "f":
        largest = min(float(np.finfo(dtype).max), 1e150)
        return np.clip(values, -largest, largest).astype(dtype)
    limits = np.iinfo(dtype)
    return np.clip(values, max(limits.min, 1 - 2**53), min(limits.max, 2**53 - 1)).astype(dtype)


def make(seed, kind, shape, n_queries, query_kind="fresh", dtype="f8", query_dtype="f8"):
    """Data and queries."""
    rng = np.random.default_rng(seed)
    pool = KINDS[kind](rng, (shape[0] + n_queries, shape[1]))
    data = cast(pool[: shape[0]], dtype)
    stored = data[rng.integers(shape[0], size=n_queries)].astype(np.float64)
    return data, cast(QUERY_KINDS[query_kind](rng, pool[shape[0] :], stored), query_dtype)


def _unaligned(array):
    shifted = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def _read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


LAYOUTS = {
    "plain": lambda array: array,
    "fortran": np.asfortranarray,
    "row_strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "column_strided": lambda array: np.repeat(array, 3, axis=1)[:, ::3],
    "rows_reversed": lambda array: array[::-1].copy()[::-1],
    "columns_reversed": lambda array: array[:, ::-1].copy()[:, ::-1],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "read_only": _read_only,
}
