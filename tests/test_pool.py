"""The thread pool runs each task once, and outlives its tasks' errors."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from knnkern._kernels.pool import count_helpers, run_tasks


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 1000])
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_results_come_in_order(n_tasks, n_threads):
    assert run_tasks(str, range(n_tasks), n_threads) == list(map(str, range(n_tasks)))


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_any_thread_is_raised_and_the_helpers_live_on(in_caller):
    barrier, caller = threading.Barrier(3, timeout=100), threading.get_ident()

    def meet(_):
        barrier.wait()
        return threading.get_ident()

    def fail(task):
        if (meet(task) == caller) == in_caller:
            raise KeyError("the first")

    with pytest.raises(KeyError, match="the first"):
        run_tasks(fail, range(3), 3)
    assert len(set(run_tasks(meet, range(3), 3))) == 3


def test_nested_and_concurrent_callers_share_the_helpers():
    def total(n):
        return sum(run_tasks(lambda i: sum(run_tasks(abs, range(i), 3)), range(n), 3))

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(total, range(40))) == [
            n * (n - 1) * (n - 2) // 6 for n in range(40)
        ]


def test_a_helper_joins_a_call_that_began_while_it_was_busy():
    n_threads = count_helpers() + 2
    busy, release, seen = threading.Barrier(n_threads + 1), threading.Event(), set()

    def hold(_):
        busy.wait(100)
        release.wait(100)

    def note(_):
        release.set()
        seen.add(threading.get_ident())
        if len(seen) == 1:
            time.sleep(0.01)

    with ThreadPoolExecutor() as executor:
        executor.submit(run_tasks, hold, range(n_threads), n_threads)
        busy.wait(100)
        run_tasks(note, range(3000), 2)
    assert len(seen) == 2
