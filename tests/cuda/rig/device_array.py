"""NumPy arrays that behave as if they were on a GPU."""

import ctypes
import math
import weakref
from functools import partial

import numpy as np

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_METHODS = "astype view reshape copy fill any all sum max min ravel __abs__ __neg__ __invert__"
_METHODS += " __lt__ __le__ __gt__ __ge__ __eq__ __ne__"
_WAITING_METHODS = "__bool__ __float__ __int__ item tolist"
_FLUSHING = "add sub mul truediv radd rsub rmul rtruediv pow lt le gt ge eq ne sum max min"
_VIEWS = ("view", "reshape", "broadcast_to", "expand_dims", "squeeze", "isdtype", "finfo")
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


class OutOfMemoryError(MemoryError):
    pass


class Card:
    """The memory that arrays take, and how often the host has waited for the device."""

    def __init__(self, memory):
        self.memory = memory or math.inf
        self.used = self.peak = self.waits = self.operations = 0
        self.kinds = set()
        self.cupy = None
        self._owned = set()

    def wrap(self, value):
        if isinstance(value, tuple | list):
            return (
                type(value)(*map(self.wrap, value))
                if hasattr(value, "_fields")
                else (type(value)(map(self.wrap, value)))
            )
        if not isinstance(value, np.ndarray | np.generic):
            return value
        value = np.asarray(value)
        owner = value if value.base is None else value.base
        if self.memory < math.inf and id(owner) not in self._owned:
            self._charge(owner)
        return DeviceArray(value, self)

    def _charge(self, owner):
        if self.used + owner.nbytes > self.memory:
            raise OutOfMemoryError(f"Out of memory allocating {owner.nbytes} bytes")
        self.used += owner.nbytes
        self.peak = max(self.peak, self.used)
        self._owned.add(id(owner))
        weakref.finalize(owner, self._refund, id(owner), owner.nbytes)

    def _refund(self, key, size):
        self._owned.discard(key)
        self.used -= size

    def call(self, function, *args, **kwargs):
        kwargs = {name: unwrap(value) for name, value in kwargs.items() if name != "device"}
        args = unwrap(args)
        with np.errstate(all="ignore"):
            result = function(*args, **kwargs)
            if _computes(function, args, result) and any(map(_has_subnormals, (*args, result))):
                result = _flushed(function(*map(_flushed, args), **kwargs))
        if function.__name__ not in _VIEWS and not (
            args and result is args[0] and "copy" in kwargs
        ):
            self.operations += 1
            self.kinds.add((function.__name__, str(getattr(result, "dtype", ""))))
        return self.wrap(result)


def _computes(function, args, result):
    """CuPy compiles with -ftz=true: arithmetic, comparisons and casts flush, and copies do not."""
    name = function.__name__.strip("_")
    if name == "astype":
        return result.dtype != args[0].dtype
    return isinstance(function, np.ufunc) or name in _FLUSHING.split()


def _has_subnormals(value):
    if getattr(value, "dtype", None) != np.float32:
        return False
    return np.any((value != 0) & (np.abs(value) < _SMALLEST_NORMAL))


def _flushed(value):
    return value * (np.abs(value) >= _SMALLEST_NORMAL) if _has_subnormals(value) else value


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: it is not on the device")
    return type(value)(map(unwrap, value)) if type(value) in (tuple, list) else value


class Pointer:
    """To a whole C-ordered array."""

    def __init__(self, array):
        self._array, self._card = array, array.card
        self.ptr = array.memory.ctypes.data

    def _bytes(self, size):
        assert size == self._array.nbytes and self._array.flags.c_contiguous
        return self._array.memory.reshape(-1).view(np.uint8)

    def memset_async(self, byte, size):
        self._card.operations += 1
        self._bytes(size)[:] = byte

    def copy_from_device_async(self, other, size):
        self._card.operations += 1
        self._bytes(size)[:] = other._bytes(size)

    def copy_to_host_async(self, address, size):
        """It lands only when the host waits for it."""
        copy = partial(ctypes.memmove, address, self._bytes(size).tobytes(), size)
        self._card.cupy.streams[-1].queue.append(copy)


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, memory, card):
        self.memory = memory
        self.card = card

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "T", "mT"):
            return self.card.wrap(getattr(self.memory, name))
        raise AttributeError(f"the emulated device array has no {name!r}")

    @property
    def data(self):
        return Pointer(self)

    @property
    def device(self):
        return self.card.cupy.cuda.Device(0)

    def __repr__(self):
        return f"DeviceArray({self.shape}, {self.dtype})"

    def __len__(self):
        return len(self.memory)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_namespace__(self, api_version=None):
        return self.card.cupy

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("Unsupported device in DLTensor.")
        return self.get().__dlpack__(**options)

    def get(self):
        self.card.waits += 1
        return self.memory.copy()

    def set(self, host, stream):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        stream.copy(self.memory, host)

    def __getitem__(self, key):
        self._wait_for_masks(key)
        return self.card.wrap(self.memory[unwrap(key)])

    def __setitem__(self, key, value):
        self._wait_for_masks(key)
        self.card.call(np.ndarray.__setitem__, self, key, value)

    def _wait_for_masks(self, key):
        for part in key if isinstance(key, tuple) else (key,):
            self.card.waits += isinstance(part, DeviceArray) and part.dtype == bool


def _forward(name, waits=False):
    def method(self, *args, **kwargs):
        self.card.waits += waits
        return self.card.call(getattr(np.ndarray, name), self, *args, **kwargs)

    setattr(DeviceArray, name, method)


for _name in _METHODS.split():
    _forward(_name)
for _name in _OPERATORS.split():
    for _side in ("", "r", "i"):
        _forward(f"__{_side}{_name}__")
for _name in _WAITING_METHODS.split():
    _forward(_name, waits=True)
