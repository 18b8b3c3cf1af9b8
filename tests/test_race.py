"""The race is only worth its figures if the peers do the work and wrong answers are caught."""

import importlib.util
import json
import math
import time
from dataclasses import replace

import numpy as np
import pytest

from asv_bench.benchmarks.irregular import IRREGULAR
from asv_bench.race import __main__ as command
from asv_bench.race import interfaces
from asv_bench.race.cases import INTERFACES, Case, random_case
from asv_bench.race.entrant import Entrant, Knnkern
from asv_bench.race.peers import PEERS
from asv_bench.race.runner import Runner
from asv_bench.race.selection import smallest
from asv_bench.race.worker import Job, Worker, share
from tests import oracle

SMALL = Case("small", "normal", 40, 300, 6, k=4)


def small_case(metric, interface):
    case = replace(SMALL, metric=metric, interface=interface, p=3 if metric == "minkowski" else 2)
    return replace(case, source="bytes", dtype="uint8") if "hamming" in metric else case


@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
def test_peers_find_the_neighbours(peer):
    if not importlib.util.find_spec(peer.modules[0].partition(".")[0]):
        pytest.skip(f"{peer.name} is not installed")
    checked = 0
    for metric in peer.metrics:
        for interface in peer.interfaces & {"index", "radius", "matrix", "NearestNeighbors"}:
            case = small_case(metric, interface)
            if peer.name == "numkong":
                case = replace(case, source="bytes", dtype="uint8")
            if not peer.accepts(case):
                continue
            inputs = interfaces.make_inputs(case)
            answer = interfaces.timed_call(peer(case, 2), inputs)()
            truth = oracle.distances(inputs.queries, inputs.data, metric, case.p)
            if interface == "matrix":
                np.testing.assert_allclose(answer, truth, rtol=1e-4, atol=1e-4)
            elif interface == "radius":
                found = sum(np.size(part) for part in answer)
                assert found == pytest.approx(np.sum(truth <= inputs.radius), abs=1), metric
            else:
                found = np.take_along_axis(truth, np.asarray(answer[1], int), 1)
                np.testing.assert_allclose(found, np.sort(truth)[:, : case.k], 1e-4, 1e-6)
            checked += 1
    assert checked


@pytest.mark.parametrize(("n_columns", "k"), [(3, 5), (50, 5), (1001, 1), (5003, 20)])
def test_strided_selection_is_exact(n_columns, k):
    scores = np.random.default_rng(0).random((7, n_columns))
    scores[0, -1] = -1
    values, columns = smallest(scores, k)
    np.testing.assert_array_equal(np.sort(values), np.sort(scores)[:, :k])
    np.testing.assert_array_equal(np.take_along_axis(scores, columns, 1), values)


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_check_passes_knnkern_and_fails_a_wrong_answer(interface):
    case = small_case("euclidean", interface)
    if interface in ("self", "select_k"):
        case = replace(case, n_queries=case.n_rows)
    inputs = interfaces.make_inputs(case)
    found = interfaces.excerpt(case, interfaces.timed_call(Knnkern(case, 2), inputs)())
    assert interfaces.is_right(case, inputs, found)
    next(part for part in found if part.size).flat[-1] += 1
    assert not interfaces.is_right(case, inputs, found)


def test_random_cases_repeat_and_cover_every_interface():
    cases = [random_case(1, number) for number in range(300)]
    assert {case.interface for case in cases} == set(INTERFACES)
    assert cases[17] == random_case(1, 17) != random_case(2, 17)


@pytest.mark.parametrize("source", IRREGULAR)
@pytest.mark.parametrize("n_features", [1, 20])
def test_irregular_data_is_raced_and_checked(source, n_features):
    case = replace(SMALL, source=source, n_features=n_features)
    inputs = interfaces.make_inputs(case)
    assert inputs.data.shape == (case.n_rows, n_features)
    found = interfaces.excerpt(case, interfaces.timed_call(Knnkern(case, 2), inputs)())
    assert interfaces.is_right(case, inputs, found)


class Hanging(Entrant):
    def search_once(self, queries, data, k):
        time.sleep(600 if len(data) == SMALL.n_rows else 0)

    modules = ("numpy",)


def test_a_hopeless_peer_is_dropped_and_its_process_goes_on(tmp_path):
    case = replace(SMALL, interface="search")
    share(interfaces.make_inputs(case), tmp_path)
    worker = Worker(("numpy",), None)
    try:
        job = Job(Hanging, case, tmp_path, 0.0, threads=1, repeats=1, best=0.01)
        assert worker.time(job) == (math.inf, None, "")
        assert math.isfinite(worker.time(job._replace(entrant=PEERS[0], best=60)).seconds)
    finally:
        worker.close()


def test_command_races_and_reuses_saved_times(tmp_path, monkeypatch, capsys):
    case = replace(SMALL, against="NumPy tuned", target=1e9)
    absent = replace(SMALL, name="absent", source="sift")
    monkeypatch.setattr(command, "named_cases", lambda: [case, absent])
    monkeypatch.setattr("os.environ", {})
    times, results = tmp_path / "times.json", tmp_path / "results.json"
    interfaces.read_pool.cache_clear()
    assert command.main(["--times", str(times), "--json", str(results)]) == 0
    out = capsys.readouterr().out
    assert "| small | index, normal float32, euclidean, 40 x 300 x 6, k=4 |" in out
    assert "`python -m asv_bench.race --threads 2 small`" in out
    assert "absent was skipped: set KNNKERN_DATA" in out
    (result,) = json.loads(results.read_text())["results"]
    with Runner(2, 1, times, reuse=True) as runner:
        assert runner.race(case).peer_seconds == result["peer_seconds"]
