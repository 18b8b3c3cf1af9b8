"""The other libraries, each at its best settings. They may round; knnkern may not."""

import contextlib
import functools
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from asv_bench.benchmarks.synthetic import Matrix
from asv_bench.race.cases import ESTIMATORS, Case
from asv_bench.race.entrant import SEARCHES, Entrant
from asv_bench.race.selection import map_blocks, nearest

L2 = frozenset({"euclidean", "sqeuclidean"})
PRODUCTS = L2 | {"cosine", "inner_product"}
POWERS = L2 | {"manhattan", "chebyshev", "minkowski"}
# Past this many columns a tree visits nearly every row, at a fraction of a scan's rate.
TREE_COLUMNS = 64


def _floats(rows: Matrix, metric: str, dtype: Any = np.float32) -> Matrix:
    """Contiguous floats, of unit length for cosine."""
    rows = np.ascontiguousarray(rows, dtype)
    if metric == "cosine":
        return rows * (1 / np.sqrt(np.maximum(_squares(rows), 1e-30)))[:, None]
    return rows


def _squares(rows: Matrix) -> Matrix:
    return np.einsum("ij,ij->i", rows, rows)


def _including(bound: float, direction: int = 1) -> float:
    """A strict bound that keeps the rows at `bound`. Without them, ties would be work left out."""
    single = np.float32(bound)
    return float(single + direction * max(abs(np.spacing(single)), np.finfo(np.float32).tiny))


def _stretches(n_rows: int, k: int) -> range:
    """Stretches of rows whose scores stay near the cache, yet dwarf the selection's own cost."""
    return range(0, n_rows, max(2**15, 256 * k))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class TunedNumpy(Entrant):
    """A float32 matrix product for each block of queries, on one BLAS thread each."""

    name = "NumPy tuned"
    modules = ("numpy",)
    metrics = PRODUCTS
    # With fewer queries, BLAS's own threads do better than a thread a block.
    BLOCKS_FROM = 32

    def build(self, data: Matrix) -> None:
        self.data = _floats(data, self.metric)
        self.half_squares = _squares(self.data) / 2 if self.metric in L2 else None

    def score(self, stretch: int, negated: Matrix, start: int) -> Matrix:
        rows = slice(start, start + stretch)
        scores = negated @ self.data[rows].T
        if self.half_squares is not None:
            scores += self.half_squares[rows]
        return scores

    def search(self, queries: Matrix, k: int) -> Any:
        negated = -_floats(queries, self.metric)
        if len(queries) < self.BLOCKS_FROM:
            starts, threads, blas = range(0, 1, len(self.data)), 1, contextlib.nullcontext()
        else:
            starts, threads = _stretches(len(self.data), k), self.threads
            blas = _thread_pools().limit(limits=1, user_api="blas")
        with blas:
            return nearest(functools.partial(self.score, starts.step), starts, negated, k, threads)


class NumpyNoLoops(Entrant):
    name = "NumPy no loops"
    modules = ("numpy",)
    metrics = PRODUCTS
    interfaces = frozenset({"matrix"})

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        queries, data = (_floats(x, self.metric, self.case.matrix_dtype) for x in (queries, data))
        out = (queries * (-2 if self.metric in L2 else -1)) @ data.T
        if self.metric == "cosine":
            out += 1
        elif self.metric in L2:
            out += _squares(queries)[:, None]
            out += _squares(data)
            np.maximum(out, 0, out=out)
        return np.sqrt(out, out=out) if self.metric == "euclidean" else out


