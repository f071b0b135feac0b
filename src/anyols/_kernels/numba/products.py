"""Matrix products on a tile, in blocks whose sums stay in registers while the rows go by."""

from typing import Any

from numba.core import cgutils, types

from anyols._kernels.numba.compiler import shared
from anyols._kernels.numba.instructions import (
    INT64,
    LANES,
    VECTOR,
    Floats,
    Int,
    Tile,
    instruction,
    least,
    load,
    shuffle,
    store,
)
from anyols._kernels.numba.lanes import fma
from anyols._kernels.numba.memory import Ints, address_of, entry, prefetch, unzip

_ACROSS = 4 if LANES == 8 else 3  # with four down, as many sums as there are registers for
_FETCHES = 2  # for each vector of rows in a block
_FRACTION_BITS = 16  # the pace of fetching is a fraction of a line


def _block(across: int, diagonal: bool) -> Any:
    @instruction(Int, Tile, Tile, Int, Int, Int, Ints, Int, Int)
    def add_block(
        builder: Any, G: Any, Z: Any, rows: Any, i: Any, j: Any, lines: Any, fetched: Any, pace: Any
    ) -> Any:
        """Add to G the products of four columns from i with some from j, and fetch more of the `lines`."""
        cursor = cgutils.alloca_once_value(builder, fetched)
        pairs = [(a, b) for a in range(4) for b in range(a + 1 if diagonal else across)]
        sums = {pair: cgutils.alloca_once_value(builder, VECTOR(None)) for pair in pairs}
        with cgutils.for_range_slice(builder, INT64(0), rows, INT64(LANES)) as (row, _):
            for _ in range(_FETCHES):
                place = builder.load(cursor)
                prefetch(
                    builder, builder.load(builder.gep(lines, [builder.lshr(place, INT64(_FRACTION_BITS))]))
                )
                builder.store(builder.add(place, pace), cursor)

            def columns(first: Any, count: int) -> list[Any]:
                return [
                    load(builder, entry(builder, Z, builder.add(first, INT64(c)), row)) for c in range(count)
                ]

            left = columns(i, 4)
            right = left if diagonal else columns(j, across)
            for (a, b), total in sums.items():
                builder.store(fma(builder, left[a], right[b], builder.load(total)), total)
        for a in range(4):
            four = [builder.load(sums[a, b]) if (a, b) in sums else VECTOR(None) for b in range(4)]
            totals, target = _totals(builder, four), entry(builder, G, builder.add(i, INT64(a)), j)
            store(builder, builder.fadd(load(builder, target, totals.type), totals), target)
        return builder.load(cursor)

    return add_block


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """A vector of the sum of each one's lanes."""
    count = len(vectors)
    while len(vectors) > 1:
        vectors = [builder.fadd(*unzip(builder, vectors[i : i + 2])) for i in range(0, len(vectors), 2)]
    (sums,) = vectors
    while (size := sums.type.count) > count:
        sums = builder.fadd(*(shuffle(builder, sums, sums, range(first, size, 2)) for first in (0, 1)))
    return sums


_add_square, _add_triangle = _block(_ACROSS, False), _block(4, True)


@shared(types.void, Tile, Tile, Int, Int, Int, Int, Ints, Int)
def add_gram(G: Any, Z: Any, rows: int, first: int, width: int, q: int, lines: Any, count: int) -> None:
    """Add to G[i][j] the products of each column i, from `first` to `width`, with itself and those before it.

    Products between two columns from q on may be left out. Up to three columns on either side are read,
    and as many entries spoilt. Memory would be idle meanwhile, so `count` of its `lines` are fetched.
    """
    blocks, i = 0, first
    while i < width:
        blocks, i = blocks + 1 + (least(i, q) + _ACROSS - 1) // _ACROSS, i + 4
    room = blocks * _FETCHES * ((rows + LANES - 1) // LANES)
    for line in range(room, count):
        prefetch(lines[line])
    lines[count] = address_of(Z[0])  # if there are none: to fetch from nowhere is slow
    fetched, pace = 0, (least(count, room) << _FRACTION_BITS) // room
    for i in range(first, width, 4):
        fetched = _add_triangle(G, Z, rows, i, i, lines, fetched, pace)
        for j in range(least(i, q) - _ACROSS, -_ACROSS, -_ACROSS):
            fetched = _add_square(G, Z, rows, i, j, lines, fetched, pace)


@shared(types.void, Tile, Int, Int, Floats)
def times_triangle(Z: Any, rows: int, q: int, upper: Any) -> None:
    """Multiply q columns by an `upper` triangle in place, from the last. The three before them are spoilt."""
    for top in range(0, rows, 2 * LANES):
        low = top + LANES
        for j in range(q - 4, -4, -4):
            a = b = c = d = e = f = g = h = 0.0
            for i in range(j + 4):
                u, v, at = Z[i, top], Z[i, low], i * q + j
                a, b = fma(u, upper[at], a), fma(v, upper[at], b)
                c, d = fma(u, upper[at + 1], c), fma(v, upper[at + 1], d)
                e, f = fma(u, upper[at + 2], e), fma(v, upper[at + 2], f)
                g, h = fma(u, upper[at + 3], g), fma(v, upper[at + 3], h)
            Z[j, top], Z[j + 1, top], Z[j + 2, top], Z[j + 3, top] = a, c, e, g
            Z[j, low], Z[j + 1, low], Z[j + 2, low], Z[j + 3, low] = b, d, f, h
