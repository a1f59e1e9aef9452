"""python -m tests.cuda.checks FOLDER CHECK...: runs the kernels in FOLDER on the emulator.

A check is a family of the self-check, "ADVERSARY in SEARCH", or "truncation". Each that fails
prints WRONG. A kernel that does not compile is an error, so that it cannot pass for a catch.
"""

import sys
from pathlib import Path

import numpy as np

from gpukmeans.backends.cuda import gpu, selfcheck
from tests import truth
from tests.cuda import adversary
from tests.cuda.rig import EmulatedGpu, build, forced


class StrictGpu(EmulatedGpu):
    def bind(self, *args, **options):
        try:
            return super().bind(*args, **options)
        except build.CompileError as error:
            sys.exit(str(error))


def passes(check):
    if check in selfcheck.FAMILIES:
        return selfcheck.passes(StrictGpu(), check)
    if check == "truncation":
        search, (X, centres) = "tensor", adversary.truncated_products(8192, 2)
    else:
        case, search = check.split(" in ")
        X, centres = getattr(adversary, case)(*adversary.SIZES[search])
    backend = forced(StrictGpu(), search)
    labels = backend.open(X, None).assign(backend.asarray(centres))
    return np.array_equal(backend.to_host(labels), truth.nearest(X, centres))


if __name__ == "__main__":
    gpu.SOURCES = Path(sys.argv[1])
    for name in sys.argv[2:]:
        if not passes(name):
            print("WRONG:", name)
