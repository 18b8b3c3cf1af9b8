"""Peak memory. asv counts the interpreter and `setup` too, so the arrays here dwarf both."""

import knnkern

from .common import K, generate


class Memory:
    def setup(self) -> None:
        self.queries, self.data = generate("normal", 1000, 200_000, 128)

    def peakmem_index(self) -> None:
        knnkern.Index(self.data, n_threads=1)

    def peakmem_search(self) -> None:
        knnkern.search(self.queries, self.data, K, n_threads=1)

    def peakmem_matrix(self) -> None:
        knnkern.pairwise_distances(self.queries[:100], self.data, n_threads=1)
