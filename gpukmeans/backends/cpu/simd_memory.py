"""Moving vectors to and from arrays. Nothing here checks bounds.

Except in `read_row`, arrays are contiguous and a position counts elements from their start.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpukmeans.backends.cpu.processor import SMALLEST_MASKED_LOAD
from gpukmeans.backends.cpu.simd import (
    I32,
    Vector,
    call,
    cast_lanes,
    primitive,
    repeat,
    shuffle,
    suffix,
)

HALF = np.dtype([("half", np.uint16)])
"""Numba has no float16 arrays, so kernels take them viewed as this."""

_I64 = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Where an intrinsic's first two arguments, an array and a position, point."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), pointee.as_pointer())


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, I32), lanes))


def _gather(builder: Any, base: Any, offsets: Any, mask: Any, vector_type: Any) -> Any:
    """Load the masked lanes from byte offsets, and zero the others."""
    lanes = vector_type.count
    addresses = builder.add(repeat(builder, builder.ptrtoint(base, _I64), lanes), offsets)
    pointers = builder.inttoptr(addresses, ir.VectorType(vector_type.element.as_pointer(), lanes))
    name = f"llvm.masked.gather.{suffix(vector_type)}.v{lanes}p0"
    return call(builder, name, vector_type, pointers, I32(1), mask, ir.Constant(vector_type, None))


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
        mask = _first_lanes(builder, args[3], vector.lanes)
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
            index = builder.zext(builder.extract_element(args[1], lane), _I64)
            result = builder.insert_element(result, builder.load(builder.gep(data, [index])), lane)
        return result

    return vector(table, indices), generate


@primitive
def read_row(_: Any, X: Any, row: Any, feature: Any, lanes: Any) -> Any:
    """X[row, feature : feature + lanes] as float64, zero past the row's end, in any layout."""
    count = lanes.literal_value
    is_half = isinstance(X.dtype, types.Record)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(X)(context, builder, args[0])
        element = ir.IntType(16) if is_half else context.get_value_type(X.dtype)
        raw_type = ir.VectorType(element, count)
        size = _I64(context.get_abi_sizeof(element))
        row_stride = builder.extract_value(array.strides, 0)
        stride = size if X.layout == "C" else builder.extract_value(array.strides, 1)
        offset = builder.add(builder.mul(args[1], row_stride), builder.mul(args[2], stride))
        start = builder.gep(builder.bitcast(array.data, _BYTES), [offset])
        left = builder.sub(builder.extract_value(array.shape, 1), args[2])
        mask = _first_lanes(builder, left, count)

        pointer, zeros = builder.bitcast(start, raw_type.as_pointer()), ir.Constant(raw_type, None)
        if X.layout == "C" and size.constant >= SMALLEST_MASKED_LOAD:
            name = f"llvm.masked.load.{suffix(raw_type)}.p0"
            raw = call(builder, name, raw_type, pointer, I32(1), mask, zeros)
        else:
            # One load may run on into the next rows, but never past the array.
            if X.layout == "C":
                last = builder.mul(builder.sub(array.nitems, _I64(count)), size)
                is_plain = builder.icmp_signed("<=", offset, last)
            else:
                is_whole = builder.icmp_signed(">=", left, _I64(count))
                is_plain = builder.and_(is_whole, builder.icmp_signed("==", stride, size))
            with builder.if_else(is_plain, likely=X.layout == "C" or None) as (plain, scattered):
                with plain:
                    loaded = builder.select(mask, builder.load(pointer, align=1), zeros)
                    plain_block = builder.block
                with scattered:
                    steps = ir.Constant(ir.VectorType(_I64, count), list(range(count)))
                    offsets = builder.mul(steps, repeat(builder, stride, count))
                    gathered = _gather(builder, start, offsets, mask, raw_type)
                    scattered_block = builder.block
            raw = builder.phi(raw_type)
            raw.add_incoming(loaded, plain_block)
            raw.add_incoming(gathered, scattered_block)
        if is_half:
            return cast_lanes(builder, _widen_half(builder, raw), types.float32, types.float64)
        return cast_lanes(builder, raw, X.dtype, types.float64)

    return Vector(types.float64, count)(X, types.intp, types.intp, lanes), generate


def _widen_half(builder: Any, raw: Any) -> Any:
    """float16 bits to float32, by moving the fields and rescaling the exponent."""
    lanes = raw.type.count
    floats, words = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(I32, lanes)
    moved = builder.shl(builder.sext(raw, words), words([13] * lanes))
    moved = builder.and_(moved, words([0x8FFFE000] * lanes))
    exponent = words([0x0F800000] * lanes)
    is_special = builder.icmp_unsigned("==", builder.and_(moved, exponent), exponent)
    moved = builder.select(is_special, builder.or_(moved, words([0x7F800000] * lanes)), moved)
    return builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))


@primitive
def prefetch(_: Any, X: Any, row: Any, feature: Any) -> Any:
    """Start loading X[row, feature], which need not exist.

    Kernels do too much for each cache line to keep memory busy without it.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(X)(context, builder, args[0])
        steps = (builder.mul(args[1 + i], builder.extract_value(array.strides, i)) for i in (0, 1))
        pointer = builder.gep(builder.bitcast(array.data, _BYTES), [builder.add(*steps)])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    return types.void(X, types.intp, types.intp), generate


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
            position = builder.add(args[1], builder.mul(width, _I64(number)))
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