class Cdist(Entrant):
    name = "SciPy cdist"
    modules = ("scipy.spatial.distance",)
    metrics = POWERS | {"cosine", "hamming"}
    interfaces = SEARCHES | {"matrix"}

    def distances(self, queries: Matrix, data: Matrix) -> Matrix:
        options = {"p": self.case.p} if self.metric == "minkowski" else {}
        metric = self.metric.replace("manhattan", "cityblock")
        return self.library.cdist(queries, data, metric, **options)

    def build(self, data: Matrix) -> None:
        self.data = np.ascontiguousarray(data, np.float64)

    def search(self, queries: Matrix, k: int) -> Any:
        starts = _stretches(len(self.data), k)

        def score(block: Matrix, start: int) -> Matrix:
            return self.distances(block, self.data[start : start + starts.step])

        return nearest(score, starts, queries, k, self.threads)

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        self.build(data)
        work = functools.partial(self.distances, data=self.data)
        blocks = map_blocks(work, queries, self.threads)
        return blocks[0] if len(blocks) == 1 else np.vstack(blocks)


class Sklearn(Entrant):
    name = "scikit-learn"
    modules = ("sklearn.neighbors", "sklearn.metrics", "sklearn.model_selection")
    metrics = POWERS | {"cosine", "hamming"}
    interfaces = SEARCHES | ESTIMATORS | {"radius", "matrix"}
    algorithm = "brute"

    def convert(self, rows: Matrix) -> Matrix:
        """Its fast route takes only contiguous floats, and computes in float64 either way."""
        return np.ascontiguousarray(rows, self.case.matrix_dtype)

    def estimator(self, name: str, k: int) -> Any:
        options = {"algorithm": self.algorithm, "metric": self.metric, "p": self.case.p}
        return getattr(self.library, name)(n_neighbors=k, n_jobs=self.threads, **options)

    def build(self, data: Matrix) -> None:
        self.model = self.estimator("NearestNeighbors", 1).fit(self.convert(data))

    def search(self, queries: Matrix, k: int) -> Any:
        return self.model.kneighbors(self.convert(queries), k)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        return self.model.radius_neighbors(self.convert(queries), radius)[1]

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        from sklearn.metrics import pairwise_distances

        options = {"p": self.case.p} if self.metric == "minkowski" else {}
        queries, data = self.convert(queries), self.convert(data)
        return pairwise_distances(queries, data, self.metric, n_jobs=self.threads, **options)


class SklearnTree(Sklearn):
    """Outside the estimators it never beats the other trees."""

    name = "scikit-learn kd-tree"
    metrics = POWERS - {"sqeuclidean"}
    interfaces = ESTIMATORS | {"radius"}
    algorithm = "kd_tree"
    is_tree = True


class Intelex(Sklearn):
    name = "scikit-learn-intelex"
    modules = ("sklearnex.neighbors", *Sklearn.modules[1:])
    metrics = POWERS | {"cosine"}
    interfaces = SEARCHES | ESTIMATORS

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        self.metric = self.metric.replace("sqeuclidean", "euclidean")

    def convert(self, rows: Matrix) -> Matrix:
        return np.ascontiguousarray(rows, np.float32)


class IntelexTree(Intelex):
    name = "scikit-learn-intelex kd-tree"
    metrics = L2
    interfaces = ESTIMATORS
    algorithm = "kd_tree"
    is_tree = True


