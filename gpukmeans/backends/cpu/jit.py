"""Compiling Numba kernels: serial, free of the GIL, and cached on disk.

Every use of Numba's private interfaces is in this file, and may fail: kernels are then compiled in
each process, or run a little slower.
"""

import gc
import hashlib
import inspect
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.compiler import Compiler
from numba.extending import is_jitted

from gpukmeans.backends.cpu.processor import FEATURES


def kernel(function: Callable[..., Any], **for_speed: bool) -> Any:
    """Compile a function that Python calls. Arithmetic is strict IEEE: nothing is reordered."""
    dispatcher = numba.njit(**_options(**for_speed))(function)
    dispatcher._cache = _Cache(function)
    # Or loading it would import every other package's Numba extensions, which takes 40 ms or more.
    dispatcher._compilation_chain_init_hook = lambda: None
    return dispatcher


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing. Its slices are free, and its helpers may return arrays."""
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is inlined, and may not allocate arrays."""
    # Without Numba's runtime, passing an array costs no reference counting.
    options = _options(forceinline=True, no_cpython_wrapper=True, _nrt=False)
    return numba.njit(pipeline_class=_HelperCompiler, **options)(function)


def claim(compiled: Any, name: str) -> bool:
    """True in one process only of those that share a kernel's cache, if it can be written."""
    with suppress(Exception):
        index = Path(compiled._cache._cache_file._index_path)
        index.with_suffix(f".{name}.claimed.nbi").touch(exist_ok=False)
        return True
    return False


def _options(**for_speed: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        for_speed["no_cfunc_wrapper"] = True
        options |= {name: on for name, on in for_speed.items() if hasattr(CPUTargetOptions, name)}
    return options


class _HelperCompiler(Compiler):
    """Makes no machine code. A kernel takes only a helper's LLVM code, and translates it anew."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        with suppress(Exception):
            library = self.state.targetctx.codegen().create_library("helper")
            library._finalize_final_module = partial(
                self._finalize, library, library._finalize_final_module
            )
            self.state.library = library

    @staticmethod
    def _finalize(library: Any, finalize: Callable[[], None]) -> None:
        with suppress(Exception):
            library._finalized = True
            if library._get_module_for_linking() is not library._final_module:
                for function in library._final_module.functions:
                    if not function.is_declaration:
                        function.linkage = "available_externally"
        finalize()


class _Cache:
    """Numba's disk cache, where any failure is a miss: a damaged file, a full disk, no folder."""

    def __init__(self, function: Any) -> None:
        self._function, self._name = function, function.__qualname__
        self._opened: Any = None

    def _files(self) -> Any:
        if self._opened is None:
            from numba.core.caching import FunctionCache

            # Numba checks only the kernel's own file for changes, so the rest goes into its name.
            self._function.__qualname__ = f"{self._name}_{_digest(self._function.__module__)}"
            self._opened = FunctionCache(self._function)
        return self._opened

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        for load in self._load_quickly, lambda *given: self._files().load_overload(*given):
            with suppress(Exception):
                found = load(signature, context)
                # Processes that compile at once may save two signatures under one file name.
                return found if found and found.signature.args == tuple(signature) else None
        return None

    def _load_quickly(self, signature: Any, context: Any) -> Any:
        """Without first importing the compiler's libraries, which costs a process 0.2 s."""
        from numba.core.runtime import rtsys

        rtsys.initialize(context)
        return self._files()._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            try:
                self._files().save_overload(signature, compiled)
            except Exception:
                self._files().flush()  # a damaged index
                self._files().save_overload(signature, compiled)


@cache
def _digest(module_name: str) -> str:
    """Of all that a module's kernels can depend on, and of the processor, as caches are shared.

    That is the module's source, the constants and tuple types that it names, and the same for each
    module from which it takes compiled code or a function of the backends.
    """
    digest = hashlib.sha256(" ".join(sorted(FEATURES)).encode())
    names = [module_name]
    for name in names:
        module = sys.modules[name]
        digest.update(Path(inspect.getfile(module)).read_bytes())
        for label, value in sorted(vars(module).items()):
            if not label.startswith("__"):
                digest.update(_constant(value))
                if (home := _home(value)) and home not in names:
                    names.append(home)
    return digest.hexdigest()[:12]


def _constant(value: Any) -> bytes:
    """What Numba would freeze into a kernel that names this value."""
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_constant, value))
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, type):
        return repr(getattr(value, "_fields", "")).encode()
    is_plain = isinstance(value, int | float | str | np.generic | np.dtype)
    return repr(value).encode() if is_plain else b""


def _home(value: Any) -> str | None:
    """The module of a value that may hold code for kernels."""
    if isinstance(value, ModuleType):
        home = value.__name__
    elif callable(value) and not isinstance(value, type):
        home = getattr(value, "__module__", None) or ""
    else:
        return None
    return home if is_jitted(value) or home.startswith("gpukmeans.backends.") else None


class _Compiling(event.Listener):
    """Told when a kernel is not in the cache, under the compiler's lock."""

    said = False
    paused_for: Any = None

    def on_start(self, compilation: event.Event) -> None:
        function = getattr(compilation.data.get("dispatcher"), "py_func", None)
        if not str(getattr(function, "__module__", "")).startswith("gpukmeans."):
            return
        if not self.said:
            self.said = True
            logging.getLogger("gpukmeans").warning(
                "gpukmeans: compiling CPU kernels for this machine; later runs reuse them."
            )
        if gc.isenabled():  # looking through the compiler's objects is a tenth of its time
            self.paused_for = compilation.data
            gc.disable()

    def on_end(self, compilation: event.Event) -> None:
        if self.paused_for is compilation.data:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _Compiling())

# A child that is forked while another thread loads a kernel would wait for that thread for ever.
with suppress(ImportError, AttributeError):
    from numba.core.compiler_lock import global_compiler_lock as _lock

    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
