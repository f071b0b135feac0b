"""Arithmetic on `Lanes`, lane by lane."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from anyols._kernels.numba.instructions import (
    FLOAT,
    INT32,
    INT64,
    LANES,
    VECTOR,
    Lanes,
    Mask,
    call,
    instruction,
    shuffle,
    splat,
)


def _arithmetic(name: str, *operators: Any) -> None:
    for each in operators:
        instruction(Lanes, Lanes, Lanes, operator=each)(lambda builder, a, b: getattr(builder, name)(a, b))


def _comparison(symbol: str, each: Any) -> None:
    name = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # NaN differs from everything
    instruction(Mask, Lanes, Lanes, operator=each)(lambda builder, a, b: getattr(builder, name)(symbol, a, b))


def _function(name: str) -> Any:
    return instruction(Lanes, Lanes)(lambda builder, a: call(builder, f"llvm.{name}.v{LANES}f64", VECTOR, a))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv, operator.itruediv)
for _pair in {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
}.items():
    _comparison(*_pair)
instruction(Mask, Mask, Mask, operator=operator.and_)(lambda builder, a, b: builder.and_(a, b))
instruction(Mask, Mask, Mask, operator=operator.or_)(lambda builder, a, b: builder.or_(a, b))

sqrt, absolute, rounded = map(_function, ("sqrt", "fabs", "rint"))


@instruction(Lanes, Lanes, Lanes, Lanes)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, with one rounding where the CPU can."""
    return call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, a, b, c)


@instruction(Lanes, Mask, Lanes, Lanes)
def where(builder: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(condition, chosen, otherwise)


@instruction(types.boolean, Mask)
def any_lane(builder: Any, condition: Any) -> Any:
    return call(builder, f"llvm.vector.reduce.or.v{LANES}i1", ir.IntType(1), condition)


@instruction(types.UniTuple(Lanes, 2), Lanes)
def frexp(builder: Any, positive: Any) -> Any:
    """The fraction from one to two, and the exponent, of floats that are not subnormal."""
    bits = builder.bitcast(positive, ir.VectorType(INT64, LANES))
    fraction = builder.or_(
        builder.and_(bits, bits.type([2**52 - 1] * LANES)), bits.type([1023 << 52] * LANES)
    )
    biased = builder.trunc(builder.lshr(bits, bits.type([52] * LANES)), ir.VectorType(INT32, LANES))
    exponent = builder.fsub(builder.sitofp(biased, VECTOR), splat(builder, FLOAT(1023)))
    return cgutils.pack_array(builder, [builder.bitcast(fraction, VECTOR), exponent])


def _running_sums(builder: Any, values: Any, direction: int) -> Any:
    """Cumulative sums by doubling, and their last in every lane."""
    for level in range(LANES.bit_length() - 1):
        places = (lane - direction * 2**level for lane in range(LANES))
        earlier = shuffle(builder, values, VECTOR(None), [i if 0 <= i < LANES else LANES for i in places])
        values = builder.fadd(values, earlier)
    return cgutils.pack_array(
        builder, [values, shuffle(builder, values, values, [(LANES - 1) * (direction > 0)] * LANES)]
    )


sums_upward = instruction(types.UniTuple(Lanes, 2), Lanes)(lambda builder, a: _running_sums(builder, a, 1))
sums_downward = instruction(types.UniTuple(Lanes, 2), Lanes)(lambda builder, a: _running_sums(builder, a, -1))


def _fold(builder: Any, values: Any, combine: Any) -> Any:
    while (half := values.type.count // 2) > 0:
        values = combine(*(shuffle(builder, values, values, range(i, i + half)) for i in (0, half)))
    return builder.extract_element(values, INT32(0))


total = instruction(types.float64, Lanes)(lambda builder, a: _fold(builder, a, builder.fadd))
lane_product = instruction(types.float64, Lanes)(lambda builder, a: _fold(builder, a, builder.fmul))
first_lane = instruction(types.float64, Lanes)(lambda builder, a: builder.extract_element(a, INT32(0)))
