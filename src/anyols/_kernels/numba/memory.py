"""Reading and writing memory: tiles, and rows that turn into columns on their way in and out of one."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from anyols._kernels.numba.instructions import (
    FLOAT,
    INT32,
    INT64,
    LANES,
    VECTOR,
    Floats,
    Int,
    Lanes,
    Tile,
    call,
    instruction,
    load,
    shuffle,
    splat,
    store,
)

Ints = types.CPointer(Int)
_Place, _Addresses = types.UniTuple(Int, 2), types.UniTuple(Int, LANES)

floats = instruction(Floats, Int)(lambda builder, address: builder.inttoptr(address, FLOAT.as_pointer()))
integers = instruction(Ints, Int)(lambda builder, address: builder.inttoptr(address, INT64.as_pointer()))
flags = instruction(types.CPointer(types.uint8), Int)(
    lambda builder, at: builder.inttoptr(at, cgutils.voidptr_t)
)


@instruction(Tile, Int, Int)
def tile_at(builder: Any, address: Any, step: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [builder.inttoptr(address, FLOAT.as_pointer()), step])


def entry(builder: Any, tile: Any, column: Any, row: Any) -> Any:
    first, step = builder.extract_value(tile, 0), builder.extract_value(tile, 1)
    return builder.gep(first, [builder.add(builder.mul(column, step), row)])


@instruction(Floats, Tile, Int, operator=operator.getitem)
def _column(builder: Any, tile: Any, column: Any) -> Any:
    """`tile[column][row]` is one float."""
    return entry(builder, tile, column, INT64(0))


@instruction(Lanes, Tile, _Place, operator=operator.getitem)
def _get_lanes(builder: Any, tile: Any, place: Any) -> Any:
    """`tile[column, row]` is the `Lanes` that start there."""
    return load(builder, entry(builder, tile, *cgutils.unpack_tuple(builder, place)))


@instruction(types.void, Tile, _Place, Lanes, operator=operator.setitem)
def _set_lanes(builder: Any, tile: Any, place: Any, values: Any) -> None:
    store(builder, values, entry(builder, tile, *cgutils.unpack_tuple(builder, place)))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.VectorType(INT64, LANES)(list(range(LANES))), splat(builder, count))


@instruction(Lanes, Tile, Int, Int, Int)
def load_some(builder: Any, tile: Any, column: Any, row: Any, count: Any) -> Any:
    """`tile[column, row]`, but no more than `count` floats are touched. The other lanes are zero."""
    pointer = builder.bitcast(entry(builder, tile, column, row), VECTOR.as_pointer())
    mask = _first_lanes(builder, count)
    return call(builder, f"llvm.masked.load.v{LANES}f64.p0", VECTOR, pointer, INT32(1), mask, VECTOR(None))


@instruction(types.void, Tile, Int, Int, Lanes, Int)
def store_some(builder: Any, tile: Any, column: Any, row: Any, values: Any, count: Any) -> None:
    pointer = entry(builder, tile, column, row)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES))) as (whole, part):
        with whole:
            store(builder, values, pointer)
        with part:  # on some processors, a masked store is slow
            pointer, mask = builder.bitcast(pointer, VECTOR.as_pointer()), _first_lanes(builder, count)
            call(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), values, pointer, INT32(1), mask)


@instruction(Tile, Tile, Int, Int)
def corner(builder: Any, tile: Any, column: Any, row: Any) -> Any:
    """The part of a tile from a column and a row on."""
    return builder.insert_value(tile, entry(builder, tile, column, row), 0)


@instruction(Floats, Floats, Int)
def skip(builder: Any, values: Any, count: Any) -> Any:
    """All but the first `count` of the `values`."""
    return builder.gep(values, [count])


@instruction(types.void, Floats, Int)
def clear(builder: Any, values: Any, count: Any) -> None:
    cgutils.memset(builder, values, builder.mul(count, INT64(8)), 0)


@instruction(types.void, Int)
def prefetch(builder: Any, address: Any) -> None:
    """Start to bring a line of memory into the second cache. Any address is safe."""
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


@instruction(Int, Floats)
def address_of(builder: Any, values: Any) -> Any:
    return builder.ptrtoint(values, INT64)


@instruction(_Addresses, Int, Int)
def spaced(builder: Any, first: Any, step: Any) -> Any:
    """The addresses of a row for each lane."""
    return cgutils.pack_array(
        builder, [builder.add(first, builder.mul(step, INT64(i))) for i in range(LANES)]
    )


@instruction(_Addresses, Int, Int, Ints, Int)
def listed(builder: Any, first: Any, step: Any, numbers: Any, start: Any) -> Any:
    """The same, for the rows whose `numbers` follow `start`."""
    rows = (builder.load(builder.gep(numbers, [builder.add(start, INT64(i))])) for i in range(LANES))
    return cgutils.pack_array(builder, [builder.add(first, builder.mul(step, row)) for row in rows])


@instruction(Lanes, Floats, Ints, Int)
def gathered(builder: Any, values: Any, numbers: Any, start: Any) -> Any:
    """The `values` at the `numbers` that follow `start`."""
    result = VECTOR(None)
    for lane in range(LANES):
        number = builder.load(builder.gep(numbers, [builder.add(start, INT64(lane))]))
        result = builder.insert_element(result, builder.load(builder.gep(values, [number])), INT32(lane))
    return result


def unzip(builder: Any, vectors: list[Any]) -> list[Any]:
    """Deal the values of n vectors, laid end to end, out to n vectors in turn. n is a power of two."""
    if len(vectors) == 1:
        return vectors
    pairs, count = list(zip(vectors[::2], vectors[1::2], strict=True)), vectors[0].type.count
    even, odd = (
        unzip(builder, [shuffle(builder, *pair, range(first, 2 * count, 2)) for pair in pairs])
        for first in (0, 1)
    )
    return [vector for pair in zip(even, odd, strict=True) for vector in pair]


def _joined(builder: Any, parts: list[Any]) -> list[Any]:
    while (count := parts[0].type.count) < LANES:
        parts = [
            shuffle(builder, a, b, range(2 * count)) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts


def _as_floats(builder: Any, values: Any, stored: Any) -> Any:
    if isinstance(stored, types.Boolean):  # any byte but zero is true
        return builder.uitofp(builder.icmp_unsigned("!=", values, values.type(None)), VECTOR)
    if isinstance(stored, types.Float):
        return builder.fpext(values, VECTOR)
    return builder.sitofp(values, VECTOR) if stored.signed else builder.uitofp(values, VECTOR)


def _stored_at(context: Any, builder: Any, stored: Any, address: Any, count: int) -> Any:
    kind = ir.VectorType(context.get_data_type(stored), count)
    return load(builder, builder.inttoptr(address, cgutils.voidptr_t), kind)


@intrinsic
def run_at(_: Any, like: Any, address: Any) -> Any:
    """The adjacent values at an address, of the type that `like` points to, as floats."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _as_floats(builder, _stored_at(context, builder, like.dtype, values[1], LANES), like.dtype)

    return Lanes(like, Int), emit


