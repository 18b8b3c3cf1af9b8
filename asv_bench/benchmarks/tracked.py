"""Figures that are followed over time but never gated. Lower is better for each."""

import numpy as np

import knnkern

from .common import K, cpu_seconds, generate


class Ratios:
    unit = "ratio"

    def setup(self) -> None:
        self.queries, self.data = generate("bytes", 500, 5000, 3072, "uint8")

    def track_test_over_train_time(self) -> float:
        index = knnkern.Index(self.data, n_threads=1)
        train = cpu_seconds(lambda: knnkern.Index(self.data, n_threads=1))
        return cpu_seconds(lambda: index.search(self.queries, K)) / train

    def track_search_time_over_numpy(self) -> float:
        def float32_search() -> None:
            queries, data = self.queries.astype(np.float32), self.data.astype(np.float32)
            np.argpartition(np.einsum("ij,ij->i", data, data) - 2 * queries @ data.T, K)

        ours = cpu_seconds(lambda: knnkern.search(self.queries, self.data, K, n_threads=1))
        return ours / cpu_seconds(float32_search)


class Errors:
    params = (["euclidean", "manhattan", "cosine"],)
    param_names = ("metric",)
    unit = "fraction"

    def track_digits_error_rate(self, metric: str) -> float:
        from sklearn.datasets import load_digits

        images, digits = load_digits(return_X_y=True)
        model = knnkern.KNeighborsClassifier(3, metric=metric).fit(images[:1000], digits[:1000])
        return 1 - model.score(images[1000:], digits[1000:])
