"""Runs the real kernels and their real launchers on the host.

fake_cupy.py      what `Gpu` asks of CuPy: modules, streams, events, limited memory
device_array.py   arrays that, like CuPy's, do not mix with NumPy's, and count waits
signatures.py     checks each launch's arguments against the kernel's declaration
build.py          compiles a .cu file with g++, after cuda.h
cuda.h            the CUDA built-ins and the twins of ptx.cuh
scheduler.cpp     a fiber for each CUDA thread, warp collectives, and the tensor core
"""

from functools import cache

import pytest

from gpukmeans.backends.cuda.availability import unusable_reason
from gpukmeans.backends.cuda.backend import CudaBackend
from gpukmeans.backends.cuda.gpu import Gpu, open_gpu
from tests.cuda.rig import build, signatures
from tests.cuda.rig.fake_cupy import FakeCupy


class EmulatedGpu(Gpu):
    def __init__(self, capability=90, memory=None, truncating=True):
        if reason := build.unavailable_reason():
            pytest.skip(reason)
        cupy = FakeCupy(capability, memory, truncating)
        super().__init__(cupy, cupy, 0)
        # Small inputs must still make blocks loop over their work.
        self.most_blocks = 3
        self.launched = cupy.launched
        self.packed = 0

    def bind(self, kernel, grid, *args, **options):
        signatures.check(kernel, args)
        self.packed += 1
        return super().bind(kernel, grid, *args, **options)


def unchecked_backend(gpu, tensor_work=1 << 22):
    """Trusts every kernel, so that a broken one fails the test and is not quietly set aside.

    The default `tensor_work` is scaled down to the tests' sizes: they reach every search.
    """
    backend = CudaBackend(gpu, lambda family: True)
    backend.tensor_work = tensor_work
    return backend


def forced(gpu, search):
    """A backend whose first choice is that search."""
    if search == "tensor" and gpu.capability < 80:
        pytest.skip("the card has no usable tensor cores")
    backend = CudaBackend(gpu, {search, "tiled", "measure", "update"}.__contains__)
    backend.tensor_work = 0
    return backend


@cache
def real_gpu():
    if reason := unusable_reason():
        pytest.skip(reason)
    return open_gpu()
