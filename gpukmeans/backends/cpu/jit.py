"""Compiling Numba kernels: serial, free of the GIL, and cached on disk."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from gpukmeans.backends.cpu.processor import FEATURES

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Arithmetic is strict IEEE: nothing is reordered."""
    # Numba checks only the kernel's own file for changes, so its helpers go into the cache name.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write a cache: compile in every process
        dispatcher._cache = _QuickCache(function)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is inlined, and may not allocate arrays."""
    # Without Numba's runtime, passing an array costs no reference counting.
    options: dict[str, Any] = _OPTIONS | {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "_nrt": False,
    }
    return numba.njit(**options)(function)


@cache
def _digest(folder: Path) -> str:
    """Of the sources, and of the processor, since machines may share a cache folder."""
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    parts = [path.read_bytes() for path in sources] + [" ".join(sorted(FEATURES)).encode()]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


class _QuickCache(caching.FunctionCache):
    """Loads machine code without first importing the compiler's libraries, SciPy among them.

    That would cost every process 0.2 s. Compiling imports them itself.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(sig, target_context)
            # Processes that compile at once may save two signatures under one file name.
            return found if found and found.signature.args == tuple(sig) else None


class _CompileNotice(event.Listener):
    """Explains the pause, once a process, when a kernel is not in the cache."""

    said = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("gpukmeans."):
            self.said = True
            logging.getLogger("gpukmeans").warning(
                "gpukmeans: compiling CPU kernels for this machine; later runs reuse them."
            )

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
