"""Integer dot products, on vectors of 32-bit words that each pack several small integers."""

from typing import Any

from llvmlite import ir
from numba import types

from gpukmeans.backends.cpu.processor import HAS_ARM_DOT, HAS_AVX512, HAS_INT8_DOT
from gpukmeans.backends.cpu.simd import Vector, call, primitive, repeat, shuffle

_REGISTER_WORDS = 16 if HAS_AVX512 else 4 if HAS_ARM_DOT else 8


@primitive
def add_dot(_: Any, sums: Any, words: Any, word: Any, precision: Any) -> Any:
    """Add to each lane of `sums` the dot product of that lane of `words` with `word`.

    A word is two signed 16-bit integers or, at a precision of 8, four bytes: signed in `words`
    and, on x86, unsigned in `word`. Words travel in float32 containers.
    """

    def one_register(builder: Any, sums: Any, words: Any, repeated: Any) -> Any:
        if HAS_ARM_DOT:
            as_bytes = ir.VectorType(ir.IntType(8), 16)
            pair = builder.bitcast(words, as_bytes), builder.bitcast(repeated, as_bytes)
            return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *pair)
        if HAS_INT8_DOT:
            operation = "vpdpbusd" if precision.literal_value == 8 else "vpdpwssd"
            name = f"llvm.x86.avx512.{operation}.{32 * _REGISTER_WORDS}"
            return call(builder, name, sums.type, sums, repeated, words)
        name = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
        shorts = ir.VectorType(ir.IntType(16), 2 * _REGISTER_WORDS)
        operands = builder.bitcast(words, shorts), builder.bitcast(repeated, shorts)
        return builder.add(sums, call(builder, name, sums.type, *operands))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = builder.bitcast(args[1], args[0].type)
        repeated = repeat(builder, builder.bitcast(args[2], ir.IntType(32)), _REGISTER_WORDS)
        parts = []
        for start in range(0, sums.lanes, _REGISTER_WORDS):
            lanes = range(start, start + _REGISTER_WORDS)
            before, part = (shuffle(builder, whole, whole, lanes) for whole in (args[0], integers))
            parts.append(one_register(builder, before, part, repeated))
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [
                shuffle(builder, parts[i], parts[i + 1], lanes) for i in range(0, len(parts), 2)
            ]
        return parts[0]

    return Vector(types.int32, sums.lanes)(sums, words, word, precision), generate