class Faiss(Entrant):
    name = "faiss"
    modules = ("faiss",)
    metrics = POWERS | PRODUCTS
    interfaces = SEARCHES | {"radius", "matrix"}

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        self.library.omp_set_num_threads(threads)
        names = {"manhattan": "L1", "chebyshev": "Linf", "minkowski": "Lp"}
        name = "L2" if self.metric in L2 else names.get(self.metric, "INNER_PRODUCT")
        self.code = getattr(self.library, f"METRIC_{name}")

    @classmethod
    def accepts(cls, case: Case) -> bool:
        equal_dtype = case.interface != "matrix" or case.matrix_dtype == "float32"
        return equal_dtype and super().accepts(case)

    def build(self, data: Matrix) -> None:
        self.data = _floats(data, self.metric)

    def search(self, queries: Matrix, k: int) -> Any:
        # Unlike IndexFlat, this does not copy the data.
        return self.library.knn(_floats(queries, self.metric), self.data, k, self.code, self.case.p)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        index = self.library.IndexFlat(self.data.shape[1], self.code)
        index.metric_arg = self.case.p
        index.add(self.data)
        powers = {"euclidean": 2, "minkowski": self.case.p}
        similarities = {"cosine": 1 - radius, "inner_product": -radius}
        bound = similarities.get(self.metric, radius ** powers.get(self.metric, 1))
        bound = _including(bound, -1 if self.metric in similarities else 1)
        return index.range_search(_floats(queries, self.metric), bound)[2]

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        queries, data = _floats(queries, self.metric), _floats(data, self.metric)
        out = self.library.pairwise_distances(queries, data, self.code, self.case.p)
        if self.metric in ("cosine", "inner_product"):
            return np.subtract(self.metric == "cosine", out, out=out)
        if self.metric in ("euclidean", "minkowski"):
            np.maximum(out, 0, out=out)
            out **= 1 / self.case.p
        return out


class FaissBlas(Faiss):
    name = "faiss, BLAS threshold lowered"
    metrics = PRODUCTS
    interfaces = SEARCHES | {"radius"}

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        self.library.cvar.distance_compute_blas_threshold = 1


class FaissBinary(Faiss):
    name = "faiss binary"
    metrics = frozenset({"hamming_bits"})
    interfaces = SEARCHES | {"radius"}
    use_heap = True

    def build(self, data: Matrix) -> None:
        self.index = self.library.IndexBinaryFlat(8 * data.shape[1])
        self.index.use_heap = self.use_heap
        self.index.add(np.ascontiguousarray(data))

    def search(self, queries: Matrix, k: int) -> Any:
        return self.index.search(np.ascontiguousarray(queries), k)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        return self.index.range_search(np.ascontiguousarray(queries), int(radius) + 1)[2]


class FaissCounting(FaissBinary):
    name = "faiss binary, counting"
    interfaces = SEARCHES
    use_heap = False


class Numkong(Entrant):
    """Its packed byte and bit products, with NumPy's selection."""

    name = "numkong"
    modules = ("numkong",)
    metrics = L2 | {"cosine", "hamming_bits"}
    interfaces = SEARCHES | {"matrix"}

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        family = {"cosine": "angulars", "hamming_bits": "hammings"}.get(self.metric, "euclideans")
        self.packed_distances = getattr(self.library, f"{family}_packed")
        self.pack = self.library.hammings_pack if family == "hammings" else self.library.dots_pack

    @classmethod
    def accepts(cls, case: Case) -> bool:
        # Only its bit counts are exact enough to stand for a float64 matrix.
        equal_dtype = case.interface != "matrix" or case.metric == "hamming_bits"
        return case.dtype == "uint8" and equal_dtype and super().accepts(case)

    def build(self, data: Matrix) -> None:
        self.starts = _stretches(len(data), self.case.k)
        parts = np.split(np.ascontiguousarray(data), self.starts[1:])
        self.packed = dict(zip(self.starts, map(self.pack, parts), strict=True))

    def score(self, block: Matrix, start: int) -> Matrix:
        return np.asarray(self.packed_distances(np.ascontiguousarray(block), self.packed[start]))

    def search(self, queries: Matrix, k: int) -> Any:
        return nearest(self.score, self.starts, queries, k, self.threads)

    def matrix(self, queries: Matrix, data: Matrix) -> Matrix:
        self.packed = {0: self.pack(np.ascontiguousarray(data))}
        blocks = map_blocks(functools.partial(self.score, start=0), queries, self.threads)
        return np.vstack(blocks, dtype=np.float64)


