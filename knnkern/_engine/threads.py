"""The one thread pool that drives every kernel."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from knnkern._engine.validation import check_k

Task = TypeVar("Task")
Result = TypeVar("Result")

_requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
_workers: list[threading.Thread] = []


def _forget_workers() -> None:
    """A forked child inherits the pool's records but none of its threads."""
    global _requests
    _requests = SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def read_cgroup(*names: str) -> list[int]:
    """The container's limits in these files; empty where there is no limit."""
    try:
        words = [
            word for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()
        ]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


@functools.cache
def _quota() -> int:
    share = read_cgroup("cpu.max") or read_cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return -(-share[0] // share[1]) if share else os.cpu_count() or 1


def check_threads(n_threads: int | None) -> int | None:
    return None if n_threads is None else check_k(n_threads, None, "n_threads")


def resolve_threads(n_threads: int | None = None) -> int:
    """The threads to use: as asked, else the cores that this process is entitled to."""
    if n_threads is not None:
        return n_threads
    cores = _quota()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdigit() and int(asked) else cores


def _serve(requests: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


class _Job:
    """Tasks that several threads take from."""

    def __init__(self, function: Any, tasks: Sequence[Any], cancel: Any) -> None:
        self.function, self.cancel = function, cancel
        self.pending = list(enumerate(tasks))[::-1]
        self.results: list[Any] = [None] * len(tasks)
        self.errors: list[BaseException] = []
        self.running: list[Any] = []  # a held lock for each helper at work

    def fail(self, error: BaseException) -> None:
        self.errors.append(error)
        self.pending.clear()
        if self.cancel is not None:
            self.cancel()

    def work(self) -> None:
        while True:
            try:
                number, task = self.pending.pop()
            except IndexError:
                return
            try:
                self.results[number] = self.function(task)
            except BaseException as error:
                self.fail(error)

    def assist(self) -> None:
        lock = threading.Lock()
        with lock:
            self.running.append(lock)
            self.work()

    def wait(self) -> None:
        """Wait only for helpers that started, so that a busy pool never delays the caller."""
        for lock in self.running:
            with lock:
                pass


def _hire(n_helpers: int) -> int:
    while len(_workers) < n_helpers:
        worker = threading.Thread(target=_serve, args=(_requests,), name="knnkern", daemon=True)
        try:
            worker.start()
        except RuntimeError:  # at a limit on threads, or at exit: the caller can do it all
            return len(_workers)
        _workers.append(worker)
    return n_helpers


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_threads: int,
    cancel: Callable[[], None] | None = None,
) -> list[Result]:
    """Map `function` over `tasks` on the calling thread and up to `n_threads - 1` helpers.

    The first error, Ctrl-C included, calls `cancel`, waits for the running tasks and is raised.
    """
    n_helpers = min(n_threads, len(tasks)) - 1
    if n_helpers < 1:
        return [function(task) for task in tasks]
    job = _Job(function, tasks, cancel)
    try:
        for _ in range(_hire(n_helpers)):
            _requests.put(job.assist)
        job.work()
        job.wait()
    except BaseException as error:
        job.fail(error)
        job.wait()
    results, errors = job.results, job.errors
    # A request that no helper has taken yet must not keep the arrays alive.
    job.function, job.cancel, job.results, job.errors = None, None, [], []
    if errors:
        raise errors[0]
    return results


def split(total: int, n_parts: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut range(total) into at most `n_parts` even stretches that start on a multiple."""
    units = -(-total // multiple)
    n_parts = max(1, min(n_parts, units))
    cuts = [min(total, units * part // n_parts * multiple) for part in range(n_parts + 1)]
    return list(itertools.pairwise(cuts))
