"""Compiling kernels for the host. Libraries are cached by a hash of all that goes into them."""

import ctypes
import hashlib
import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
SANITIZER = os.environ.get("EMULATOR_SANITIZER", "")
"""Set, with the sanitizer's library preloaded, in the processes that `environment` describes."""

# Like NVRTC, g++ may fuse a multiplication with an addition wherever the code does not forbid it.
_COMMON = ["-std=c++17", "-shared", "-fPIC", "-march=native", "-ffp-contract=fast", "-w"]
_COMMON += ["-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", f"-I{HERE}"]
_SCHEDULER = ["-O3", "-fno-trapping-math", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_SCHEDULER += ["-fno-tree-loop-distribute-patterns"]
_KERNELS = {
    "": ["-O1", "-fno-semantic-interposition"],
    # Fibers have stacks of their own, which AddressSanitizer cannot follow.
    "address": [
        *("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
        *("--param=asan-stack=0", "-fno-sanitize-address-use-after-scope"),
        "-fno-sanitize=null,pointer-overflow,object-size,vptr",
    ],
    "thread": ["-O1", "-g1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"],
}
_PRELOADS = {"address": ("libasan.so", "libstdc++.so"), "thread": ("libtsan.so",)}


class CompileError(Exception):
    pass


def unavailable_reason():
    if platform.system() != "Linux" or not shutil.which("g++"):
        return "the emulator needs Linux and g++"
    return None


def environment(sanitizer):
    """For a Python process whose kernels run under that sanitizer; None if g++ lacks it."""
    paths = [_gcc(f"-print-file-name={name}").strip() for name in _PRELOADS[sanitizer]]
    if not all(Path(path).is_absolute() for path in paths):
        return None
    return os.environ | {
        "EMULATOR_SANITIZER": sanitizer,
        "LD_PRELOAD": " ".join(paths),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        # OpenBLAS's threads are not instrumented, and would be reported.
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }


@cache
def scheduler():
    """The function that runs a grid. It holds the GIL, as there is one scheduler a process."""
    path = _compile((HERE / "scheduler.cpp").read_text(), _SCHEDULER)
    launch = ctypes.PyDLL(path, mode=ctypes.RTLD_GLOBAL).launch
    launch.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 5, ctypes.c_bool]
    launch.restype = ctypes.c_char_p
    return launch


@cache
def kernels(code, options):
    """A library with `run_NAME(void** args)` for each kernel in `code`."""
    scheduler()
    names = re.findall(r"^KERNEL\(.*?\)\s(\w+)\(", code, re.MULTILINE)
    text = "\n".join(['#include "cuda.h"', code, *(f"EXPORT_KERNEL({name})" for name in names)])
    # Bound locally: kernels such as `draw` must not resolve to another library's symbol.
    return ctypes.PyDLL(_compile(text, [*_KERNELS[SANITIZER], *options, "-Wl,-Bsymbolic"]))


def _compile(text, flags):
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    inputs = [text, *headers, *_COMMON, *flags, _gcc("--version"), platform.node()]
    path = CACHE / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.part")
        _gcc(*_COMMON, *flags, "-x", "c++", "-", "-o", str(partial), source=text)
        partial.replace(path)
    return str(path)


@cache
def _gcc(*args, source=None):
    clean = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(["g++", *args], input=source, env=clean, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(f"g++ failed:\n{done.stderr[:4000]}")
    return done.stdout
