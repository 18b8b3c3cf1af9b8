"""Choosing k by cross-validation, from one search a fold."""

# First, because its error says how to install scikit-learn.
import knnkern.estimators  # noqa: F401
from knnkern.selection.result import KSelection
from knnkern.selection.select import select_k

__all__ = ["KSelection", "select_k"]
