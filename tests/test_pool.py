"""The thread pool runs each task once, and outlives its tasks' errors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from knnkern._kernels.pool import run_tasks


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 1000])
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_results_come_in_order(n_tasks, n_threads):
    assert run_tasks(str, range(n_tasks), n_threads) == list(map(str, range(n_tasks)))


@pytest.mark.parametrize("culprit", ["MainThread", "knnkern"])
def test_an_error_on_any_thread_is_raised_and_the_helpers_live_on(culprit):
    barrier = threading.Barrier(3, timeout=100)

    def meet(_):
        barrier.wait()
        return threading.get_ident()

    def fail(task):
        meet(task)
        if threading.current_thread().name == culprit:
            raise KeyError(culprit)

    with pytest.raises(KeyError, match=culprit):
        run_tasks(fail, range(3), 3)
    assert len(set(run_tasks(meet, range(3), 3))) == 3


def test_nested_and_concurrent_callers_share_the_helpers():
    def total(n):
        return sum(run_tasks(lambda i: sum(run_tasks(abs, range(i), 3)), range(n), 3))

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(total, range(40))) == [
            n * (n - 1) * (n - 2) // 6 for n in range(40)
        ]
