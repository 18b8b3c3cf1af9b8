"""Measure how a large search scales with threads: python -m asv_bench.threads

Cores share a power budget, a cache and often an execution unit. So the last column is what the
machine itself gives: as many one-thread processes, each searching its share of the queries.
"""

import multiprocessing
import time
import timeit

import numpy as np

import knnkern
from asv_bench.benchmarks.synthetic import generate
from knnkern._engine.threads import resolve_threads

# Queries, rows and columns: two scans and a tree.
SHAPES = ((16_384, 200_000, 128), (8192, 100_000, 768), (1_000_000, 1_000_000, 3))
K, REPEATS = 10, 3


def thread_seconds(queries, data, n_threads: int) -> tuple[float, float]:
    """The best times of building, and of searching a built index."""
    index = knnkern.Index(data, n_threads=n_threads)
    calls = (lambda: knnkern.Index(data, n_threads=n_threads), lambda: index.search(queries, K))
    build, search = (min(timeit.repeat(call, number=1, repeat=REPEATS)) for call in calls)
    return build, search


def process_seconds(queries, data, n_processes: int) -> float:
    """The mean of the processes' times, so that none waits for another, in the best round."""
    context = multiprocessing.get_context("fork")
    index = knnkern.Index(data, n_threads=1)
    start, times = context.Barrier(n_processes), context.SimpleQueue()

    def search(share) -> None:
        for _ in range(REPEATS):
            start.wait()
            began = time.perf_counter()
            index.search(share, K)
            times.put(time.perf_counter() - began)

    shares = np.array_split(queries, n_processes)
    processes = [context.Process(target=search, args=[share]) for share in shares]
    for process in processes:
        process.start()
    rounds = [np.mean([times.get() for _ in processes]) for _ in range(REPEATS)]
    for process in processes:
        process.join()
    return min(rounds)


def main() -> None:
    counts = [2**power for power in range(resolve_threads().bit_length())]
    print("| Work (queries x rows x columns) | Threads | Build | Search | Speed-up | Processes' |")
    print("| --- | --- | --- | --- | --- | --- |")
    for shape in SHAPES:
        queries, data = generate("normal", *shape)
        times = {count: thread_seconds(queries, data, count) for count in counts}
        alone = times[1][1]
        for count, (build, search) in times.items():
            apart = process_seconds(queries, data, count) if count == counts[-1] else None
            print(
                f"| {' x '.join(map(str, shape))} | {count} | {build * 1e3:.0f} ms "
                f"| {search * 1e3:.0f} ms | {alone / search:.1f}x "
                f"| {f'{alone / apart:.1f}x' if apart else ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
