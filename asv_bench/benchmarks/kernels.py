"""The engine on one thread: every metric, dtype and shape of search."""

import knnkern

from .common import CpuTimed, K, generate

# Metric -> data, queries. Slow metrics get fewer queries, so that all samples take alike.
METRICS = {
    "euclidean": ("normal", 1000),
    "sqeuclidean": ("normal", 1000),
    "manhattan": ("normal", 1000),
    "chebyshev": ("normal", 200),
    "minkowski": ("normal", 4),
    "cosine": ("normal", 1000),
    "inner_product": ("normal", 1000),
    "hamming": ("categories", 200),
    "hamming_bits": ("bytes", 1000),
}


class Metrics(CpuTimed):
    params = (list(METRICS),)
    param_names = ("metric",)

    def setup(self, metric: str) -> None:
        kind, n_queries = METRICS[metric]
        dtype = "float32" if kind == "normal" else "uint8"
        self.queries, self.data = generate(kind, n_queries, 20_000, 128, dtype)

    def time_build_and_search(self, metric: str) -> None:
        p = 3 if metric == "minkowski" else 2
        knnkern.Index(self.data, metric, p, n_threads=1).search(self.queries, K)


class Dtypes(CpuTimed):
    params = (["bytes uint8", "bytes int64", "bytes float64", "normal float16", "normal float64"],)
    param_names = ("data",)

    def setup(self, data: str) -> None:
        kind, dtype = data.split()
        self.queries, self.data = generate(kind, 500, 10_000, 256, dtype)

    def time_build_and_search(self, data: str) -> None:
        knnkern.Index(self.data, n_threads=1).search(self.queries, K)


class Scan(CpuTimed):
    def setup(self) -> None:
        self.queries, self.data = generate("normal", 500, 40_000, 64)
        self.index = knnkern.Index(self.data, n_threads=1)
        self.radius = float(self.index.search(self.queries[:9], K)[0][:, -1].min())

    def time_build(self) -> None:
        for _ in range(5):
            knnkern.Index(self.data, n_threads=1)

    def time_large_k(self) -> None:
        self.index.search(self.queries[:100], 1000)

    def time_radius(self) -> None:
        self.index.search_radius(self.queries, self.radius)

    def time_mask(self) -> None:
        self.index.search(self.queries, K, mask=self.data[:, 0] > 1)

    def time_100_single_queries(self) -> None:
        for query in self.queries[:100, None]:
            self.index.search(query, K)


class Tree(CpuTimed):
    def setup(self) -> None:
        self.queries, self.data = generate("normal", 30_000, 100_000, 3, "float64")
        self.index = knnkern.Index(self.data, algorithm="kd_tree", n_threads=1)
        self.small = knnkern.Index(self.data[:1000], n_threads=1)

    def time_build(self) -> None:
        knnkern.Index(self.data, algorithm="kd_tree", n_threads=1)

    def time_search(self) -> None:
        self.index.search(self.queries, K)

    def time_5000_single_queries(self) -> None:
        for query in self.queries[:5000, None]:
            self.small.search(query, 5)


class Matrices(CpuTimed):
    params = (["euclidean", "manhattan"], ["bytes uint8", "normal float64"])
    param_names = ("metric", "data")

    def setup(self, metric: str, data: str) -> None:
        kind, dtype = data.split()
        self.queries, self.data = generate(kind, 500, 2000, 1024, dtype)

    def time_pairwise_distances(self, metric: str, data: str) -> None:
        knnkern.pairwise_distances(self.queries, self.data, metric, n_threads=1)

    def time_one_input(self, metric: str, data: str) -> None:
        knnkern.pairwise_distances(self.data[:1000], metric=metric, n_threads=1)
