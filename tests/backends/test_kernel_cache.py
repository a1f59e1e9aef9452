"""Compiled kernels are kept on disk, and nothing that happens to them there stops a run."""

import os
import shutil

import pytest
from click.testing import CliRunner

from gpukmeans.cli import info, main
from tests.processes import ROOT, run_python

FILES = {
    "numbers.py": "FACTOR = 3\n",
    "helpers.py": """
from gpukmeans.backends.cpu.jit import helper
@helper
def more(x):
    return x + 1
""",
    "kernels.py": """
from gpukmeans.backends.cpu.jit import kernel
from gpukmeans.backends.helpers import more
from gpukmeans.backends.numbers import FACTOR
@kernel
def compute(x):
    return more(x) * FACTOR
""",
}
COMPUTE = "from gpukmeans.backends.kernels import compute; print(compute(1), compute(0.5))"


@pytest.fixture
def backends(tmp_path):
    """The folder of that name in a copy of the package, with a kernel that compiles quickly."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "gpukmeans", tmp_path / "gpukmeans", ignore=ignore)
    for name, text in FILES.items():
        (tmp_path / "gpukmeans/backends" / name).write_text(text)
    return tmp_path / "gpukmeans/backends"


def compiles(backends, expected="6 4.5", before="", **environment):
    environment = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"} | environment
    done = run_python(before + COMPUTE, backends.parent.parent, **environment)
    assert done.stdout.strip() == expected
    return "compiling" in done.stderr


def test_kernels_compile_again_only_after_a_change_that_reaches_them(backends):
    assert compiles(backends)
    for name in "numbers.py", "cpu/simd.py":
        with (backends / name).open("a") as file:
            file.write("# changed\n")
    assert not compiles(backends)
    (backends / "numbers.py").write_text("FACTOR = 4\n")
    assert compiles(backends, "8 6.0")
    (backends / "helpers.py").write_text(FILES["helpers.py"].replace("1", "2"))
    assert compiles(backends, "12 10.0")


def test_damaged_files_are_replaced(backends):
    compiles(backends)
    first, second = backends.rglob("*.nbc")
    shutil.copy(first, second)  # as when two processes save at once
    assert compiles(backends)
    for pattern, share in ("*.nbc", 0.5), ("*.nbi", 0):
        for path in backends.rglob(pattern):
            os.truncate(path, int(path.stat().st_size * share))
        assert compiles(backends)
    assert not compiles(backends)


def test_runs_with_nowhere_to_write(backends):
    blocked = backends / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even a superuser
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert compiles(backends, **places)
    assert not list(backends.rglob("*.nbi"))


def test_runs_on_a_full_disk(backends):
    pytest.importorskip("resource")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert compiles(backends, before=full)
    assert not list(backends.rglob("*.nbc"))


def test_runs_if_numbas_private_names_change(backends):
    renamed = "from numba.core import caching, ccallback, cpu; import numba; "
    assert compiles(backends, before=renamed + "del caching.FunctionCache, cpu.CPUTargetOptions; ")


FORK = """
import os, threading, time
from numba.core.compiler_lock import global_compiler_lock
import gpukmeans.backends.kernels
held = threading.Event()
def load_a_kernel():
    with global_compiler_lock:
        held.set()
        time.sleep(0.2)
threading.Thread(target=load_a_kernel).start()
held.wait()
if os.fork():
    os._exit(os.wait()[1] != 0)
import signal; signal.alarm(60)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_a_kernel_loads_can_compile(backends):
    assert compiles(backends, before=FORK)


def test_a_command_names_a_file_that_ends_early(monkeypatch):
    def read():
        raise EOFError("Ran out of input")

    monkeypatch.setattr(info.command, "callback", read)
    assert "ends too early: Ran out of input" in CliRunner().invoke(main, ["info"]).output
