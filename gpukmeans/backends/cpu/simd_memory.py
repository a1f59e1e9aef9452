"""Moving vectors to and from arrays. Nothing here checks bounds.

Arrays are contiguous and a position counts elements from their start.
"""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types

from gpukmeans.backends.cpu.simd import (
    I32,
    I64,
    Vector,
    call,
    cast_lanes,
    primitive,
    repeat,
    shuffle,
    suffix,
)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Where an intrinsic's first two arguments, an array and a position, point."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), pointee.as_pointer())


def first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, I32), lanes))


@primitive
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature, args, context.get_value_type(vector))
        return builder.load(pointer, align=1)

    return vector(array, at, lanes), generate


@primitive
def item(_: Any, array: Any, at: Any) -> Any:
    """One element, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, signature, args, element))

    return array.dtype(array, at), generate


@primitive
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write the vector's bytes, whatever the array's dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, at, vector), generate


@primitive
def store_first(_: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    """Write only the first `count` lanes, converted to the array's dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = cast_lanes(builder, args[2], vector.dtype, array.dtype)
        pointer = _address(context, builder, signature, args, value.type)
        mask = first_lanes(builder, args[3], vector.lanes)
        name = f"llvm.masked.store.{suffix(value.type)}.p0"
        call(builder, name, ir.VoidType(), value, pointer, I32(1), mask)

    return types.void(array, at, vector, types.intp), generate


@primitive
def lookup(_: Any, table: Any, indices: Any) -> Any:
    """table[indices]. Single loads beat the gather instruction on most processors."""
    vector = Vector(table.dtype, indices.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(table)(context, builder, args[0]).data
        result = ir.Constant(context.get_value_type(vector), None)
        for lane in map(I32, range(indices.lanes)):
            index = builder.zext(builder.extract_element(args[1], lane), I64)
            result = builder.insert_element(result, builder.load(builder.gep(data, [index])), lane)
        return result

    return vector(table, indices), generate


@primitive
def store_transposed(_: Any, array: Any, at: Any, square: Any) -> Any:
    """Write eight vectors of eight 32-bit lanes as the columns of a square in a 2D array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def weave(vectors: list[Any], pairs: Any, low: list[int], step: int) -> list[Any]:
            picks = (low, [lane + step for lane in low])
            return [shuffle(builder, vectors[a], vectors[b], p) for a, b in pairs for p in picks]

        lines = [builder.extract_value(args[2], line) for line in range(8)]
        lines = weave(lines, [(0, 1), (2, 3), (4, 5), (6, 7)], [0, 8, 1, 9, 4, 12, 5, 13], 2)
        lines = weave(lines, [(0, 2), (1, 3), (4, 6), (5, 7)], [0, 1, 8, 9, 4, 5, 12, 13], 2)
        lines = weave(lines, [(0, 4), (1, 5), (2, 6), (3, 7)], [0, 1, 2, 3, 8, 9, 10, 11], 4)
        width = builder.extract_value(context.make_array(array)(context, builder, args[0]).shape, 1)
        for number, line in enumerate(lines[::2] + lines[1::2]):
            position = builder.add(args[1], builder.mul(width, I64(number)))
            pointer = _address(context, builder, signature, [args[0], position], line.type)
            builder.store(line, pointer, align=1)

    return types.void(array, types.intp, square), generate


@primitive
def exchange(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Atomically swap an int32 element, ordering the memory accesses around it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature, args, I32)
        return builder.atomic_rmw("xchg", pointer, args[2], "acq_rel")

    return types.int32(array, at, types.int32), generate


if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("gpukmeans_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


@primitive
def yield_thread(_: Any) -> Any:
    """Let another thread have this core."""
    return types.int32(), lambda context, builder, *_: call(builder, "gpukmeans_yield", I32)
