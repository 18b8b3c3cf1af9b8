"""Exact k-nearest-neighbour kernels."""

from knnkern.index import Index, search
from knnkern.pairwise import pairwise_distances

__version__ = "0.1.0"

__all__ = ["Index", "pairwise_distances", "search"]
