"""Fixed-width vectors as Numba values, with arithmetic that LLVM maps onto the host's registers.

A vector may be wider than a register; LLVM then uses several. Operators work lane by lane, and a
scalar operand is cast to the vector's type and repeated. Lane counts must be constants.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def primitive(function: Callable[..., Any]) -> Any:
    """An intrinsic whose constant integer arguments are known while it is typed."""
    return intrinsic(prefer_literal=True)(function)


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """The given lanes of two vectors laid end to end."""
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    vector = _first_vector(kinds)
    return [
        value
        if isinstance(kind, Vector)
        else repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _first_vector(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(function: Any, build: Callable[..., Any], gives_mask: bool = False) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        def typer(left, right):  # type: ignore[no-untyped-def]  # Numba rejects annotations here
            vector = _first_vector([left, right])
            return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = isinstance(_first_vector(signature.args).dtype, types.Float)
        return build(builder, is_float, *_operands(context, builder, signature.args, args))

    for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *kinds)(lower)


def _instruction(integer: str, floating: str) -> Callable[..., Any]:
    return lambda builder, is_float, *args: getattr(builder, floating if is_float else integer)(
        *args
    )


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, is_float, *args: (
        builder.fcmp_ordered if is_float else builder.icmp_signed
    )(symbol, *args)


for _name, _integer, _floating in [
    ("add", "add", "fadd"),
    ("iadd", "add", "fadd"),
    ("sub", "sub", "fsub"),
    ("isub", "sub", "fsub"),
    ("mul", "mul", "fmul"),
    ("truediv", "sdiv", "fdiv"),
    ("and_", "and_", ""),
    ("xor", "xor", ""),
    ("lshift", "shl", ""),
]:
    _define_operator(getattr(operator, _name), _instruction(_integer, _floating))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), gives_mask=True)


def _lanewise(build: Callable[..., Any], *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_operands(context, builder, kinds, args))

    return _first_vector(kinds)(*kinds), generate


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *args: call(
        builder, f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args
    )


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@primitive
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@primitive
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_smaller, a, b)


@primitive
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_larger, a, b)


@primitive
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(_llvm("sqrt"), a)


@primitive
def magnitude(_: Any, a: Any) -> Any:
    return _lanewise(_llvm("fabs"), a)


@primitive
def rint(_: Any, a: Any) -> Any:
    return _lanewise(_llvm("rint"), a)


@primitive
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:]))

    return _first_vector([chosen, otherwise])(mask, chosen, otherwise), generate


@primitive
def splat(_: Any, value: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(builder, args[0], lanes.literal_value)

    return Vector(types.unliteral(value), lanes.literal_value)(value, lanes), generate


@primitive
def lane_numbers(_: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    numbers = ir.Constant(ir.VectorType(I32, count), list(range(count)))
    return Vector(types.int32, count)(lanes), lambda *_: numbers


def cast_lanes(builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert an LLVM vector between two Numba number types."""
    if source == target:
        return value
    if isinstance(target, types.Float):
        element = ir.FloatType() if target.bitwidth == 32 else ir.DoubleType()
        if isinstance(source, types.Float):
            method = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
        else:
            method = builder.sitofp if source.signed else builder.uitofp
        return method(value, ir.VectorType(element, value.type.count))
    return builder.fptosi(value, ir.VectorType(ir.IntType(target.bitwidth), value.type.count))


@primitive
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Any lanes to floats, or floats to integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cast_lanes(builder, args[0], vector.dtype, dtype.dtype)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), generate


@primitive
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@primitive
def lowest_bit(_: Any, flags: Any) -> Any:
    """The position of the lowest set bit. There must be one."""
    return flags(flags), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(1))


def _reduction(combine: Callable[..., Any], vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            halves = (shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), generate


@primitive
def total(_: Any, vector: Any) -> Any:
    return _reduction(lambda builder, a, b: builder.fadd(a, b), vector)


@primitive
def totals(_: Any, vectors: Any) -> Any:
    """The `total` of each of a tuple of vectors, as one vector. They number a power of two."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_value(args[0], number) for number in range(len(vectors))]
        half = vectors[0].lanes // 2
        while half:
            pairs = zip(parts[::2], parts[1::2] or parts, strict=True)
            lanes = range(parts[0].type.count * min(len(parts), 2))
            halves = [[at for at in lanes if at // half % 2 == side] for side in (0, 1)]
            parts = [builder.fadd(*(shuffle(builder, a, b, it) for it in halves)) for a, b in pairs]
            half //= 2
        return parts[0]

    return Vector(vectors[0].dtype, len(vectors))(vectors), generate


@primitive
def least(_: Any, vector: Any) -> Any:
    return _reduction(_smaller, vector)


@primitive
def greatest(_: Any, vector: Any) -> Any:
    return _reduction(_larger, vector)
