"""A second process compiles the last kernels of a first default fit, while the fit compiles others.

Numba's compiler uses one core of a process. The two meet only in the disk cache, and the fit never
waits: it compiles whatever it does not find there. So the second process may fail in any way.
"""

import atexit
import os
import subprocess
import sys
from _thread import start_new_thread
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
from numba.core import event

from gpukmeans.backends.cpu import plusplus
from gpukmeans.backends.cpu.jit import claim
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Backend, Shortlists
from gpukmeans.parallel import thread_count

_PROGRAM = """
import os, psutil, threading
parent = psutil.Process({pid})
threading.Thread(target=lambda: (parent.wait(), os._exit(0)), daemon=True).start()
from gpukmeans.backends.cpu import ahead, backend
ahead.rehearse(backend.CpuBackend(), "{dtype}")
"""


def rehearse(backend: Backend, dtype: str) -> None:
    """Call the operations that come late in a fit of such rows."""
    centres, weights = np.eye(4), np.ones(4)
    block = backend.open(centres.astype(dtype), None)
    lists = Shortlists(np.arange(4), np.zeros(4, np.int32), np.arange(4, dtype=np.int32)[None])
    backend.ward(centres[None], weights[None], 2)
    block.descend(LimbSplit((1.0,)), centres, lists, 1, False)
    backend.means(np.ones((1, 1, 4, 5)), centres[None], False)
    backend.open(centres, None).nearest_centres(centres, 2)
    block.nearest_centres(centres, 2)


def _start(dtype: str) -> None:
    path, cache = os.pathsep.join(map(os.path.abspath, sys.path)), vars(numba.config)["CACHE_DIR"]
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM.format(pid=(pid := os.getpid()), dtype=dtype)],
        env=os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": cache},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    atexit.register(lambda: process.kill() if os.getpid() == pid else None)  # forks inherit this
    start_new_thread(process.wait, ())


def _can_start() -> bool:
    # In a frozen or embedded interpreter, `sys.executable` is the application itself.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False) and thread_count() > 1


class _AtSeeding(event.Listener):
    """Seeding is the first step of a default fit. If it is not in the cache, nor is the rest."""

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data.get("dispatcher") is plusplus.advance:
            with suppress(Exception):
                dtype = str(compilation.data["args"][0][0].dtype)
                if _can_start() and claim(plusplus.advance, dtype):
                    _start(dtype)

    def on_end(self, compilation: event.Event) -> None:
        pass


def watch_for_a_first_fit() -> None:
    event.register("numba:compile", _AtSeeding())
