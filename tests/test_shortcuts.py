"""Arithmetic that takes a quicker road than the definition's, and must arrive at its bits."""

import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import assert_same, forced


@pytest.mark.parametrize("p", [0.5, 1.5, 2.5, 3, 4, 7.5, 8])
def test_quick_powers_are_the_c_librarys(isa, p):
    """Beside one largest difference, the other terms are summed with few bits lost."""
    rng = np.random.default_rng(0)
    data = 1 - rng.random((60_000, 3)) ** 3
    data[::7, 1] = 2.0 ** rng.uniform(-400, 0, len(data[::7]))
    queries = np.zeros((1, 3))
    with forced("direct"):
        found = knnkern.search(queries, data, len(data), "minkowski", p)
    assert_same(found, oracle.search(queries, data, len(data), "minkowski", p))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_quotients_are_those_of_division(isa, dtype):
    """Between nearly parallel rows, a cosine shows the last bit of every quotient."""
    rng = np.random.default_rng(1)
    data = 200 + 3 * rng.normal(size=(30_000, 3))
    if dtype == "f8":
        data *= 2.0 ** rng.integers(-1020, 480, (len(data), 1))
        data[::5, 0] *= 2.0**-560
    data = data.astype(dtype)
    with forced("direct"):
        found = knnkern.search(data[:2], data, len(data), "cosine")
    assert_same(found, oracle.search(data[:2], data, len(data), "cosine"))


SPREADS = {
    "even": lambda rng, n: rng.random(n),
    "ties": lambda rng, n: rng.integers(5, size=n) * 1.0,
    "binades": lambda rng, n: 2.0 ** rng.uniform(-1000, 400, n),
    "last_bits": lambda rng, n: rng.integers(1, 3, n) + rng.integers(9, size=n) * 2.0**-51,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_sorting_any_number_of_neighbours(isa, algorithm, spread):
    """A tree offers ties out of order."""
    rng = np.random.default_rng(2)
    for n_rows in [*range(1, 70), 127, 128, 129, 1024, 1025, 70_000]:
        line = SPREADS[spread](rng, n_rows) * rng.choice([-1, 1], n_rows)
        order = np.argsort(abs(line), kind="stable")
        index = knnkern.Index(line[:, None], "manhattan", algorithm=algorithm)
        for k in {n_rows, (n_rows + 1) // 2}:
            assert_same(index.search([[0]], k), (abs(line)[None, order[:k]], order[None, :k]))
