"""Forks, threads, Ctrl-C and a lack of memory leave a working process and an unchanged index."""

import itertools
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import knnkern
from knnkern import _kernels
from knnkern._engine import threads
from knnkern._kernels import pool
from tests import hostile, oracle
from tests.routes import assert_same

ROOT = Path(__file__).parents[1]
PRELUDE = """
import os, signal, sys, threading
import numpy as np, knnkern
from knnkern._kernels import pool
from tests.routes import assert_same
data = np.random.default_rng(0).normal(size=(20000, 24))
queries = data[:300] + 0.1
index = knnkern.Index(data, n_threads=2)
expected = index.search(queries, 5)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def python(code, **variables):
    """Run code in a fresh process. The timeout only turns a hang into a failure."""
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run(code, **variables):
    done = python(PRELUDE + textwrap.dedent(code), **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@linux_only
def test_forking_while_other_threads_search_and_add():
    run("""
        other, done = knnkern.Index(data[:100]), threading.Event()

        def keep_busy(work):
            while not done.is_set():
                work()

        for work in lambda: index.search(queries, 5), lambda: other.remove(other.add(data)):
            threading.Thread(target=keep_busy, args=[work]).start()
        try:
            for _ in range(8):
                if os.fork() == 0:
                    signal.alarm(200)
                    assert_same(index.search(queries, 5), expected)
                    assert index.add(data).size == len(data)
                    assert pool.count_helpers()
                    os._exit(0)
                assert os.wait()[1] == 0
        finally:
            done.set()
    """)


def test_searchers_see_the_index_before_or_after_each_change():
    data, queries = hostile.make(0, "normal", (4000, 12), 40)
    # Every batch has a nearer row for every query, so an answer tells which batches it saw.
    batches = [queries + 0.5**step for step in range(3, 23)]
    matrix = oracle.distances(queries, np.concatenate([data, *batches]))
    index, done = knnkern.Index(data, n_threads=2), threading.Event()
    searched = threading.Semaphore(0)

    def search():
        answers = []
        while not done.is_set():
            searched.release()
            answers.append(index.search(queries, 3))
        return answers

    with ThreadPoolExecutor() as executor:
        searchers = [executor.submit(search) for _ in range(3)]
        try:
            for batch in batches:
                assert searched.acquire(timeout=100)
                index.add(batch)
        finally:
            done.set()
    states = [oracle.nearest(matrix[:, : 4000 + 40 * n], 3) for n in range(21)]
    for searcher in searchers:
        for found in searcher.result():
            assert_same(found, states[max(0, (found[1][0, 0] - 4000) // 40 + 1)])


def test_writers_lose_nothing():
    index = knnkern.Index([[-1]])

    def write(value):
        kept, dropped = index.add([[value], [0.5]])
        index.remove([dropped])
        return kept

    with ThreadPoolExecutor(4) as executor:
        given = list(executor.map(write, range(400)))
    assert len(index) == 401
    assert index.search(np.arange(400)[:, None], 1)[1].ravel().tolist() == given


@linux_only
def test_a_search_needs_no_new_thread():
    run("""
        threading.stack_size(2**60)
        assert_same(knnkern.Index(data, n_threads=64).search(queries, 5), expected)
        assert pool.count_helpers() == 1
    """)


def test_helpers_do_not_come_from_the_threading_module(monkeypatch):
    """gevent makes its threads greenlets, and a helper would block them all."""
    monkeypatch.setattr(threading.Thread, "start", None)
    before = pool.count_helpers()
    pool.run_tasks(str, range(before + 2), before + 2)
    assert pool.count_helpers() == before + 1


def test_searching_while_the_interpreter_exits():
    printed = run("""
        class Last:
            def __del__(self, index=index, queries=queries + np.nan, write=os.write):
                try:
                    index.search(queries, 5)
                except Exception:
                    write(1, b"refused")

        last = Last()
    """)
    assert printed == "refused"


def test_a_nan_written_into_referenced_rows_is_no_crash():
    data = np.random.default_rng(0).random((40, 4))
    index = knnkern.Index(data, copy=False)
    data[0, 0] = np.nan
    with pytest.raises(ValueError, match="row 0 of data"):
        index.search(np.full((1, 4), 0.5), 20)


@linux_only
def test_ctrl_c_ends_calls_that_would_take_hours():
    run("""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        rng = np.random.default_rng(1)
        line = rng.normal(size=10**6 + 2000)
        rows = np.lib.stride_tricks.sliding_window_view(line, 2000)
        tree = knnkern.Index(rows[:10**5, :30], algorithm="kd_tree")
        out = np.lib.stride_tricks.as_strided(np.empty(len(rows)), (len(rows),) * 2, (0, 8))
        for n_threads in 1, 2:
            for call in (
                lambda: knnkern.search(rows[:150], rows, 3, "minkowski", 3.3, n_threads=n_threads),
                lambda: knnkern.pairwise_distances(rows, out=out, n_threads=n_threads),
                lambda: index.search(np.broadcast_to(data[0], (10**7, 24)), 1),
                lambda: tree.search(rows[:, 30:60], 3),
                lambda: tree.search_radius(rows[:, 30:60], 4),
            ):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                try:
                    call()
                except KeyboardInterrupt:
                    assert_same(index.search(queries, 5), expected)
                else:
                    raise AssertionError("the call ended by itself")
    """)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("change", ["add", "remove"])
def test_ctrl_c_at_any_call_leaves_the_index_whole(change, algorithm):
    data, queries = hostile.make(2, "normal", (12000, 16), 3)
    index = knnkern.Index(data[:6000], algorithm=algorithm, n_threads=2)
    before = index.search(queries, 3)
    package, tracer = str(Path(knnkern.__file__).parent), sys.gettrace()

    def interrupt(frame, event, argument):
        if frame.f_code.co_filename.startswith(package) and next(countdown) == 0:
            raise KeyboardInterrupt

    for n_calls in itertools.count():
        countdown = itertools.count(n_calls, -1)
        sys.settrace(interrupt)
        try:
            index.add(data[6000:]) if change == "add" else index.remove(np.arange(3500))
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert len(index) == 6000
        assert_same(index.search(queries, 3), before)
    assert n_calls > 6
    assert len(index) == (12000 if change == "add" else 2500)


@linux_only
def test_running_out_of_memory():
    """Each call is given more and more room, so that it fails in many places before it works."""
    run(
        """
        import gc, resource
        from knnkern._kernels.pool import release_scratch
        usual = resource.getrlimit(resource.RLIMIT_DATA)

        def data_size():
            with open("/proc/self/status") as status:
                return 1024 * int(status.read().split("VmData:")[1].split()[0])

        for call in (
            lambda: index.search(queries, 2000),
            lambda: index.search_radius(queries, 6),
            lambda: knnkern.pairwise_distances(queries, data[:3000]),
            lambda: knnkern.Index(data, algorithm="kd_tree", n_threads=2),
            lambda: index.add(data + 100),
        ):
            for n_failures, room in enumerate(3e5 * 1.5 ** np.arange(20)):
                gc.collect(), release_scratch()
                resource.setrlimit(resource.RLIMIT_DATA, (data_size() + int(room), usual[1]))
                try:
                    call()
                    break
                except MemoryError:
                    pass
                finally:
                    resource.setrlimit(resource.RLIMIT_DATA, usual)
                assert len(index) == len(data)
                assert_same(index.search(queries, 5), expected)
            assert 0 < n_failures < 19, call.__code__.co_firstlineno
        """,
        # So that freed memory does not add to the room.
        MALLOC_MMAP_THRESHOLD_="65536",
        MALLOC_ARENA_MAX="1",
    )


@pytest.mark.parametrize("level", _kernels.supported_isas())
def test_a_pickle_opens_on_another_level(tmp_path, level):
    data, queries = hostile.make(3, "normal", (500, 40), 4)
    path = tmp_path / "index.pickle"
    path.write_bytes(pickle.dumps((knnkern.Index(data), queries)))
    code = f"""
