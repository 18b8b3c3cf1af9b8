"""One long-lived process for each library, which forks for every timing.

The fork makes a time-out cheap: the child dies, and the import is kept. It also leaves no idle
thread spinning while another library is timed.
"""

import importlib
import itertools
import math
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from asv_bench.benchmarks.synthetic import Matrix
from asv_bench.race.cases import Case
from asv_bench.race.entrant import Entrant, Knnkern
from asv_bench.race.interfaces import Inputs, excerpt, timed_call

# A peer is dropped once a run takes this multiple of the best time so far, plus the slack.
PATIENCE, SLACK_SECONDS = 1.4, 0.05
# A scan is dropped sooner if, on one part of the rows, its pace is the multiple of the best.
PROBE_PARTS, PROBE_PATIENCE = 16, 3
# Quick calls are repeated for at least this long.
STEADY_SECONDS = 0.03
SMALL_SECONDS = 0.01
SETUP_SECONDS = 30


class Job(NamedTuple):
    entrant: type[Entrant]
    case: Case
    folder: Path
    radius: float
    threads: int
    repeats: int
    best: float = math.inf  # among the peers so far
    ours: float = math.inf


class Timing(NamedTuple):
    """`seconds` is inf after a time-out or an error."""

    seconds: float = math.inf
    answer: list[Matrix] | None = None
    error: str = ""


def share(inputs: Inputs, folder: Path) -> None:
    np.save(folder / "queries.npy", inputs.queries)
    np.save(folder / "data.npy", inputs.data)


def _load(job: Job, n_queries: int, n_rows: int) -> Inputs:
    """Copy into private memory, as a user's arrays would be."""

    def load(name: str, count: int) -> Matrix:
        rows = np.load(job.folder / name, mmap_mode="r")[:count]
        if job.case.layout == "strided":
            return np.repeat(np.asarray(rows), 2, axis=1)[:, ::2]
        return np.array(rows, order="C" if job.case.layout == "C" else "F")

    return Inputs(load("queries.npy", n_queries), load("data.npy", n_rows), job.radius)


def _alarm(seconds: float) -> None:
    """SIGALRM's default action ends the process, even inside compiled code."""
    signal.setitimer(signal.ITIMER_REAL, seconds if math.isfinite(seconds) else 0)


def _time(job: Job, inputs: Inputs, limit: float, repeats: int) -> tuple[float, Any]:
    """The best time of `repeats` runs or more, or one run's for 0, and the last answer."""
    _alarm(limit + SETUP_SECONDS)
    call = timed_call(job.entrant(job.case, job.threads), inputs)
    least, total = math.inf, 0.0
    _alarm(limit)
    for n_runs in itertools.count(1):
        answer = None
        start = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - start
        _alarm(math.inf)
        least, total = min(least, seconds), total + seconds
        steady = n_runs >= repeats and total >= STEADY_SECONDS
        if not repeats or steady or (n_runs >= 3 and least > 2 * job.best):
            break
    return least, answer


def _run(job: Job) -> Iterator[Timing]:
    """Yield each timing as it is made, since a later time-out ends the process."""
    case, is_peer = job.case, job.entrant is not Knnkern
    # Start thread pools and finish lazy imports.
    warm_up = job._replace(case=replace(case, k=1))
    _time(warm_up, _load(job, 2 if case.interface == "single" else 40, 100), SETUP_SECONDS, 0)
    part = case.n_rows // PROBE_PARTS
    linear = not job.entrant.is_tree and case.interface != "select_k" and part >= 20 * case.k
    if is_peer and linear and job.best > 2 * SLACK_SECONDS:
        limit = job.best * PROBE_PATIENCE / PROBE_PARTS + SLACK_SECONDS / 2
        _time(job, _load(job, case.n_queries, part), limit, 0)
    inputs = _load(job, case.n_queries, case.n_rows)
    if not is_peer:
        seconds, answer = _time(job, inputs, math.inf, job.repeats)
        yield Timing(seconds, excerpt(case, answer))
        return
    # Starting threads can cost a peer more than a small job does.
    is_small = min(job.best, job.ours) < SMALL_SECONDS
    for threads in sorted({1, job.threads}) if is_small else [job.threads]:
        limit = job.best * PATIENCE * job.threads / threads + SLACK_SECONDS
        with threadpool_limits(threads):
            yield Timing(_time(job._replace(threads=threads), inputs, limit, job.repeats)[0])


def _blas_kernels() -> list[str]:
    return [pool["architecture"] for pool in threadpool_info() if "architecture" in pool]


def _serve(pipe: Connection, modules: tuple[str, ...], isa: str | None) -> None:
    # faiss's wheel bundles an old OpenBLAS that runs SSE code on CPUs newer than itself, at a
    # quarter of the rate. Tell it the kernel that NumPy's has just detected.
    if kernels := _blas_kernels():
        os.environ["OPENBLAS_CORETYPE"] = kernels[0]
    # Otherwise the semaphores of joblib's pools would outlive a child that timed out.
    multiprocessing.set_start_method("fork", force=True)
    if isa:
        os.environ["KNNKERN_ISA"] = isa
    try:
        for module in modules:
            importlib.import_module(module)
    except Exception as error:
        pipe.send((str(error), []))
        return
    pipe.send(("", _blas_kernels()))
    while True:
        job = pipe.recv()
        if (child := os.fork()) == 0:
            try:
                for timing in _run(job):
                    pipe.send(timing)
            except Exception as error:
                pipe.send(Timing(error=traceback.format_exception_only(error)[-1].strip()))
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code:
            pipe.send(Timing(error="" if code == -signal.SIGALRM else f"exit code {code}"))
        pipe.send(None)


class Worker:
    """The runner's handle on a library's process. `error` says why it could not be imported."""

    def __init__(self, modules: tuple[str, ...], isa: str | None) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        # Not a daemon, or joblib would hold scikit-learn to one job.
        self.process = context.Process(target=_serve, args=(far_end, modules, isa))
        self.process.start()
        far_end.close()
        self.error, self.blas_kernels = self.pipe.recv()

    def time(self, job: Job) -> Timing:
        self.pipe.send(job)
        # The closing None comes once the child is gone, with its threads and memory.
        return min(iter(self.pipe.recv, None), key=lambda timing: timing.seconds)

    def close(self) -> None:
        self.process.terminate()
        self.process.join()
