"""Every rung of the ladder on one thread, with Numba's compile time kept out."""

import functools

from .common import CpuTimed, cpu_seconds, generate

# Named here, since reading knnkern.loops.RUNGS would import Numba into every benchmark's process.
RUNG_NAMES = [
    "numpy_two_loops",
    "numpy_one_loop",
    "numpy_no_loops",
    "numba_serial",
    "numba_prange",
    "cython_plain",
    "engine",
]


class Ladder(CpuTimed):
    params = (RUNG_NAMES, ["euclidean", "manhattan"])
    param_names = ("rung", "metric")

    def setup(self, rung: str, metric: str) -> None:
        import numba

        from knnkern.loops import RUNGS

        if rung == "numba_prange":
            numba.set_num_threads(1)
        queries, data = generate("normal", 40, 400, 3072, "float64")
        RUNGS[rung](queries[:1], data[:1], metric)
        self.rung = functools.partial(RUNGS[rung], queries, data, metric)
        self.no_loops = functools.partial(RUNGS["numpy_no_loops"], queries, data, metric)

    def time_distances(self, rung: str, metric: str) -> None:
        self.rung()

    def track_time_over_numpy_no_loops(self, rung: str, metric: str) -> float:
        return cpu_seconds(self.rung) / cpu_seconds(self.no_loops)

    track_time_over_numpy_no_loops.unit = "ratio"  # type: ignore[attr-defined]
