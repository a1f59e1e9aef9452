"""The second process that compiles for a first fit."""

import sys
from types import SimpleNamespace

import numba
import psutil
import pytest

from gpukmeans.backends.cpu import ahead, jit, plusplus
from tests.processes import run_python

REHEARSE = """
import gc, numba, numpy as np
from gpukmeans.algorithms.variants import fit_variant
from gpukmeans.backends.cpu import ahead, backend, jit
def compiled():
    found = [it for it in gc.get_objects() if type(it) is numba.core.registry.CPUDispatcher]
    kernels = [it for it in found if type(it._cache) is jit._Cache]
    return {(it.__name__, signature) for it in kernels for signature in it.signatures}
for n, d, k in (300, 4, 5), (4000, 32, 300), (20000, 127, 40):
    X = np.random.default_rng(0).random((n, d), np.float32)
    fit_variant("kmeans", X, k, backend="cpu", max_iter=1)
before = compiled()
ahead.rehearse(backend.CpuBackend(), "float32")
assert before and gc.isenabled()
assert compiled() == before, compiled() - before
"""


def test_it_compiles_nothing_that_fits_do_not_use():
    run_python(REHEARSE)


START = """
import os, sys, time, psutil
from gpukmeans.backends.cpu import ahead
ahead._PROGRAM = ahead._PROGRAM.replace("from gpukmeans", "import time; time.sleep(60); 0 # ")
ahead._start("float64")
time.sleep(0.5)
(child,) = psutil.Process().children()
print(child.pid if child.status() != psutil.STATUS_ZOMBIE else "failed", flush=True)
"""


@pytest.mark.parametrize("end", ["sys.exit()", "os._exit(0)"])
def test_it_ends_with_its_parent(end):
    done = run_python(START + end)
    assert not done.stderr
    try:
        child = psutil.Process(int(done.stdout))
        for _ in range(300):
            if child.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([child], 0.1)[0]:
                return
    except psutil.NoSuchProcess:
        return
    child.kill()
    pytest.fail("It is still running.")


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Reports that seeding is not in an empty cache, and says whether a process was started."""
    started = []
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plusplus, "advance", jit.kernel(lambda: None))
    monkeypatch.setattr(ahead, "_start", started.append)
    monkeypatch.setattr(ahead, "thread_count", lambda: 2)
    monkeypatch.setattr(sys, "executable", "python3")

    def report():
        started.clear()
        data = {"dispatcher": plusplus.advance, "args": [[numba.float32[:]]]}
        ahead._AtSeeding().on_start(SimpleNamespace(data=data))
        return started == ["float32"]

    return report


def test_one_is_started_for_all_that_share_a_cache(starts):
    assert [starts(), starts()] == [True, False]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (ahead, "thread_count", lambda: 1),
        (sys, "frozen", True),
        (sys, "executable", "blender"),
        (sys, "executable", None),
        (jit._Cache, "_files", None),
    ],
    ids=["one thread", "frozen", "embedded", "no executable", "no cache"],
)
def test_none_is_started_where_it_could_not_help(starts, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value, raising=False)
    assert not starts()