import pickle, knnkern
index, queries = pickle.load(open({str(path)!r}, "rb"))
print(knnkern._kernels.active.ISA, [part.tolist() for part in index.search(queries, 3)])
"""
    expected = [part.tolist() for part in oracle.search(queries, data, 3)]
    assert python(code, KNNKERN_ISA=level).stdout == f"{level} {expected}\n"


@pytest.mark.parametrize(
    "level", ["sse9", "avx2" if "neon" in _kernels.supported_isas() else "neon"]
)
def test_a_level_that_the_cpu_lacks_is_an_error(level):
    error = python("import knnkern", KNNKERN_ISA=level).stderr
    assert f"KNNKERN_ISA={level!r} is not available" in error
    assert "choose from portable" in error


def test_the_default_level_is_the_fastest():
    done = python("import knnkern; print(knnkern._kernels.active.ISA)", KNNKERN_ISA="")
    assert done.stdout.strip() == _kernels.supported_isas()[-1]


def test_nothing_is_written_by_importing_and_searching():
    """So a read-only installation with no home folder works."""
    guard = """
import os, sys
def refuse(event, arguments):
    assert event != "os.mkdir" and not (event == "open" and arguments[2] & os.O_ACCMODE), arguments
sys.dont_write_bytecode = True
sys.addaudithook(refuse)
"""
    done = python(guard + PRELUDE + "knnkern.pairwise_distances(queries)", HOME="/nonexistent")
    assert done.returncode == 0, done.stderr


@linux_only
@pytest.mark.parametrize(("cpu_max", "most"), [([], None), ([50_000, 100_000], 1)])
def test_threads_follow_affinity_and_quota(monkeypatch, cpu_max, most):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(threads, "read_cgroup", lambda *_: cpu_max)
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    assert threads.resolve_threads() == (most or 6)
    assert threads.resolve_threads(9) == 9


def test_joblib_workers_share_the_cores():
    pytest.importorskip("joblib")
    run("""
        import joblib
        os.environ.pop("OMP_NUM_THREADS", None)

        def count_threads(data, queries):
            knnkern.Index(data).search(queries, 5)
            return 1 + knnkern._kernels.pool.count_helpers()

        counts = joblib.Parallel(4)(joblib.delayed(count_threads)(data, queries) for _ in range(4))
        assert sum(counts) <= max(4, os.cpu_count()), counts
    """)
