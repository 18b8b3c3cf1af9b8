"""The time budgets, on a clock that only the work being measured moves."""

from types import SimpleNamespace

import pytest

from knnkern.study import timing


@pytest.fixture
def clock(monkeypatch):
    fake = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: fake.now))
    return fake


def work(clock, fixed, per_query, power=1):
    def run(count):
        clock.now += fixed + per_query * count**power
        return count

    return run


@pytest.mark.parametrize("total", [500, 10**4, 10**7])
@pytest.mark.parametrize("per_query", [1e-7, 1e-4, 0.01, 0.3])
@pytest.mark.parametrize("fixed", [0, 0.01, 0.2])
def test_any_speed_and_size_keep_to_the_budget_and_give_the_true_time(
    clock, fixed, per_query, total
):
    measured, count = timing.time_queries(work(clock, fixed, per_query), total, seconds=4)
    assert clock.now < 8
    assert measured["seconds"] == pytest.approx(fixed + per_query * total, rel=1e-6)
    assert (measured["queries"], measured["scaled"]) == (count, count < total)
    assert measured["runs"] >= 2


@pytest.mark.parametrize(("stall", "queries"), [(2, 100), (20, 1)])
def test_a_cold_start_is_retried_and_a_stall_never_lengthens_a_call(clock, stall, queries):
    stalls, steady = iter([stall]), work(clock, 0, 0.01)

    def run(count):
        clock.now += next(stalls, 0)
        return steady(count)

    assert timing.time_queries(run, 10**5, seconds=4)[1] == pytest.approx(queries, rel=0.02)
    assert clock.now < stall + 4


def test_a_step_above_the_budget_runs_once(clock):
    measured, _ = timing.time_queries(work(clock, 0, 0.1), 10**4, seconds=1, step=128)
    assert (clock.now, measured["seconds"]) == pytest.approx((12.8, 1000))


def test_sizes_are_multiples_of_the_step_and_within_the_cap(clock):
    assert timing.time_queries(work(clock, 0, 0.01), 1000, 4, step=7)[1] % 7 == 0
    assert timing.time_queries(work(clock, 0, 1e-6), 1000, 4, most=30)[1] == 30


def test_quadratic_work_stops_near_its_budget(clock):
    size, trial = timing.grow(work(clock, 0, 1e-7, power=2), 10**6, 5, step=250, power=2)
    assert 2.5 <= trial.seconds <= 5
    assert trial.result == size
    assert clock.now < 10


def test_repeat_gives_the_median_and_the_spread(clock):
    durations = iter([3, 1, 4])
    measured, _ = timing.repeat(lambda: work(clock, next(durations), 0)(0), seconds=9)
    assert measured == {"seconds": 3, "fastest": 1, "slowest": 4, "runs": 3}