def _column_reader(count: int) -> Any:
    @intrinsic
    def read(_: Any, like: Any, rows: Any, offset: Any) -> Any:
        """So many adjacent columns, from an `offset` in bytes into each of the `rows`."""

        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            addresses = (builder.add(row, values[2]) for row in cgutils.unpack_tuple(builder, values[1]))
            parts = _joined(
                builder, [_stored_at(context, builder, like.dtype, at, count) for at in addresses]
            )
            return cgutils.pack_array(
                builder, unzip(builder, [_as_floats(builder, v, like.dtype) for v in parts])
            )

        return types.UniTuple(Lanes, count)(like, _Addresses, Int), emit

    return read


one_column, two_columns, four_columns = map(_column_reader, (1, 2, 4))


@instruction(types.void, _Addresses, Int, Lanes, Lanes, Lanes, Lanes)
def add_to_rows(builder: Any, rows: Any, offset: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    """Add four columns to rows of floats, one row after another, so that a row may come twice."""
    for lane, row in enumerate(cgutils.unpack_tuple(builder, rows)):
        left, right = (shuffle(builder, *pair, [lane, LANES + lane]) for pair in ((a, b), (c, d)))
        values = shuffle(builder, left, right, range(4))
        pointer = builder.inttoptr(builder.add(row, offset), FLOAT.as_pointer())
        store(builder, builder.fadd(load(builder, pointer, values.type), values), pointer)
