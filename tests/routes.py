"""Forcing each route through the engine, since small inputs would skip the fast ones."""

import contextlib
from unittest import mock

import numpy as np

from knnkern import _kernels
from knnkern._engine import codes, components, planning, snapshot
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
SCREENS = ["components", "tree", "narrow", "bytes", "shorts", "singles", "doubles"]
ROUTES = ["auto", *SCREENS, "abreast", "direct", "split_rows", "gathered"]
ALWAYS_FIT = {"MIN_SCREENED_ROWS": 1, "repay_fitting": lambda *_: True}


def algorithm_for(route, metric):
    if route == "tree" and metric in TREE_METRICS:
        return "kd_tree"
    return "auto" if route == "auto" else "brute"


def use_components(self, request):
    """Fit as many components as the first segment allows, whether or not they pay."""
    first, metric = self.segments[0], self.settings.metric
    if first.store.codes is None or metric.name not in components.COMPONENT_METRICS:
        return
    sample = components._centred_sample(first.rows, 64, metric) if len(first.rows) else None
    if sample is not None:
        axes = components._leading_basis(sample, min(12, *sample.shape), 1)
        if chosen := components.build_components(first.rows, metric, axes, 0, 1):
            self.segments = (first.with_components(chosen), *self.segments[1:])


@contextlib.contextmanager
def forced(route):
    masks = contextlib.nullcontext() if route == "auto" else gathering(route == "gathered")
    with masks, _planned(route):
        yield


def gathering(pays):
    """Whether the rows that a mask allows are copied out."""
    return mock.patch.object(planning, "gathering_pays", return_value=pays)


@contextlib.contextmanager
def _planned(route):
    planned = planning.plan

    def plan(*arguments):
        chosen = planned(*arguments)
        if route == "split_rows":
            return chosen._replace(n_threads=3, split_rows=True)
        name = "PREFER_ABREAST" if route == "abreast" else f"ONLY_{route.upper()}"
        return chosen._replace(route=_kernels.active.Route[name])

    if route == "components":
        with (
            mock.patch.object(snapshot.Snapshot, "_adapt", use_components),
            mock.patch.object(snapshot, "first_trial", return_value=0),
            mock.patch.multiple(codes, **ALWAYS_FIT, MIN_QUERIES_TO_KEEP_CODES=0),
        ):
            yield
        return
    if route in ("auto", "tree", "gathered"):
        yield
        return
    with (
        mock.patch.object(planning, "plan", plan),
        mock.patch.multiple(codes, **ALWAYS_FIT),
    ):
        yield


def assert_same(found, expected):
    """The same indices, and distances equal to the last bit."""
    for got, wanted in zip(found[::-1], expected[::-1], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
