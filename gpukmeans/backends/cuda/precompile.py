"""Compiles every kernel into the installed package. It needs CuPy, but no GPU and no driver.

python -m gpukmeans.backends.cuda.precompile [CAPABILITY...]
"""

import sys
from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from gpukmeans.backends import cuda
from gpukmeans.backends.cuda import backend, tensor
from gpukmeans.backends.cuda.gpu import Kernel, cubin_path, source_text
from gpukmeans.backends.cuda.search import NARROW_SHAPES
from gpukmeans.files import atomic_write

CAPABILITIES = (75, 80, 86, 89, 90, 100, 120)
CUPY_OPTIONS = "--std=c++17", "-ftz=true", "--device-as-default-execution-space"
"""What CuPy adds when it compiles on first use."""


def all_kernels() -> set[Kernel]:
    found = [shape.kernel for shape in NARROW_SHAPES] + list(backend.CASTS.values())
    for module in iter_modules(cuda.__path__, f"{cuda.__name__}."):
        found += [k for k in vars(import_module(module.name)).values() if isinstance(k, Kernel)]
    return set(found)


def units(capabilities: Iterable[int]) -> list[tuple[str, tuple[str, ...], int]]:
    """Each file, with its options and a card that runs it."""
    files = sorted({(str(kernel.file), kernel.options) for kernel in all_kernels()})
    return [
        (file, options, capability)
        for capability in capabilities
        for file, options in files
        if file != tensor.PROPOSE.file or capability >= tensor.OLDEST_CAPABILITY
    ]


def precompile(capabilities: Iterable[int]) -> None:
    """Cards that the compiler does not know are left out."""
    nvrtc = import_module("cupy").cuda.nvrtc
    for file, options, capability in units(set(capabilities) & set(nvrtc.getSupportedArchs())):
        code = source_text(file)
        program = nvrtc.createProgram(code, file, (), ())
        nvrtc.compileProgram(program, (*options, *CUPY_OPTIONS, f"-arch=sm_{capability}"))
        path = cubin_path(code, options, capability)
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, overwrite=True) as stream:
            stream.write(nvrtc.getCUBIN(program) + b"\0")  # CuPy drops the last byte
        nvrtc.destroyProgram(program)


if __name__ == "__main__":
    precompile([int(name) for name in sys.argv[1:]] or CAPABILITIES)
