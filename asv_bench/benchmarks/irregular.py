"""Seeded data with the faults of real tables and features: ties, zeros, outliers and order."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

Shape = tuple[int, int]
Values = NDArray[np.floating]


def _normal(rng: Generator, shape: Shape) -> Values:
    return rng.standard_normal(shape, dtype=np.float32)


def _term_weights(rng: Generator, shape: Shape) -> Values:
    """Mostly zeros, with a few common terms and many rare ones."""
    frequencies = np.minimum(0.5, 3 / np.arange(1, shape[1] + 1) + 0.01)
    return (rng.random(shape, np.float32) < frequencies) * rng.exponential(size=shape)


def _one_hot(rng: Generator, shape: Shape) -> Values:
    rows = np.zeros(shape, np.float32)
    for columns in np.array_split(np.arange(shape[1]), max(1, shape[1] // 8)):
        levels = np.minimum(rng.geometric(0.4, shape[0]), len(columns)) - 1
        rows[np.arange(shape[0]), columns[levels]] = 1
    return rows


def _towns(rng: Generator, shape: Shape) -> Values:
    """Clusters of very different sizes and spreads, far from the origin."""
    centres, spreads = 40 + 0.2 * rng.normal(size=(200, shape[1])), rng.lognormal(-5, size=(200, 1))
    towns = np.minimum(rng.zipf(1.5, shape[0]), 200) - 1
    return centres[towns] + _normal(rng, shape) * spreads[towns]


def _repeats(rng: Generator, shape: Shape) -> Values:
    n_distinct = max(2, shape[0] // 20)
    return _normal(rng, (n_distinct, shape[1]))[rng.integers(n_distinct, size=shape[0])]


def _windows(rng: Generator, shape: Shape) -> Values:
    """Of a random walk, in their order."""
    return sliding_window_view(rng.normal(size=sum(shape)).cumsum(), shape[1])[: shape[0]]


def _rogue_columns(rng: Generator, shape: Shape) -> Values:
    rows = _normal(rng, shape)
    rows[:, ::97] = 50 + 30 * rows[:, ::97]
    return rows


def _sentinels(rng: Generator, shape: Shape) -> Values:
    return np.where(rng.random(shape, np.float32) < 0.02 / shape[1], -9999, _normal(rng, shape))


def _low_rank(rng: Generator, shape: Shape) -> Values:
    return _normal(rng, (shape[0], 6)) @ _normal(rng, (6, shape[1])) + 0.01 * _normal(rng, shape)


def _census(rng: Generator, shape: Shape) -> Values:
    """Rounded incomes and ages among small codes."""
    rows = rng.integers(3, size=shape).astype(np.float32)
    rows[:, ::5] = rng.lognormal(10, size=rows[:, ::5].shape).round(-2)
    rows[:, 1::5] = rng.integers(18, 90, size=rows[:, 1::5].shape)
    return rows


def _rectified(rng: Generator, shape: Shape) -> Values:
    return np.maximum(_normal(rng, shape), 0) * rng.lognormal(0, 0.5, (shape[0], 1))


IRREGULAR = {
    "term_weights": _term_weights,
    "one_hot": _one_hot,
    "towns": _towns,
    "repeats": _repeats,
    "windows": _windows,
    "rogue_columns": _rogue_columns,
    "sentinels": _sentinels,
    "low_rank": _low_rank,
    "census": _census,
    "rectified": _rectified,
    "rounded": lambda rng, shape: _normal(rng, shape).round(1),
}
