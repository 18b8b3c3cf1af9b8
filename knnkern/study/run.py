"""Run the measurements in order, showing progress."""

import dataclasses
import time
from datetime import UTC, datetime

import numba
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from knnkern._engine.threads import resolve_threads
from knnkern.study import accuracy, ladder, limits, pictures, scaling
from knnkern.study.machine import describe_machine
from knnkern.study.plan import Study
from knnkern.study.timing import Record

GENERATOR = "knnkern study"
LEAST_REPORT_ROWS = 10
_SECTIONS = {
    "growth": ("Training against testing", scaling.measure_growth),
    "scaling": ("Scaling", scaling.measure_scaling),
    "memory": ("Memory", limits.measure_memory),
    "matrix": ("The distance matrix", pictures.measure_matrix),
    "k": ("Choosing k", accuracy.measure_k),
    "metrics": ("Metrics", accuracy.measure_metrics),
    "noise": ("Irrelevant columns", accuracy.measure_noise),
    "rounding": ("Rounding", accuracy.measure_rounding),
    "peaks": ("The machine's peaks", limits.measure_peaks),
}


def run_study(study: Study, report: bool) -> Record:
    """Measure the ladder and, for a report, every other section. The result is plain JSON."""
    if report and len(study.data.X_train) < LEAST_REPORT_ROWS:
        raise ValueError(
            f"the report needs {LEAST_REPORT_ROWS} training rows to cross-validate, and "
            f"{study.data.name} gives {len(study.data.X_train)}; add rows, or leave out --out"
        )
    start = time.perf_counter()
    sections = _SECTIONS if report else {}
    results = {
        "generator": GENERATOR,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": describe_machine(),
        "data": study.facts,
    }
    # Numba and BLAS ignore a container's quota; every rung gets the threads that the engine does.
    numba.set_num_threads(min(resolve_threads(), numba.get_num_threads()))
    layout = "{percentage:3.0f}%|{bar:24}| {elapsed} {desc}"
    with (
        threadpool_limits(resolve_threads(), "blas"),
        tqdm(total=ladder.count_steps() + len(sections), leave=False, bar_format=layout) as bar,
    ):

        def step(description: str) -> None:
            bar.update(1 if bar.desc else 0)
            bar.set_description_str(description)

        study = dataclasses.replace(study, step=step)
        results["ladder"] = ladder.measure_ladder(study)
        for name, (description, measure) in sections.items():
            step(description)
            results[name] = measure(study)
    return results | {"seconds": time.perf_counter() - start}
