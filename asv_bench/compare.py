"""Compare two commits with `asv continuous`, and fail on a regression that shows twice.

One run on a shared machine flags innocent commits, so whatever it flags is run again.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

GATED = r"^(kernels|memory)\.|^estimators\.(Selection|.*KNeighborsClassifier)"
# Far enough below a 30% slowdown to catch one through noise.
FACTOR = 1.15
# A row of asv's table that is marked worse (+) or newly failing (!); the name is its last cell.
_FLAGGED_ROW = re.compile(r"^\| [+!] .*\| (.+?) *\|$", re.MULTILINE)


def flagged_names(output: str) -> set[str]:
    return set(_FLAGGED_ROW.findall(output))


def run_continuous(base: str, head: str, pattern: str) -> set[str]:
    """The benchmarks that asv flags, each named with its parameters."""
    command = [sys.executable, "-m", "asv", "continuous", base, head, "--bench", pattern]
    command += ["--factor", str(FACTOR), "--interleave-rounds", "--show-stderr"]
    output = ""
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            output += line
    names = flagged_names(output)
    if process.returncode and not names:
        sys.exit("asv could not compare the commits; its messages above say why")
    return names


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m asv_bench.compare", description=__doc__)
    parser.add_argument("base")
    parser.add_argument("head")
    parser.add_argument("--bench", help="a regular expression to gate on in place of the default")
    options = parser.parse_args(argv)
    pattern = rf"^(?=[^(]*\.(time|peakmem)_).*(?:{options.bench or GATED})"
    regressions = run_continuous(options.base, options.head, pattern)
    if regressions:
        print(f"\nRunning the {len(regressions)} flagged benchmarks again.\n", flush=True)
        again = "|".join(f"^{re.escape(name)}$" for name in sorted(regressions))
        regressions &= run_continuous(options.base, options.head, again)
    print("\nRegressions, flagged twice:" if regressions else "\nNo regression.")
    for name in sorted(regressions):
        print(f"  {name}")
    return int(bool(regressions))


if __name__ == "__main__":
    sys.exit(main())
