"""Race device="cuda" against PyTorch and flashlib on one GPU, and print a Markdown table.

Usage: python asv_bench/race_gpu.py [--repeats N]

Every side gets the same normal float32 rows and queries, already on the card. flashlib is left
out where it is not installed.
"""

import argparse
import importlib.util
import statistics
import time
from functools import partial

import torch

import knnkern

K = 10
# Metric, queries, rows, columns, and the speed-up aimed at.
RACES = [
    ("euclidean", 10_000, 1_000_000, 128, 5),
    ("euclidean", 10_000, 1_000_000, 768, 4),
    ("euclidean", 10_000, 50_000, 3072, 1.5),
    ("manhattan", 1000, 50_000, 3072, 20),
]
# PyTorch's blocks of the distance matrix take 4 GB.
MATRIX_CELLS = 2**30
CHECKED_ON_CPU = 200


def by_pytorch(queries, data, squares, metric, precision):
    torch.set_float32_matmul_precision(precision)
    parts = []
    for some in queries.split(MATRIX_CELLS // len(data)):
        if metric == "manhattan":
            matrix = torch.cdist(some, data, p=1)
        else:
            matrix = torch.addmm(squares, some, data.T, alpha=-2)
        parts.append(matrix.topk(K, largest=False))
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def peers(queries, data, metric):
    pytorch = partial(by_pytorch, queries, data, data.square().sum(1), metric)
    yield "PyTorch float32", partial(pytorch, "highest")
    if metric == "euclidean":
        yield "PyTorch TF32", partial(pytorch, "high")
        if importlib.util.find_spec("flashlib"):
            from flashlib import flash_knn

            yield "flashlib", partial(flash_knn, queries, data, K)


def measure(call, repeats):
    """The call's answer and its median time in milliseconds, after one run to warm up."""
    times = []
    for _ in range(1 + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        answer = call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return answer, statistics.median(times[1:])


def race(metric, n_queries, n_rows, n_features, target, repeats):
    """One line of the table."""
    data, queries = (torch.randn(n, n_features, device="cuda") for n in (n_rows, n_queries))
    index, build = measure(partial(knnkern.Index, data, metric, device="cuda"), repeats)
    found, ours = measure(partial(index.search, queries, K), repeats)
    on_cpu = knnkern.search(queries[:CHECKED_ON_CPU].cpu(), data.cpu(), K, metric)
    for got, wanted in zip(found, on_cpu, strict=True):
        if got[:CHECKED_ON_CPU].cpu().numpy().tobytes() != wanted.tobytes():
            raise SystemExit("the GPU's answer differs from the CPU's")
    cells, times = dict.fromkeys(("PyTorch float32", "PyTorch TF32", "flashlib"), ""), []
    for name, call in peers(queries, data, metric):
        (_, indices), theirs = measure(call, repeats)
        wrong = (indices != found[1]).any(1).double().mean()
        cells[name] = f"{theirs:.1f} ms ({wrong:.2%})"
        times.append(theirs)
    return [
        f"{'L1' if metric == 'manhattan' else 'L2'}, {n_queries:,} x {n_rows:,} x {n_features}",
        *cells.values(),
        f"{ours:.2f} ms",
        f"{build:.1f} ms",
        f"{min(times) / ours:.1f}x",
        f"{target}x",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="times are the median of this many")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, k = {K}")
    print("In brackets: the share of queries that got a wrong list.\n")
    print(
        "| Queries x rows x columns | PyTorch float32 | PyTorch TF32 | flashlib | knnkern "
        "| Its build | Speed-up | Target |"
    )
    print("| --- |" + " ---: |" * 7)
    for settings in RACES:
        print(f"| {' | '.join(race(*settings, options.repeats))} |", flush=True)


if __name__ == "__main__":
    main()
