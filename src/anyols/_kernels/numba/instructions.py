"""Types and functions for compiled code that Numba lacks, defined through LLVM's portable instructions."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 8 if "+avx512f" in FEATURES else 4
"""AVX-512 has 32 registers of eight floats. AVX2 has 16 of four, and so has Arm, taken in pairs."""

FLOAT, INT64, INT32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)


class Value(types.Type):
    """A type that is one LLVM value."""

    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(f"anyols.{name}")
        self.llvm_type = llvm_type

    def can_convert_from(self, context: Any, other: Any) -> Any:
        fills_lanes = self == Lanes and isinstance(other, types.Number)
        return numba.core.typeconv.Conversion.safe if fills_lanes else None


register_model(Value)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm_type))

Lanes = Value("Lanes", VECTOR)
"""A vector of floats. Wherever one is wanted, a number fills every lane."""
Mask = Value("Mask", ir.VectorType(ir.IntType(1), LANES))
Tile = Value("Tile", ir.LiteralStructType([FLOAT.as_pointer(), INT64]))
"""Columns of floats: where the first starts, and the distance to the next."""
Int, Floats = types.int64, types.CPointer(types.float64)


@lower_cast(types.Number, Value)
def _fill_lanes(context: Any, builder: Any, source: Any, _target: Any, number: Any) -> Any:
    return splat(builder, context.cast(builder, number, source, types.float64))


def instruction(result: Any, *parameters: Any, operator: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function for compiled code, or into the meaning of an operator."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(*given: Any) -> Any:
            ours = operator is None or any(isinstance(kind, Value) for kind in given)
            return result(*parameters) if ours else None

        def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            _keep_small(builder.function)
            made = emit(builder, *values)
            return context.get_dummy_value() if result is types.void else made

        names = [
            inspect.Parameter(f"a{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(len(parameters))
        ]
        typer.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
        type_callable(operator or emit)(lambda _: typer)
        lower_builtin(operator or emit, *parameters)(lower)
        return emit

    return define


def _keep_small(function: Any) -> None:
    """Kernels are vectorised by hand. LLVM's own unrolling and vectorising would only slow compiling."""
    function.attributes.add("optsize")
    function.attributes.add("noimplicitfloat")
    if "alwaysinline" not in function.attributes:
        function.attributes.add("noinline")


# Numba would compile its own min and max from Python, in every process that has no cache.
least = instruction(Int, Int, Int)(lambda builder, a, b: call(builder, "llvm.smin.i64", INT64, a, b))
most = instruction(Int, Int, Int)(lambda builder, a, b: call(builder, "llvm.smax.i64", INT64, a, b))


@instruction(Int, Int)
def whole_vectors(builder: Any, count: Any) -> Any:
    """`count`, rounded up to a multiple of `LANES`."""
    return builder.and_(builder.add(count, INT64(LANES - 1)), INT64(-LANES))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def call_at(builder: Any, address: Any, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), values)


def shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    """The lanes at `places` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(places))(list(places)))


def splat(builder: Any, number: Any) -> Any:
    one = builder.insert_element(ir.VectorType(number.type, LANES)(None), number, INT32(0))
    return shuffle(builder, one, one, [0] * LANES)


def load(builder: Any, pointer: Any, kind: Any = VECTOR) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)
