"""What is raced: the named cases with their targets, and random ones."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from asv_bench.benchmarks.irregular import IRREGULAR
from asv_bench.benchmarks.synthetic import CLIFFS
from asv_bench.race.real_data import POOLS

# Interface -> its share of the random cases. `built` and `single` leave the build untimed.
INTERFACES = {
    "index": 6,
    "search": 4,
    "built": 2,
    "single": 1,
    "radius": 2,
    "self": 2,
    "matrix": 3,
    "NearestNeighbors": 1,
    "KNeighborsClassifier": 1,
    "KNeighborsRegressor": 1,
    "select_k": 1,
    "KNearestNeighbor": 0.5,
    "KNN": 0.5,
}
# For fewer queries, an index is raced with no build counted, and `search` with the peer's.
FEW_QUERIES = 100
ESTIMATORS = frozenset(
    {"NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "select_k"}
)


@dataclass(frozen=True)
class Case:
    """One piece of work. Its repr holds all that the peers' times depend on."""

    name: str = field(repr=False)
    source: str
    n_queries: int
    n_rows: int
    n_features: int
    dtype: str = "float32"
    metric: str = "euclidean"
    p: float = 2
    k: int = 10
    interface: str = "index"
    layout: str = "C"
    against: str | None = None  # one peer, by name, in place of the fastest
    isa: str | None = field(default=None, repr=False)
    target: float | None = field(default=None, repr=False)

    def describe(self) -> str:
        details = [
            self.interface,
            f"{self.source} {self.dtype}" + ("" if self.layout == "C" else f" {self.layout}"),
            self.metric + (f" p={self.p:g}" if self.metric == "minkowski" else ""),
            f"{self.n_queries} x {self.n_rows} x {self.n_features}",
            f"k={self.k}" if self.interface != "matrix" else "",
            self.isa,
        ]
        return ", ".join(filter(None, details))

    @property
    def matrix_dtype(self) -> str:
        return "float32" if self.dtype == "float32" else "float64"


def named_cases() -> list[Case]:
    cifar = Case("", "cifar", 500, 5000, 3072, "uint8")
    fashion = Case("", "fashion", 2000, 60_000, 784, "uint8")
    fashion_all = replace(fashion, n_queries=10_000)
    scaled = Case("", "fashion_standardised", 2000, 60_000, 784)
    scaled_l1 = replace(scaled, n_queries=1000, metric="manhattan")
    normal = Case("", "normal", 2000, 200_000, 128)
    tiny = Case("", "normal", 1000, 1000, 3, "float64", k=5, interface="single", against="napf")
    pixels = replace(cifar, dtype="float64", interface="matrix", against="NumPy no loops")
    floats = replace(pixels, source="cifar_scaled")
    floats_l1 = replace(floats, metric="manhattan")
    table = [
        ("cifar-l2", cifar, 2),
        ("cifar-l2-float64", replace(cifar, dtype="float64"), 3),
        ("cifar-l1", replace(cifar, metric="manhattan"), 8),
        ("fashion-l2", fashion, 4),
        ("fashion-std-l2", scaled, 3),
        ("fashion-std-l1", scaled_l1, 5),
        ("normal-128", normal, 3),
        ("cosine-768", Case("", "normal", 2000, 100_000, 768, metric="cosine"), 3),
        ("normal-16", Case("", "normal", 5000, 100_000, 16), 3),
        ("large-k", replace(normal, n_queries=1000, k=1000), 2),
        ("bits", Case("", "bytes", 1000, 10**6, 32, "uint8", "hamming_bits"), 3),
        ("tree-3d", Case("", "normal", 500_000, 10**6, 3, "float64"), 2),
        ("single-fashion", replace(scaled, n_queries=30, interface="single"), 3),
        ("single-tiny", tiny, 1 / 1.5),
        ("fashion-all", fashion_all, 10),
        ("avx2-fashion-l2", replace(fashion, isa="avx2"), 1.5),
        ("avx2-normal-128", replace(normal, isa="avx2"), 1.3),
        ("avx2-fashion-std-l1", replace(scaled_l1, isa="avx2"), 4),
        ("avx2-fashion-all", replace(fashion_all, isa="avx2"), 4),
        ("matrix-l2-pixels", pixels, 3),
        ("matrix-l2-float64", floats, 0.9),
        ("matrix-l1-float64", replace(floats_l1, against="scikit-learn"), 6),
        ("matrix-l1-float32", replace(floats_l1, dtype="float32", against="faiss"), 3),
    ]
    for kind in CLIFFS:
        # Many columns go to the screen, and few to the tree.
        for n_features in (64, 4):
            case = Case("", kind, 1000, 100_000, n_features, against="scikit-learn")
            table.append((f"cliff-{kind}-{n_features}", case, 1 / 1.5))
    return [replace(case, name=name, target=target) for name, case, target in table]


