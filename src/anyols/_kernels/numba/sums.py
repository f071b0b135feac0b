"""The square matrices of sums that a kernel keeps in its scratch memory, for `add_gram`.

Each has a margin of three entries. After them all come as many again, into which they are carried now and
then: a long sum rounds far less in two stages.
"""

from typing import Any

from numba.core import types

from anyols._kernels.numba.compiler import helper, shared
from anyols._kernels.numba.instructions import LANES, Int, Tile, least, most
from anyols._kernels.numba.memory import clear, floats, tile_at
from anyols._kernels.numba.reading import TILE_ROWS

STAGE_ROWS = 64 * TILE_ROWS


def room_for(count: int, width: int) -> int:
    return 2 * count * (width + 6) ** 2


@helper
def sums_at(scratch: int, width: int, number: int) -> Any:
    return tile_at(scratch + 8 * (number * (width + 6) * (width + 6) + 3), width + 6)


@shared(types.void, Int, Int, Int, Int)
def carry(scratch: int, count: int, width: int, back: int) -> None:
    """Move the sums into their second stage, or `back`."""
    size = count * (width + 6) * (width + 6)
    stages = tile_at(scratch, size)
    for i in range(0, size - LANES, LANES):  # what is left over is margin
        stages[back, i], stages[1 - back, i] = 0.0, stages[0, i] + stages[1, i]


@shared(types.void, Int, Int, Int, Tile)
def write_out(scratch: int, count: int, q: int, out: Any) -> None:
    """Write q × q sums, both stages and both triangles, to the first row of `out`; and start them again."""
    for number in range(count):
        first, second = sums_at(scratch, q, number), sums_at(scratch, q, count + number)
        for i in range(q):
            for j in range(q):
                row, column = most(i, j), least(i, j)
                out[(number * q + i) * q + j][0] = first[row][column] + second[row][column]
    clear(floats(scratch), 2 * count * (q + 6) * (q + 6))