class Svs(Entrant):
    name = "scalable-vs"
    modules = ("svs",)
    metrics = PRODUCTS

    def convert(self, rows: Matrix) -> Matrix:
        return np.ascontiguousarray(rows, np.uint8 if self.case.dtype == "uint8" else np.float32)

    def build(self, data: Matrix) -> None:
        name = {"cosine": "Cosine", "inner_product": "MIP"}.get(self.metric, "L2")
        distance = getattr(self.library.DistanceType, name)
        self.index = self.library.Flat(self.convert(data), distance, self.threads)

    def search(self, queries: Matrix, k: int) -> Any:
        return self.index.search(self.convert(queries), k)[::-1]


class Tree(Entrant):
    """Cosine is L2 between unit rows."""

    metrics = L2 | {"cosine"}
    is_tree = True

    def __init__(self, case: Case, threads: int) -> None:
        super().__init__(case, threads)
        # napf and cKDTree start their threads afresh in every call.
        self.query_threads = 1 if case.interface == "single" else threads

    def convert(self, rows: Matrix) -> Matrix:
        return _floats(rows, self.metric, np.float64 if self.case.dtype == "float64" else "f4")

    def tree_radius(self, radius: float) -> float:
        squared = {"sqeuclidean": radius, "cosine": 2 * radius}.get(self.metric)
        return radius if squared is None else squared**0.5


class Pykdtree(Tree):
    name = "pykdtree"
    modules = ("pykdtree.kdtree",)

    def build(self, data: Matrix) -> None:
        self.tree = self.library.KDTree(self.convert(data))

    def search(self, queries: Matrix, k: int) -> Any:
        return self.tree.query(self.convert(queries), k)


class Napf(Tree):
    name = "napf"
    modules = ("napf",)
    metrics = Tree.metrics | {"manhattan"}
    interfaces = SEARCHES | {"radius"}

    def build(self, data: Matrix) -> None:
        self.power = 1 if self.metric == "manhattan" else 2
        self.tree = self.library.KDT(self.convert(data), self.power, nthread=self.threads)

    def search(self, queries: Matrix, k: int) -> Any:
        # It casts the queries itself, faster than `convert` would.
        queries = self.convert(queries) if self.metric == "cosine" else queries
        return self.tree.knn_search(queries, k, self.query_threads)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        bound = _including(self.tree_radius(radius) ** self.power)
        return self.tree.radius_search(self.convert(queries), bound, False)[0]


class CKDTree(Tree):
    name = "SciPy cKDTree"
    modules = ("scipy.spatial",)
    metrics = POWERS | {"cosine"}
    interfaces = SEARCHES | {"radius"}

    def build(self, data: Matrix) -> None:
        self.power = {"manhattan": 1, "chebyshev": np.inf}.get(self.metric, self.case.p)
        # Sliding-midpoint splits build twice as fast as medians, and search as well.
        self.tree = self.library.cKDTree(self.convert(data), balanced_tree=False)

    def search(self, queries: Matrix, k: int) -> Any:
        return self.tree.query(self.convert(queries), k, p=self.power, workers=self.query_threads)

    def search_radius(self, queries: Matrix, radius: float) -> Any:
        queries, radius = self.convert(queries), self.tree_radius(radius)
        return self.tree.query_ball_point(queries, radius, p=self.power, workers=self.threads)


# Within each kind the likeliest winners come first, since they set the others' time-out.
PEERS: tuple[type[Entrant], ...] = (
    *(TunedNumpy, NumpyNoLoops, FaissBinary, Faiss, FaissBlas, Intelex, Numkong, FaissCounting),
    *(Svs, Sklearn, Cdist, Pykdtree, Napf, CKDTree, IntelexTree, SklearnTree),
)


def peers_for(case: Case) -> list[type[Entrant]]:
    """The peers that can do this work, in the order to try them."""
    wide = case.n_features > TREE_COLUMNS
    able = [peer for peer in PEERS if peer.accepts(case) and not (wide and peer.is_tree)]
    trees_first = case.n_features <= 8 and case.n_queries >= 100
    able.sort(key=lambda peer: peer.is_tree != trees_first)
    return [peer for peer in able if case.against in (None, peer.name)]
