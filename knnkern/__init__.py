"""Exact k-nearest-neighbour kernels."""

import importlib.util
from typing import TYPE_CHECKING

from knnkern.index import Index, search
from knnkern.pairwise import pairwise_distances

__version__ = "0.1.0"

__all__ = ["Index", "pairwise_distances", "search"]

# The names below load on first use, so that importing knnkern loads neither Numba nor scikit-learn.
_SUBMODULES = ("course", "dask", "datasets", "loops")
_NEED_SKLEARN = {
    "KNeighborsClassifier": "estimators",
    "KNeighborsRegressor": "estimators",
    "KNeighborsTransformer": "estimators",
    "LocalOutlierFactor": "estimators",
    "NearestNeighbors": "estimators",
    "RadiusNeighborsClassifier": "estimators",
    "RadiusNeighborsRegressor": "estimators",
    "RadiusNeighborsTransformer": "estimators",
    "kneighbors_graph": "estimators",
    "radius_neighbors_graph": "estimators",
    "KSelection": "selection",
    "select_k": "selection",
}

if TYPE_CHECKING:
    from knnkern import course as course
    from knnkern import dask as dask
    from knnkern import datasets as datasets
    from knnkern import loops as loops
    from knnkern.estimators import KNeighborsClassifier as KNeighborsClassifier
    from knnkern.estimators import KNeighborsRegressor as KNeighborsRegressor
    from knnkern.estimators import KNeighborsTransformer as KNeighborsTransformer
    from knnkern.estimators import LocalOutlierFactor as LocalOutlierFactor
    from knnkern.estimators import NearestNeighbors as NearestNeighbors
    from knnkern.estimators import RadiusNeighborsClassifier as RadiusNeighborsClassifier
    from knnkern.estimators import RadiusNeighborsRegressor as RadiusNeighborsRegressor
    from knnkern.estimators import RadiusNeighborsTransformer as RadiusNeighborsTransformer
    from knnkern.estimators import kneighbors_graph as kneighbors_graph
    from knnkern.estimators import radius_neighbors_graph as radius_neighbors_graph
    from knnkern.selection import KSelection as KSelection
    from knnkern.selection import select_k as select_k
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"knnkern.{name}")
        if name not in _NEED_SKLEARN:
            raise AttributeError(f"module 'knnkern' has no attribute {name!r}")
        module = importlib.import_module(f"knnkern.{_NEED_SKLEARN[name]}")
        return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    # help() fetches every name listed here, so list only those that can load.
    return sorted({*globals(), *(_NEED_SKLEARN if importlib.util.find_spec("sklearn") else ())})
