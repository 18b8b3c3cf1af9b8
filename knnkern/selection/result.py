"""What select_k returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Means that differ by no more than the order of a sum can explain.
_TIED = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class KSelection:
    """The cross-validated score of each k. It prints as a table.

    Attributes
    ----------
    k_values : ndarray of shape (n_k,)
        In the order given.
    fold_scores : ndarray of shape (n_k, n_folds)
    task : {"classification", "regression"}
    scoring : str
        The name of the score. Higher is better.

    Examples
    --------
    >>> from knnkern import select_k
    >>> select_k([[0], [1], [2], [7], [8], [9]], list("aaabbb"), [1, 5], cv="loo")
    classification, accuracy, 6 folds
    k    mean     std
    1  1.0000  0.0000  best
    5  0.0000  0.0000
    """

    k_values: NDArray[np.int64]
    fold_scores: NDArray[np.float64]
    task: str
    scoring: str

    @property
    def mean_scores(self) -> NDArray[np.float64]:
        """Each k's mean over the folds."""
        return self.fold_scores.mean(axis=1)

    @property
    def best_score(self) -> float:
        """The highest mean."""
        return float(np.nanmax(self.mean_scores))

    @property
    def best_k(self) -> int:
        """The smallest k whose mean is within 1e-12 of the highest."""
        return int(self.k_values[self.mean_scores >= self.best_score - _TIED].min())

    def __repr__(self) -> str:
        spreads, best_k = self.fold_scores.std(axis=1), self.best_k
        rows = [("k", "mean", "std", "")] + [
            (str(k), _figure(mean), _figure(spread), "best" if k == best_k else "")
            for k, mean, spread in zip(self.k_values, self.mean_scores, spreads, strict=True)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
        title = f"{self.task}, {self.scoring}, {self.fold_scores.shape[1]} folds"
        return "\n".join([title, *lines])

    def plot(self, ax: Any = None) -> Any:
        """Draw the mean score against k, in a band of one standard deviation over the folds.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError("plot needs Matplotlib: pip install matplotlib") from error
            ax = pyplot.subplots()[1]
        order = self.k_values.argsort()
        k_values, means = self.k_values[order], self.mean_scores[order]
        spreads = self.fold_scores.std(axis=1)[order]
        (line,) = ax.plot(k_values, means, marker="o", label="mean over folds")
        band = {"color": line.get_color(), "alpha": 0.2, "label": "± one standard deviation"}
        ax.fill_between(k_values, means - spreads, means + spreads, **band)
        ax.axvline(self.best_k, color="grey", linestyle=":", label=f"best k = {self.best_k}")
        ax.set(xlabel="k", ylabel=self.scoring)
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax


def _figure(value: float) -> str:
    """Four decimals, unless they would hide a small score or pad a huge one."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"
