"""Forcing each route through the engine, since small inputs would skip the fast ones."""

import contextlib
from unittest import mock

import numpy as np

from knnkern import _kernels
from knnkern._engine import searching, segments
from knnkern._engine.tree import TREE_METRICS

METRICS = [
    ("euclidean", 2),
    ("sqeuclidean", 2),
    ("manhattan", 2),
    ("chebyshev", 2),
    ("cosine", 2),
    ("inner_product", 2),
    ("hamming", 2),
    ("minkowski", 0.5),
    ("minkowski", 1.3),
    ("minkowski", 3),
    ("minkowski", 150),
]
SCREENS = ["tree", "bytes", "singles", "doubles"]
ROUTES = ["auto", *SCREENS, "direct", "split_rows"]


def algorithm_for(route, metric):
    if route == "tree" and metric in TREE_METRICS:
        return "kd_tree"
    return "auto" if route == "auto" else "brute"


@contextlib.contextmanager
def forced(route):
    planned = searching.plan

    def plan(*arguments):
        chosen = planned(*arguments)
        if route == "split_rows":
            return chosen._replace(n_threads=3, split_rows=True, time=np.inf)
        return chosen._replace(route=_kernels.active.Route[f"ONLY_{route.upper()}"])

    if route in ("auto", "tree"):
        yield
        return
    with (
        mock.patch.object(searching, "plan", plan),
        mock.patch.multiple(segments, MIN_SCREENED_ROWS=1, MIN_QUERIES_TO_FIT=0),
    ):
        yield


def assert_same(found, expected):
    """The same indices, and distances equal to the last bit."""
    for got, wanted in zip(found[::-1], expected[::-1], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