# Metric -> its share of the random cases, and the element pairs that peers get through in about
# a third of a second on two cores.
_METRICS = {
    "euclidean": (8, 4e10),
    "sqeuclidean": (1, 4e10),
    "cosine": (3, 4e10),
    "inner_product": (1.5, 4e10),
    "manhattan": (3, 6e9),
    "chebyshev": (1, 3e9),
    "minkowski": (1, 5e7),
    "hamming": (1, 5e8),
    "hamming_bits": (1, 1e10),
}
_BYTE_SOURCES = ("bytes", "categories", "cifar", "fashion", "sift", "letter")
_FLOAT_SOURCES = (
    *("normal", "uniform", "blobs", "heavy_tails", "wild_scales") * 2,
    *("fashion_standardised", "breast_cancer", "sentences", "sentences"),
)
_SOURCES = {"hamming": ("categories", "letter"), "hamming_bits": ("bytes",)}
_MAX_CELLS = 2**25


def random_case(seed: int, number: int, irregular: bool = False) -> Case:
    """Case `number` of a seed, whatever the number of cases drawn."""
    rng = np.random.default_rng([seed, number])

    def pick(shares: dict[str, float]) -> str:
        weights = np.array(list(shares.values()))
        return str(rng.choice(list(shares), p=weights / weights.sum()))

    def size(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    interface = pick(INTERFACES)
    metrics = {name: share for name, (share, _) in _METRICS.items()}
    if interface in ESTIMATORS:
        del metrics["inner_product"], metrics["hamming_bits"]
    elif interface == "KNN":
        del metrics["minkowski"]
    metric = "euclidean" if interface == "KNearestNeighbor" else pick(metrics)
    sources = tuple(IRREGULAR) if irregular else _BYTE_SOURCES + _FLOAT_SOURCES
    source = str(rng.choice(_SOURCES.get(metric, sources)))
    dtypes = {"float32": 6, "float64": 4, "float16": 0.5}
    if source in _BYTE_SOURCES:
        dtypes = {"uint8": 5, "float32": 2, "float64": 2, "int64": 1}
    elif source == "wild_scales" or irregular:
        del dtypes["float16"]  # which they would overflow
    case = Case(
        f"random-{number:03}",
        source,
        *(0, 0, 0),
        dtype="uint8" if metric == "hamming_bits" else pick(dtypes),
        metric=metric,
        p=float(rng.choice([1.5, 3])) if metric == "minkowski" else 2,
        interface=interface,
        layout=pick({"C": 6, "Fortran": 1, "strided": 1}),
    )
    pool = POOLS.get(source)
    for attempt in itertools.count():
        # Keep the rows through many attempts, or few cases would have a great many.
        if attempt % 30 == 0:
            n_rows = size(100, pool.n_rows if pool else 2 * 10**6)
        most = FEW_QUERIES - 1 if interface in ("built", "single") else 100_000
        fewest = FEW_QUERIES if interface == "index" else 1
        n_queries = size(fewest, min(most, pool.n_queries if pool else most))
        case = replace(
            case,
            n_queries=n_rows if interface in ("self", "select_k") else n_queries,
            n_rows=n_rows,
            n_features=pool.n_features if pool else size(1, 4096),
            k=size(1, min(1000, n_rows // 2)),
        )
        if _is_affordable(case):
            break
    return case


def _is_affordable(case: Case) -> bool:
    """Whether the best peer and the oracle should each be done within about a second."""
    pairs = case.n_queries * case.n_rows
    work = _METRICS[case.metric][1]
    if max(case.n_queries, case.n_rows) * case.n_features > _MAX_CELLS:
        return False
    if case.n_queries * case.k > 2e6:
        return False
    if case.interface == "select_k":
        return pairs * max(case.n_features, 32) <= min(3e8, work)
    if case.interface in ("matrix", "radius", "single"):
        # Up to every pair is written out, or the data is read afresh for each query.
        return pairs <= 3e7 and pairs * case.n_features <= work / 4
    if case.n_features <= 4 and case.metric in ("euclidean", "manhattan"):
        return True
    return pairs * max(case.n_features, 32) <= work
