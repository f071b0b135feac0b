"""The square matrices of sums that a kernel keeps in its scratch memory, for `add_gram`.

Each has a margin of three entries. After them all come as many again, into which they are carried now and
then: a long sum rounds far less in two stages.
"""

from typing import Any

from numba.core import types

from anyols._kernels.numba.compiler import helper, shared
from anyols._kernels.numba.instructions import LANES, Int, Tile, least, most
from anyols._kernels.numba.memory import clear, floats, tile_at
from anyols._kernels.numba.tiles import TILE_ROWS

STAGE_ROWS = 64 * TILE_ROWS
INTO_SECOND, BACK = range(2)
_MARGIN = 3


@helper
def size_of(width: int) -> int:
    return (width + 2 * _MARGIN) * (width + 2 * _MARGIN)


def room_for(count: int, width: int) -> int:
    return 2 * count * size_of.py_func(width)


@helper
def sums_at(scratch: int, width: int, number: int) -> Any:
    return tile_at(scratch + 8 * (number * size_of(width) + _MARGIN), width + 2 * _MARGIN)


@helper
def ends_stage(task: Any, start: int) -> bool:
    return (start + TILE_ROWS - task.first_row) % STAGE_ROWS == 0


@shared(types.void, Int, Int, Int, Int)
def carry(scratch: int, count: int, width: int, source: int) -> None:
    """Move the sums `INTO_SECOND` stage, or `BACK`."""
    size = count * size_of(width)
    stages = tile_at(scratch, size)
    for i in range(0, size - LANES, LANES):  # what is left over is margin
        stages[source, i], stages[1 - source, i] = 0.0, stages[0, i] + stages[1, i]


@shared(types.void, Int, Int, Int, Tile)
def write_out(scratch: int, count: int, q: int, out: Any) -> None:
    """Write q × q sums, both stages and both triangles, to the first row of `out`; and start them again."""
    for number in range(count):
        first, second = sums_at(scratch, q, number), sums_at(scratch, q, count + number)
        for i in range(q):
            for j in range(q):
                row, column = most(i, j), least(i, j)
                out[(number * q + i) * q + j][0] = first[row][column] + second[row][column]
    clear(floats(scratch), 2 * count * size_of(q))
