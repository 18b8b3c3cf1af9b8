"""Run every benchmark once, so that none can rot: asv ignores one that fails on both commits."""

import itertools
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

from asv_bench import compare, scale
from asv_bench.benchmarks import kernels, ladder
from knnkern._engine.metrics import METRICS
from knnkern.loops import RUNGS

discovery = pytest.importorskip("asv_runner.discovery")

FOLDER = Path(compare.__file__).parent


def all_benchmarks():
    """As asv finds them, which is by importing the suite as a top-level package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        return list(discovery.disc_benchmarks(str(FOLDER / "benchmarks")))


BENCHMARKS = all_benchmarks()


@pytest.fixture(autouse=True)
def one_sample_each(monkeypatch):
    import numba

    monkeypatch.setattr("benchmarks.common.RATIO_SAMPLES", 1)
    threads = numba.get_num_threads()
    yield
    numba.set_num_threads(threads)
    sys.modules["benchmarks.common"].generate.cache_clear()


@pytest.mark.parametrize("benchmark", BENCHMARKS, ids=lambda benchmark: benchmark.name)
def test_benchmark_runs(benchmark):
    for number, params in enumerate(itertools.product(*benchmark._params)):
        benchmark.set_param_idx(number)
        assert not benchmark.do_setup(), "a benchmark must not skip itself"
        result = benchmark.func(*params)
        if ".track_" in benchmark.name:
            assert 0 < result < math.inf
        elif ".timeraw_" in benchmark.name:
            lines = [result] if isinstance(result, str) else result[::-1]
            subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


def test_the_suite_covers_every_rung_and_metric():
    assert list(RUNGS) == ladder.RUNG_NAMES
    assert set(kernels.METRICS) == set(METRICS)


def test_asv_knows_every_key_of_the_configuration():
    from asv.config import Config

    known = {*vars(Config()), "version", "launch_method", "build_cache_size"}
    assert set(json.loads((FOLDER / "asv.conf.json").read_text())) <= known


TABLE = """
| Change   | Before [aaaaaaaa]   | After [bbbbbbbb]   | Ratio   | Benchmark (Parameter)   |
|----------|---------------------|--------------------|---------|-------------------------|
| +        | 10.0±0.1ms          | 13.0±0.1ms         | 1.30    | a.B.time_c('x', 'y z')  |
| !        | 10.0±0.1ms          | failed             | n/a     | a.B.time_d              |
| -        | 13.0±0.1ms          | 10.0±0.1ms         | 0.77    | a.B.time_e              |
"""


def test_slower_and_newly_failing_rows_are_flagged():
    assert compare.flagged_names(TABLE) == {"a.B.time_c('x', 'y z')", "a.B.time_d"}


@pytest.mark.parametrize(
    ("runs", "code"),
    [([set()], 0), ([{"a(1)"}, set()], 0), ([{"a(1)", "b"}, {"a(1)"}], 1)],
    ids=["never flagged", "flagged once", "flagged twice"],
)
def test_only_what_is_flagged_twice_fails(monkeypatch, runs, code):
    patterns = []

    def run_continuous(base, head, pattern):
        patterns.append(pattern)
        return runs[len(patterns) - 1]

    monkeypatch.setattr(compare, "run_continuous", run_continuous)
    assert compare.main(["old", "new", "--bench", "Cliffs"]) == code
    gated = {b.name for b in BENCHMARKS if re.search(patterns[0], b.name)}
    assert gated == {f"cliffs.Cliffs.{kind}_build_and_search" for kind in ("time", "peakmem")}
    for again in patterns[1:]:
        assert re.search(again, "a(1)")
        assert not re.search(again, "a(1)2")


@pytest.mark.parametrize("command", [["memmap"], ["dask", "--chunk-rows", "1500"]], ids=str)
def test_scale_script(command, capsys):
    if command == ["memmap"] and sys.platform != "linux":
        pytest.skip("reads /proc")
    assert scale.main([*command, "--rows", "4000", "--queries", "50", "--repeats", "1"]) == 0
    assert capsys.readouterr().out.count("| yes |") == 2
