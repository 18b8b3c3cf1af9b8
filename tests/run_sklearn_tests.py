"""Run the installed scikit-learn's own neighbour tests with knnkern's classes in their place.

Usage: python -m tests.run_sklearn_tests [pytest arguments]

It prints the pass rate, and fails below 95% or on any failure that EXCUSED does not explain.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn.neighbors

from knnkern import estimators

FILES = ("test_neighbors.py", "test_graph.py")
LEAST_PASS_RATE = 0.95
EXCUSED = {
    "test_k_and_radius_neighbors_duplicates": "expects another order among equal rows",
    "test_auto_algorithm": "reads the private _fit_method, to see which tree was built",
}


class Tally:
    def __init__(self):
        self.passed = 0
        self.failed = Counter()

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed[report.head_line.partition("[")[0]] += 1
        elif report.passed and report.when == "call":
            self.passed += 1


def main(arguments):
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    for name in estimators.__all__:
        setattr(sklearn.neighbors, name, getattr(estimators, name))
    package = Path(sklearn.__file__).parent
    folder = package / "neighbors" / "tests"
    arguments = [f"--rootdir={package}", f"--confcutdir={package}", *arguments]
    tally = Tally()
    options = [
        "-q",
        "--tb=no",
        "--disable-warnings",
        "-p",
        "no:cacheprovider",
        "-o",
        "addopts=",
        *arguments,
    ]
    status = pytest.main([*(str(folder / name) for name in FILES), *options], plugins=[tally])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return status
    for name, count in tally.failed.items():
        print(f"{count:4} failed in {name}: {EXCUSED.get(name, 'NOT EXCUSED')}")
    total = tally.passed + tally.failed.total()
    rate = tally.passed / total
    print(f"scikit-learn {sklearn.__version__}: {tally.passed} of {total} passed ({rate:.1%})")
    return int(rate < LEAST_PASS_RATE or not tally.failed.keys() <= EXCUSED.keys())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
