"""What the CUDA backend asks of CuPy. It also serves as the array namespace."""

import ctypes
import itertools
import math
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.cuda.rig import build
from tests.cuda.rig.device_array import Card, DeviceArray

# CuPy waits for the device in these: to learn the size of the result, or inside Thrust.
_WAITING = ("nonzero", "flatnonzero", "unique", "repeat", "bincount", "sort", "argsort")
_SHARED_LIMITS = {75: 64, 80: 163, 86: 99, 90: 227, 120: 99}


class FakeCupy:
    __name__ = "fake_cupy"
    __version__ = "14.2.0"
    ndarray = DeviceArray

    def __init__(self, capability, memory, truncating):
        self.card = card = Card(memory)
        card.cupy = self
        self.truncating = truncating
        self.launched = []
        self.seeds = itertools.count()
        self.shared_limit = _SHARED_LIMITS[capability] * 1024
        self.streams = [Stream(self)]
        self.RawModule = partial(RawModule, self)
        stream = partial(Stream, self)
        stream.from_external = lambda other: Stream(self, ptr=other.__cuda_stream__()[1])
        self.cuda = SimpleNamespace(
            Device=lambda index=None: Device(capability, self.shared_limit),
            Stream=stream,
            Event=partial(Event, card),
            get_current_stream=lambda: self.streams[-1],
            alloc_pinned_memory=Pinned,
            runtime=SimpleNamespace(memGetInfo=lambda: (min(card.memory - card.used, 1 << 40), 0)),
        )

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=int, used_bytes=int, get_limit=int, free_all_blocks=int)

    def __getattr__(self, name):
        found = getattr(np, name)
        if isinstance(found, type) or not callable(found):
            return found

        def on_device(*args, **kwargs):
            self.card.waits += name.startswith(_WAITING)
            return self.card.call(found, *args, **kwargs)

        return on_device

    def empty(self, shape, dtype=float, device=None):
        memory = np.empty(shape, dtype)
        if memory.dtype != bool and math.prod(memory.shape) < 1 << 26:
            memory.reshape(-1).view(np.uint8)[:] = 0x7F
        return self.card.wrap(memory)

    def zeros(self, shape, dtype=float, device=None):
        self.card.operations += 1  # a memset, which compiles nothing
        return self.card.wrap(np.zeros(shape, dtype))

    def asarray(self, array, dtype=None, device=None, copy=None):
        if isinstance(array, DeviceArray):
            return self.card.wrap(np.asarray(array.memory, dtype, copy=copy))
        return self.card.wrap(np.array(array, dtype))

    def ascontiguousarray(self, array, dtype=None):
        if array.flags.c_contiguous and array.dtype == dtype:
            return array
        return self.card.call(np.ascontiguousarray, array, dtype=dtype)

    def from_dlpack(self, array):
        assert array.__dlpack_device__() == (2, 0)
        return self.card.wrap(array.memory)


class Pinned(bytearray):
    @property
    def ptr(self):
        return np.frombuffer(self, np.uint8).ctypes.data


class Device(AbstractContextManager):
    id = 0

    def __init__(self, capability, shared_limit):
        self.compute_capability = str(capability)
        self.attributes = {"MultiProcessorCount": 1, "MaxSharedMemoryPerBlockOptin": shared_limit}

    def __exit__(self, *_):
        pass

    def __eq__(self, other):
        return isinstance(other, Device)


class Stream(AbstractContextManager):
    """Kernels run at once, but a copy happens as late as it may, so a missing wait shows."""

    def __init__(self, cupy, non_blocking=False, ptr=0):
        self.ptr = ptr
        self.queue = []
        self.awaited = None
        self.seen_by_host = -1
        self._last_copies = {}
        self._cupy = cupy

    def __enter__(self):
        self._cupy.streams.append(self)
        return self

    def __exit__(self, *_):
        self._cupy.streams.pop()

    def copy(self, device, host):
        # Kernels are never behind here, so the waits that protect reused buffers are checked by
        # rule: each must be on an event recorded since the last copy to the same place.
        last = self._last_copies.get(device.ctypes.data, -1)
        assert self.awaited and self.awaited.time > last, "overwrites device memory in use"
        assert self.seen_by_host >= last, "the host overwrote pinned memory in use"
        self._last_copies[device.ctypes.data] = next(Event.clock)
        self.queue.append(partial(np.copyto, device, host))

    def wait_event(self, event):
        self.awaited = event
        event.finish()

    def synchronize(self):
        self._cupy.card.waits += 1
        self.finish()

    def finish(self):
        while self.queue:
            self.queue.pop(0)()


class Event:
    clock = itertools.count()

    def __init__(self, card, disable_timing=False):
        self._card = card
        self._stream = None

    def record(self, stream=None):
        self._stream, self.time = stream or self._card.cupy.streams[-1], next(self.clock)
        self._operations = self._card.operations

    def finish(self):
        if self._stream:
            self._stream.finish()

    def synchronize(self):
        # Nothing is lost by a wait if the device has later work to go on with.
        self._card.waits += self._stream is not None and self._operations == self._card.operations
        self.finish()
        if self._stream:
            self._stream.seen_by_host = self.time


class RawModule:
    def __init__(self, cupy, code, options):
        self._cupy = cupy
        self._library = build.kernels(code, options)

    def get_function(self, name):
        return RawKernel(self._cupy, name, getattr(self._library, f"run_{name}"))


class RawKernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, cupy, name, body):
        self._cupy, self._name, self._body = cupy, name, body

    def __call__(self, grid, block, args, *, shared_mem=0):
        cupy = self._cupy
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= cupy.shared_limit
        assert all(type(arg) in (np.void, np.ndarray) and arg.size == 1 for arg in args)
        args = list(map(np.array, args))
        cupy.launched.append(self._name)
        cupy.card.operations += 1
        pointers = (ctypes.c_void_p * len(args))(*(arg.ctypes.data for arg in args))
        # Another order of blocks, warps and lanes on every launch.
        options = shared_mem, next(cupy.seeds), cupy.truncating
        if failure := build.scheduler()(self._body, pointers, *grid, *block, *options):
            raise RuntimeError(f"{self._name}: {failure.decode()}")
