"""Reading vectors from the caller's rows, of any dtype and layout, `Scaled` or in `Columns`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpukmeans.backends.cpu.processor import SMALLEST_MASKED_LOAD
from gpukmeans.backends.cpu.simd import (
    I32,
    I64,
    Vector,
    call,
    cast_lanes,
    primitive,
    repeat,
    suffix,
)
from gpukmeans.backends.cpu.simd_memory import first_lanes

HALF = np.dtype([("half", np.uint16)])
BFLOAT = np.dtype([("bfloat", np.uint16)])
"""Numba has no float16 or bfloat16 arrays, so kernels take them viewed as these."""

_BYTES = ir.IntType(8).as_pointer()


def _gather(builder: Any, base: Any, offsets: Any, mask: Any, vector_type: Any) -> Any:
    """Load the masked lanes from byte offsets, and zero the others."""
    lanes = vector_type.count
    addresses = builder.add(repeat(builder, builder.ptrtoint(base, I64), lanes), offsets)
    pointers = builder.inttoptr(addresses, ir.VectorType(vector_type.element.as_pointer(), lanes))
    name = f"llvm.masked.gather.{suffix(vector_type)}.v{lanes}p0"
    return call(builder, name, vector_type, pointers, I32(1), mask, ir.Constant(vector_type, None))


def _is_scaled(X: Any) -> bool:
    return "row_factors" in getattr(X, "fields", ())


def _stored(builder: Any, X: Any, value: Any) -> tuple[Any, Any]:
    """The type and the value of some rows, or of those inside `Scaled` rows."""
    return (X[0], builder.extract_value(value, 0)) if _is_scaled(X) else (X, value)


def _times_factors(context: Any, builder: Any, X: Any, args: Any, values: Any) -> Any:
    """`values`, read from `Scaled` rows at the row and feature in `args`, times their factors."""
    scaled, row, feature = args[:3]
    rows, columns = (
        context.make_array(X[field])(context, builder, builder.extract_value(scaled, field))
        for field in (1, 2)
    )
    row = builder.select(builder.icmp_signed("==", rows.nitems, I64(1)), I64(0), row)
    row_factor = repeat(builder, builder.load(builder.gep(rows.data, [row])), values.type.count)
    pointer = builder.bitcast(builder.gep(columns.data, [feature]), values.type.as_pointer())
    values = builder.fmul(values, builder.fmul(row_factor, builder.load(pointer, align=1)))
    single = cast_lanes(builder, values, types.float64, types.float32)
    rounded = cast_lanes(builder, single, types.float32, types.float64)
    return builder.select(builder.extract_value(scaled, 3), rounded, values)


@primitive
def read_row(_: Any, rows: Any, row: Any, feature: Any, lanes: Any) -> Any:
    """rows[row, feature : feature + lanes] as float64, zero past the row's end, in any layout."""
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        X, value = _stored(builder, rows, args[0])
        read = _read_array if isinstance(X, types.Array) else _read_columns
        values = read(context, builder, X, value, args[1], args[2], count)
        return _times_factors(context, builder, rows, args, values) if _is_scaled(rows) else values

    return Vector(types.float64, count)(rows, types.intp, types.intp, lanes), generate


