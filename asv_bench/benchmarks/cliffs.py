"""Data built to defeat the screen (many columns) and the tree (few)."""

import knnkern

from .common import CpuTimed, K, cpu_seconds, generate
from .synthetic import CLIFFS


class Cliffs(CpuTimed):
    params = (list(CLIFFS), [64, 4])
    param_names = ("data", "n_features")

    def setup(self, data: str, n_features: int) -> None:
        self.queries, self.data = generate(data, 500, 30_000, n_features)

    def search(self) -> None:
        knnkern.Index(self.data, n_threads=1).search(self.queries, K)

    def time_build_and_search(self, data: str, n_features: int) -> None:
        self.search()

    def peakmem_build_and_search(self, data: str, n_features: int) -> None:
        self.search()

    def track_time_over_sklearn_brute(self, data: str, n_features: int) -> float:
        from sklearn.neighbors import NearestNeighbors

        model = NearestNeighbors(n_neighbors=K, algorithm="brute")
        theirs = cpu_seconds(lambda: model.fit(self.data).kneighbors(self.queries))
        return cpu_seconds(self.search) / theirs

    track_time_over_sklearn_brute.unit = "ratio"  # type: ignore[attr-defined]
