"""Wall-clock time with one thread and with two: the only way to see threads stop helping."""

import knnkern

from .common import K, generate

SHAPES = {
    "many queries": (2000, 40_000, 128),
    "few queries": (4, 400_000, 64),
    "tree": (100_000, 200_000, 3),
}


class Threads:
    params = (list(SHAPES), [1, 2])
    param_names = ("shape", "n_threads")
    repeat = (5, 8, 0.5)

    def setup(self, shape: str, n_threads: int) -> None:
        self.queries, self.data = generate("normal", *SHAPES[shape])

    def time_build_and_search(self, shape: str, n_threads: int) -> None:
        knnkern.Index(self.data, n_threads=n_threads).search(self.queries, K)
