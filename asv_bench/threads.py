"""Measure how a large search scales with threads: python -m asv_bench.threads"""

import timeit

import knnkern
from asv_bench.benchmarks.synthetic import generate
from knnkern._engine.threads import resolve_threads

# Queries, rows and columns: two scans and a tree.
SHAPES = ((16_384, 200_000, 128), (8192, 100_000, 768), (1_000_000, 1_000_000, 3))
K = 10


def seconds(queries, data, n_threads: int) -> tuple[float, float]:
    """The best times of building, and of searching a built index."""
    index = knnkern.Index(data, n_threads=n_threads)
    calls = (lambda: knnkern.Index(data, n_threads=n_threads), lambda: index.search(queries, K))
    build, search = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
    return build, search


def main() -> None:
    counts = [2**power for power in range(resolve_threads().bit_length())]
    print("| Work (queries x rows x columns) | Threads | Build | Search | Search's speed-up |")
    print("| --- | --- | --- | --- | --- |")
    for shape in SHAPES:
        queries, data = generate("normal", *shape)
        times = {count: seconds(queries, data, count) for count in counts}
        for count, (build, search) in times.items():
            print(
                f"| {' x '.join(map(str, shape))} | {count} | {build * 1e3:.0f} ms "
                f"| {search * 1e3:.0f} ms | {times[1][1] / search:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
