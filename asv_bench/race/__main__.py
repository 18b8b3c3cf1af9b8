"""Race knnkern against other exact searches, and print a Markdown table.

Builds and dtype conversions are counted, except that `built`, `single` and small `radius` cases
leave the build out on both sides. The exit code is 1 if any answer differs from the oracle's.
"""

import argparse
import json
import math
import platform
import statistics
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

from asv_bench.race.cases import named_cases, random_case
from asv_bench.race.real_data import CACHE
from asv_bench.race.runner import Result, Runner, Unavailable


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m asv_bench.race", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="case names, with shell wildcards")
    add("--list", action="store_true", help="list the cases and run nothing")
    add("--random", type=int, metavar="N", help="draw N random cases in place of the named ones")
    add("--seed", type=int, default=0, help="of the random cases (default: 0)")
    add("--irregular", action="store_true", help="draw data with ties, zeros, outliers or order")
    add("--threads", type=int, default=2, help="for every library (default: 2)")
    add("--repeats", type=int, default=2, help="take the best of this many runs (default: 2)")
    add("--saved", action="store_true", help="time only knnkern where peers' times are saved")
    add("--times", type=Path, default=CACHE / "peers.json", help="where peers' times are saved")
    add("--all-peers", action="store_true", help="show every peer's time")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    if min(options.threads, options.repeats) < 1:
        parser.error("--threads and --repeats must be 1 or more")
    cases = named_cases()
    if options.random is not None:
        cases = [random_case(options.seed, n, options.irregular) for n in range(options.random)]
    options.cases = [c for c in cases if any(fnmatch(c.name, p) for p in options.patterns)]
    if not options.cases:
        parser.error(f"no case matches {' '.join(options.patterns)}; see --list")
    return options


def duration(seconds: float) -> str:
    if math.isinf(seconds):
        return "dropped"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def table_row(result: Result, all_peers: bool) -> str:
    case = result.case
    peers = sorted(result.peer_seconds.items(), key=lambda item: item[1])
    cells = [
        case.name,
        case.describe(),
        f"**{result.fault}**" if result.fault else duration(result.seconds),
        "; ".join(f"{name} {duration(time)}" for name, time in peers[: None if all_peers else 1]),
        f"{result.ratio:.2f}x",
        (f"{case.target:.2g}x" if case.target else "") + " **short**" * result.falls_short,
    ]
    return f"| {' | '.join(cells)} |"


def print_summary(results: list[Result], options: argparse.Namespace) -> None:
    if ratios := [result.ratio for result in results if not result.fault]:
        print(f"\nGeometric mean of {len(ratios)} cases: {statistics.geometric_mean(ratios):.2f}x")
    rerun = f"python -m asv_bench.race --threads {options.threads}"
    if options.random:
        rerun += f" --random {options.random} --seed {options.seed}"
        rerun += " --irregular" * options.irregular
    short = [result for result in results if result.fault or result.falls_short]
    print(f"\n{len(short)} of {len(results)} cases fall short.\n")
    for result in sorted(short, key=lambda result: result.ratio):
        case = result.case
        verdict = result.fault or f"{result.ratio:.2f}x of {result.peer}"
        print(f"- {verdict} ({case.describe()}): `{rerun} {case.name}`")


def describe_machine(runner: Runner) -> str:
    from knnkern._kernels import active

    kernels = {kernel for worker in runner.workers.values() for kernel in worker.blas_kernels}
    return (
        f"{platform.machine()}, {runner.threads} threads, knnkern on {active.ISA}, "
        f"BLAS kernel {' and '.join(sorted(kernels)) or 'unknown'}"
    )


def main(argv: list[str] | None = None) -> int:
    options = parse_arguments(argv)
    if options.list:
        print("\n".join(f"{case.name}: {case.describe()}" for case in options.cases))
        return 0
    results = []
    with Runner(options.threads, options.repeats, options.times, options.saved) as runner:
        print(
            "| Case | Work (queries x rows x columns) | knnkern | Fastest peer | Ratio | Target |"
        )
        print("| --- | --- | --- | --- | --- | --- |", flush=True)
        for case in options.cases:
            try:
                results.append(runner.race(case))
            except Unavailable as reason:
                runner.notes.add(f"{case.name} was skipped: {reason}")
            else:
                print(table_row(results[-1], options.all_peers), flush=True)
    machine = describe_machine(runner) + ", peers' times from earlier runs" * options.saved
    print(f"\n{machine}")
    print_summary(results, options)
    for note in sorted(runner.notes):
        print(f"\n{note}")
    if options.json:
        record = {"machine": machine, "results": [asdict(result) for result in results]}
        options.json.write_text(json.dumps(record, indent=1))
    return int(any(result.fault for result in results))


if __name__ == "__main__":
    sys.exit(main())
