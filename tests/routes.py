"""Forcing each route through the engine, since small inputs would skip the fast ones."""

import contextlib
from unittest import mock

import numpy as np

from knnkern import _kernels
from knnkern._engine import components, searcher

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
TREE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine")
SCREENS = ["components", "tree", "narrow", "bytes", "shorts", "singles", "doubles"]
ROUTES = ["auto", *SCREENS, "abreast", "direct", "split_rows", "gathered"]
ALWAYS_FIT = {"MIN_SCREENED_ROWS": 1, "repay_fitting": lambda *_: True}


def algorithm_for(route, metric):
    if route == "tree" and metric in TREE_METRICS:
        return "kd_tree"
    return "auto" if route == "auto" else "brute"


def use_components(first, settings, *_):
    """Fit as many components as the first segment allows, whether or not they pay."""
    metric = settings.metric
    if first.store.codes is None or metric.name not in components.COMPONENT_METRICS:
        return first
    sample = components._centred_sample(first.rows, 64, metric) if len(first.rows) else None
    if sample is not None:
        axes = components._leading_basis(sample, min(12, *sample.shape), 1)
        if chosen := components.build_components(first.rows, metric, axes, 0, 1):
            return first.with_components(chosen)
    return first


@contextlib.contextmanager
def forced(route):
    masks = contextlib.nullcontext() if route == "auto" else gathering(route == "gathered")
    with masks, _planned(route):
        yield


def gathering(pays):
    """Whether the rows that a mask allows are copied out."""
    return mock.patch.object(searcher, "gathering_pays", return_value=pays)


def _planned(route):
    planned = searcher.plan

    def plan(*arguments):
        chosen = planned(*arguments)
        if route == "split_rows":
            chosen.n_threads, chosen.split_rows = 3, True
        else:
            name = "PREFER_ABREAST" if route == "abreast" else f"ONLY_{route.upper()}"
            chosen.route = _kernels.active.Route[name]
        return chosen

    if route in ("auto", "tree", "gathered"):
        return contextlib.nullcontext()
    if route == "components":
        adapting = {"faster_form": use_components, "first_trial": lambda _: 0}
        return mock.patch.multiple(searcher, **ALWAYS_FIT, **adapting, MIN_QUERIES_TO_KEEP_CODES=0)
    return mock.patch.multiple(searcher, **ALWAYS_FIT, plan=plan)


def assert_same(found, expected):
    """The same indices, and distances equal to the last bit."""
    for got, wanted in zip(found[::-1], expected[::-1], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
