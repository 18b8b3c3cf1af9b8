"""Time one case after another: knnkern first, then each peer against the best so far."""

import json
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from asv_bench.race.cases import Case
from asv_bench.race.entrant import Entrant, Knnkern
from asv_bench.race.interfaces import is_right, make_inputs
from asv_bench.race.peers import peers_for
from asv_bench.race.worker import Job, Worker, share

# Stands in for the best time until some peer has finished.
SLOWEST_PEER_SECONDS = 30.0
# A case loses when knnkern is slower than the fastest peer by both of these.
LOSING_RATIO, LOSING_SECONDS = 1.1, 20e-6


class Unavailable(Exception):
    """This machine lacks the case's data, instruction set or peers."""


@dataclass
class Result:
    """Times are in seconds a call; inf marks a peer that was dropped."""

    case: Case
    seconds: float
    peer_seconds: dict[str, float]
    fault: str

    @property
    def peer(self) -> str:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__)

    @property
    def best(self) -> float:
        return self.peer_seconds[self.peer]

    @property
    def ratio(self) -> float:
        return self.best / self.seconds

    @property
    def falls_short(self) -> bool:
        if self.case.target is not None:
            return self.ratio < self.case.target
        return self.seconds > max(self.best * LOSING_RATIO, self.best + LOSING_SECONDS)


class Runner:
    """Peers' times are written to `times_file`, and with `reuse` read back from it."""

    def __init__(self, threads: int, repeats: int, times_file: Path, reuse: bool) -> None:
        self.threads, self.repeats, self.times_file = threads, repeats, times_file
        self.saved = json.loads(times_file.read_text()) if times_file.exists() else {}
        self.known = dict(self.saved) if reuse else {}
        self.workers: dict[tuple[str, str | None], Worker] = {}
        self.notes: set[str] = set()
        # Some machines set these two, which holds OpenBLAS to a slower kernel.
        os.environ.pop("OPENBLAS_CORETYPE", None)
        os.environ.pop("OPENBLAS_L2_SIZE", None)
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ[f"{library}_NUM_THREADS"] = str(threads)

    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory(prefix="knnkern-race-")
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers.values():
            worker.close()
        self.folder.cleanup()

    def worker(self, entrant: type[Entrant], isa: str | None = None) -> Worker:
        key = entrant.modules[0], isa
        if key not in self.workers:
            self.workers[key] = Worker(entrant.modules, isa)
        return self.workers[key]

    def race(self, case: Case) -> Result:
        ours = self.worker(Knnkern, case.isa)
        if ours.error:
            raise Unavailable(ours.error)
        try:
            inputs = make_inputs(case)
        except (OSError, ImportError) as error:
            raise Unavailable(error) from error
        folder = Path(self.folder.name)
        share(inputs, folder)
        job = Job(Knnkern, case, folder, inputs.radius, self.threads, self.repeats)
        timing = ours.time(job)
        fault = timing.error or "timed out"
        if timing.answer is not None:
            fault = "" if is_right(case, inputs, timing.answer) else "differs from the oracle"
        calls = case.n_queries if case.interface == "single" else 1
        times = self._peer_times(job._replace(ours=timing.seconds))
        peer_seconds = {name: seconds / calls for name, seconds in times.items()}
        return Result(case, timing.seconds / calls, peer_seconds, fault)

    def _peer_times(self, job: Job) -> dict[str, float]:
        key = f"{job.case} on {self.threads} threads"
        if key not in self.known:
            self.known[key] = self.saved[key] = self._time_peers(job)
            self.times_file.parent.mkdir(parents=True, exist_ok=True)
            self.times_file.write_text(json.dumps(self.saved, indent=1))
        return self.known[key]

    def _time_peers(self, job: Job) -> dict[str, float]:
        times: dict[str, float] = {}
        for peer in peers_for(job.case):
            worker = self.worker(peer)
            if worker.error:
                self.notes.add(f"{peer.name} is missing: {worker.error}")
                continue
            best = min([SLOWEST_PEER_SECONDS, *times.values()])
            timing = worker.time(job._replace(entrant=peer, best=best))
            if timing.error:
                self.notes.add(f"{peer.name} failed on {job.case.name}: {timing.error}")
            else:
                times[peer.name] = timing.seconds
        if not any(map(math.isfinite, times.values())):
            raise Unavailable("no installed peer finished this work")
        return times