def _read_array(
    context: Any, builder: Any, X: Any, value: Any, row: Any, feature: Any, count: int
) -> Any:
    array = context.make_array(X)(context, builder, value)
    is_half = isinstance(X.dtype, types.Record)
    element = ir.IntType(16) if is_half else context.get_value_type(X.dtype)
    raw_type = ir.VectorType(element, count)
    size = I64(context.get_abi_sizeof(element))
    row_stride = builder.extract_value(array.strides, 0)
    stride = size if X.layout == "C" else builder.extract_value(array.strides, 1)
    offset = builder.add(builder.mul(row, row_stride), builder.mul(feature, stride))
    start = builder.gep(builder.bitcast(array.data, _BYTES), [offset])
    left = builder.sub(builder.extract_value(array.shape, 1), feature)
    mask = first_lanes(builder, left, count)

    pointer, zeros = builder.bitcast(start, raw_type.as_pointer()), ir.Constant(raw_type, None)
    if X.layout == "C" and size.constant >= SMALLEST_MASKED_LOAD:
        name = f"llvm.masked.load.{suffix(raw_type)}.p0"
        raw = call(builder, name, raw_type, pointer, I32(1), mask, zeros)
    else:
        # One load may run on into the next rows, but never past the array.
        if X.layout == "C":
            last = builder.mul(builder.sub(array.nitems, I64(count)), size)
            is_plain = builder.icmp_signed("<=", offset, last)
        else:
            is_whole = builder.icmp_signed(">=", left, I64(count))
            is_plain = builder.and_(is_whole, builder.icmp_signed("==", stride, size))
        with builder.if_else(is_plain, likely=X.layout == "C" or None) as (plain, scattered):
            with plain:
                loaded = builder.select(mask, builder.load(pointer, align=1), zeros)
                plain_block = builder.block
            with scattered:
                steps = ir.Constant(ir.VectorType(I64, count), list(range(count)))
                offsets = builder.mul(steps, repeat(builder, stride, count))
                gathered = _gather(builder, start, offsets, mask, raw_type)
                scattered_block = builder.block
        raw = builder.phi(raw_type)
        raw.add_incoming(loaded, plain_block)
        raw.add_incoming(gathered, scattered_block)
    if is_half:
        raw = (_widen_half if "half" in X.dtype.fields else _widen_bfloat)(builder, raw)
    return cast_lanes(builder, raw, types.float32 if is_half else X.dtype, types.float64)


def _read_columns(
    context: Any, builder: Any, X: Any, value: Any, row: Any, feature: Any, count: int
) -> Any:
    """Values of any width come from the aligned little-endian words that hold them."""
    table = context.make_array(X[0])(context, builder, builder.extract_value(value, 0))
    words, width = ir.VectorType(I64, count), builder.extract_value(table.shape, 1)

    def line(number: int) -> Any:
        start = builder.gep(table.data, [builder.add(builder.mul(width, I64(number)), feature)])
        return builder.load(builder.bitcast(start, words.as_pointer()), align=8)

    def each(number: int) -> Any:
        return words([number] * count)

    addresses = builder.add(line(0), builder.mul(line(1), repeat(builder, row, count)))
    left = builder.sub(builder.extract_value(value, [1, 1]), feature)
    nowhere, mask = ir.Constant(_BYTES, None), first_lanes(builder, left, count)
    found = _gather(builder, nowhere, builder.and_(addresses, each(-8)), mask, words)
    found = builder.lshr(found, builder.shl(builder.and_(addresses, each(7)), each(3)))
    free, kept = line(2), line(3)
    whole = builder.and_(builder.ashr(builder.shl(found, free), free), kept)
    low = builder.trunc(found, ir.VectorType(I32, count))
    single = builder.bitcast(low, ir.VectorType(ir.FloatType(), count))
    doubles = ir.VectorType(ir.DoubleType(), count)
    floats = builder.select(
        builder.icmp_signed("==", free, each(0)),
        builder.bitcast(found, doubles),
        builder.fpext(single, doubles),
    )
    is_float = builder.icmp_signed("==", kept, each(0))
    return builder.select(is_float, floats, builder.sitofp(whole, doubles))


def _widen_bfloat(builder: Any, raw: Any) -> Any:
    words = ir.VectorType(I32, raw.type.count)
    moved = builder.shl(builder.zext(raw, words), words([16] * raw.type.count))
    return builder.bitcast(moved, ir.VectorType(ir.FloatType(), raw.type.count))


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
        stored, value = _stored(builder, X, args[0])
        if not isinstance(stored, types.Array):  # columns are each read in order
            return
        array = context.make_array(stored)(context, builder, value)
        steps = (builder.mul(args[1 + i], builder.extract_value(array.strides, i)) for i in (0, 1))
        pointer = builder.gep(builder.bitcast(array.data, _BYTES), [builder.add(*steps)])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    return types.void(X, types.intp, types.intp), generate
