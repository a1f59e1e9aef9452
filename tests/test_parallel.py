"""Threads: their number, the order of results, errors, Ctrl-C and fork."""

import multiprocessing
import os
import sys
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpukmeans import parallel
from gpukmeans.parallel import in_background, one_blas_thread, parallel_imap, parallel_map
from tests.processes import run_python

two_cores = pytest.mark.skipif(parallel.thread_count() < 2, reason="needs two cores")


@two_cores
def test_thread_limits_are_honoured(monkeypatch):
    with threadpool_limits(1):
        assert parallel.thread_count() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert parallel.thread_count() == 1


@pytest.mark.parametrize("quota", ["150000 100000", "150000", "max 100000", "-1"])
def test_joblib_counts_the_cpus_under_a_quota(quota, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(parallel, "_QUOTA_FILES", [tmp_path / "absent", tmp_path / "cpu.max"])
    monkeypatch.setattr("joblib.cpu_count", lambda: 1234)
    assert (parallel._cpu_count.__wrapped__() == 1234) == quota.startswith("150000")


@pytest.mark.parametrize("n", [0, 1, 100])
@pytest.mark.parametrize("mapping", [parallel_map, parallel_imap])
def test_results_come_in_order(mapping, n):
    def slow_square(number):
        time.sleep(number % 3 / 10_000)
        return number * number

    assert list(mapping(slow_square, iter(range(n)))) == [i * i for i in range(n)]


@pytest.mark.parametrize("mapping", [parallel_map, parallel_imap])
def test_an_error_reaches_the_caller(mapping):
    with pytest.raises(ZeroDivisionError):
        list(mapping(lambda number: 1 / (number - 7), range(20)))


def test_tasks_that_wait_may_outnumber_the_cores():
    everyone = threading.Barrier(40, timeout=60)
    assert sorted(parallel_imap(lambda _: everyone.wait(), range(40), 40)) == [*range(40)]


def test_a_closed_iterator_has_run_only_a_little_ahead():
    started, ended = [], []

    def task(number):
        started.append(number)
        time.sleep(0.01)
        ended.append(number)

    results = parallel_imap(task, range(100), workers=1, ahead=1)
    next(results)
    results.close()
    assert started == ended
    assert ended in ([0], [0, 1])


def test_a_background_task_runs_during_the_block():
    both = threading.Barrier(2, timeout=60)
    with in_background(lambda value: (both.wait(), value)[1], 5) as result:
        both.wait()
    assert result() == 5


def test_an_interrupt_drops_the_tasks_that_are_left():
    done, interrupted = [], threading.Event()

    def task(worker, index):
        if worker == 0:
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait(10)
        done.append(index)

    with pytest.raises(KeyboardInterrupt):
        parallel.share(task, 10_000_000, 2)
    assert len(done) < 5_000_000


INTERRUPTED = """
import faulthandler, signal, threading
from gpukmeans.parallel import parallel_imap, share
faulthandler.dump_traceback_later(60, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
share(lambda worker, index: None, 2, 2)
for turn in range(5000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + turn % 97))
        while True:
            share(lambda worker, index: None, 2, 2)
            if turn % 10 == 0:
                list(parallel_imap(abs, range(3), 2))
    except KeyboardInterrupt:
        pass
both = threading.Barrier(2)
share(lambda worker, index: both.wait(), 2, 2)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")
def test_threads_still_work_after_ctrl_c_at_any_moment():
    run_python(INTERRUPTED)


def test_a_helpers_error_reaches_the_caller():
    both = threading.Barrier(2, timeout=60)

    def task(worker, index):
        both.wait()
        return 1 / (1 - worker)

    with pytest.raises(ZeroDivisionError):
        parallel.share(task, 2, 2)


def blas_threads():
    with one_blas_thread():
        inside = {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}
    return inside, {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_is_free_of_another_threads_blas_limit():
    expected, count = blas_threads(), parallel.thread_count()
    both = threading.Barrier(2, timeout=60)

    def hold():
        with one_blas_thread():
            both.wait()
            both.wait()

    with in_background(hold):
        both.wait()
        try:
            assert parallel.thread_count() == count
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(blas_threads).get(30) == expected
        finally:
            both.wait()
    assert blas_threads() == expected
