"""Measure searches past memory (`memmap`) and past one process (`dask`), as Markdown tables.

Each compares its rate and its bits with a plain search in memory. The exit code is 1 if the bits
differ.
"""

import argparse
import multiprocessing
import re
import resource
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import knnkern
from asv_bench.benchmarks.synthetic import generate

N_FEATURES, K = 128, 10


class Run(NamedTuple):
    seconds: float
    answer: Any


def best_run(call: Callable[[], Any], repeats: int) -> Run:
    answers = []
    seconds = min(timeit.repeat(lambda: answers.append(call()), number=1, repeat=repeats))
    return Run(seconds, answers[-1])


def print_table(pairs: dict[str, tuple[Run, Run]], target: str) -> bool:
    """Print each run beside its plain counterpart, and say whether all their bits agree."""
    print(f"| Search | Time | One process, in memory | Rate (target {target}) | Same bits |")
    print("| --- | --- | --- | --- | --- |")
    verdicts = []
    for name, (run, plain) in pairs.items():
        verdicts.append(all(map(np.array_equal, run.answer, plain.answer)))
        print(
            f"| {name} | {run.seconds:.2f} s | {plain.seconds:.2f} s "
            f"| {plain.seconds / run.seconds:.0%} | {'yes' if verdicts[-1] else '**no**'} |"
        )
    return all(verdicts)


def both_searches(library: Any, queries: Any, data: Any, repeats: int, **options: Any) -> list[Run]:
    once = best_run(lambda: library.search(queries, data, K, **options), repeats)
    index = library.Index(data, **options)
    return [once, best_run(lambda: index.search(queries, K), repeats)]


def _search_file(path: Path, options: argparse.Namespace, cap: int | None) -> list[Run]:
    """With a cap on anonymous memory the file is mapped; without one it is read whole."""
    if cap:
        # Linux counts private writable pages against this limit, and read-only maps not.
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    data = np.load(path, mmap_mode="r" if cap else None)
    queries = generate("normal", options.queries, 0, N_FEATURES)[0]

    def search() -> Any:
        return knnkern.search(queries, data, K, n_threads=options.threads)

    def build_and_search() -> Any:
        return knnkern.Index(data, n_threads=options.threads, copy=False).search(queries, K)

    return [best_run(call, options.repeats) for call in (search, build_and_search)]


def _in_fresh_process(*arguments: Any) -> tuple[list[Run], float]:
    """The runs of `_search_file`, and the most anonymous memory seen meanwhile, in bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        status = Path("/proc/self/status")
        status = pool.submit(status.resolve).result()
        runs, peak = pool.submit(_search_file, *arguments), 0
        while not runs.done():
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status.read_text()))])
            time.sleep(0.02)
        return runs.result(), peak * 1024


def measure_memmap(options: argparse.Namespace) -> bool:
    shape = options.rows, N_FEATURES
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "rows.npy")
        rows = np.lib.format.open_memmap(path, "w+", np.float32, shape)
        np.random.default_rng(0).standard_normal(dtype=np.float32, out=rows)
        rows.flush()
        gigabytes = rows.nbytes / 1e9
        del rows
        mapped, peak = _in_fresh_process(path, options, int(options.cap * 1e9))
        plain, _ = _in_fresh_process(path, options, None)
    print(
        f"{options.queries} x {options.rows} x {N_FEATURES} in a {gigabytes:.1f} GB file, k={K}. "
        f"Anonymous memory: capped at {options.cap:g} GB, at most {peak / 1e9:.2f} GB seen.\n"
    )
    names = "`search` of the memory map", "`Index` of the memory map, with its build"
    return print_table(dict(zip(names, zip(mapped, plain, strict=True), strict=True)), "80%")


def measure_dask(options: argparse.Namespace) -> bool:
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    from knnkern import dask as on_dask

    queries = generate("normal", options.queries, 0, N_FEATURES)[0]
    shape, chunks = (options.rows, N_FEATURES), (options.chunk_rows, N_FEATURES)
    lazy = da.random.default_rng(0).standard_normal(shape, chunks=chunks).astype(np.float32)
    plain = both_searches(
        knnkern, queries, lazy.compute(), options.repeats, n_threads=options.threads
    )
    cluster = LocalCluster(
        n_workers=options.threads,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        data = lazy.persist()
        wait(data)
        spread = both_searches(on_dask, queries, data, options.repeats)
    print(
        f"{options.queries} x {options.rows} x {N_FEATURES}, k={K}, in {lazy.npartitions} chunks "
        f"held by {options.threads} workers of one thread.\n"
    )
    names = "`knnkern.dask.search`", "`knnkern.dask.Index.search`, built"
    same = print_table(dict(zip(names, zip(spread, plain, strict=True), strict=True)), "75%")
    rate = options.queries * options.rows / spread[1].seconds / options.threads
    print(
        f"\nA worker thread covers {rate / 1e9:.2f} billion query-row pairs a second. Projection, "
        f"not measured: {options.queries} queries on a billion such rows take "
        f"{options.queries * 1e9 / rate:.0f} thread-seconds."
    )
    return same


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m asv_bench.scale", description=__doc__)
    commands = parser.add_subparsers(required=True)
    memmap = commands.add_parser("memmap", help="needs Linux, and memory for twice the file")
    memmap.set_defaults(measure=measure_memmap, queries=1000, rows=15_625_000)
    memmap.add_argument("--cap", type=float, default=1, help="anonymous memory allowed, in GB")
    memmap.add_argument("--folder", help="where to write the temporary file")
    dask = commands.add_parser("dask", help="on a LocalCluster with a worker for each thread")
    dask.set_defaults(measure=measure_dask, queries=5000, rows=2_000_000)
    dask.add_argument("--chunk-rows", type=int, default=500_000)
    for command in (memmap, dask):
        for size in ("queries", "rows"):
            command.add_argument(f"--{size}", type=int, default=command.get_default(size))
        command.add_argument("--threads", type=int, default=2)
        command.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args(argv)
    return 0 if options.measure(options) else 1


if __name__ == "__main__":
    sys.exit(main())
