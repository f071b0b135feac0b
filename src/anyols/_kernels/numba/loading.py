"""Copy rows of a stored matrix into a tile, as floats. Only this is compiled again for each type of input."""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from anyols._kernels.numba import lanes  # noqa: F401 (it defines the operators)
from anyols._kernels.numba.compiler import entry_point
from anyols._kernels.numba.instructions import LANES, Floats, Int, Tile, call_at, instruction, most
from anyols._kernels.numba.memory import (
    Ints,
    four_columns,
    listed,
    one_column,
    prefetch,
    run_at,
    spaced,
    two_columns,
)

AHEAD_BYTES = 4096
"""Memory that is fetched so far ahead of a stream has arrived when it is needed."""

PANEL = np.dtype(
    [
        (name, np.int64)
        for name in (
            "loader",  # the address of `_load` for its type
            "starts",  # the address of a list of where each problem starts
            "item_bytes",
            "row_bytes",
            "column_bytes",
            "columns",
            "ahead",  # how many bytes ahead of its reading the loader fetches; zero is as good as not to
            "place",  # its first column in the tile
            "levels",  # for a table of fixed effects, the address of each row's level
        )
    ],
    align=True,
)
"""Adjacent columns of one type: a matrix, or one column of a frame."""

Panel = numba.from_dtype(PANEL)
_PARAMETERS = Panel, Int, Int, Int, Ints, Int, Floats, Tile


def _load(
    panel: Any, start: int, first: int, run: int, numbers: Any, rows: int, shift: Any, Z: Any, like: Any
) -> None:
    """Load a `run` of whole vectors of rows from the `first`, then the rest by their `numbers`."""
    size, step, columns, done = panel.item_bytes, panel.row_bytes, panel.columns, 0
    ahead = panel.ahead if run else 0  # what lies beyond scattered rows is not wanted
    if step == size:
        for c in range(columns):
            top, offset = start + first * size + c * panel.column_bytes, shift[c]
            for r in range(0, run, LANES):
                prefetch(top + r * size + ahead)
                Z[c, r] = run_at(like, top + r * size) - offset
        done = run
    adjacent, top = columns if panel.column_bytes == size else 0, start + first * step
    fours, twos = adjacent & -4, adjacent & -2
    pace = 8 * step // most(fours, 1) if run else 0
    for r in range(done, rows if fours else 0, LANES):
        at = spaced(top + r * step, step) if r < run else listed(start, step, numbers, r)
        line = at[0] + ahead
        for c in range(0, fours, 4):
            for _ in range(LANES // 2):
                prefetch(line)
                line += pace
            s, t, u, v = four_columns(like, at, c * size)
            Z[c, r], Z[c + 1, r] = s - shift[c], t - shift[c + 1]
            Z[c + 2, r], Z[c + 3, r] = u - shift[c + 2], v - shift[c + 3]
    for r in range(done, rows if twos > fours else 0, LANES):
        at = spaced(top + r * step, step) if r < run else listed(start, step, numbers, r)
        prefetch(at[0] + ahead)
        prefetch(at[LANES // 2] + ahead)
        s, t = two_columns(like, at, fours * size)
        Z[fours, r], Z[fours + 1, r] = s - shift[fours], t - shift[fours + 1]
    for c in range(twos, columns):
        for r in range(done, rows, LANES):
            at = spaced(top + r * step, step) if r < run else listed(start, step, numbers, r)
            prefetch(at[2] + ahead)
            Z[c, r] = one_column(like, at, c * panel.column_bytes)[0] - shift[c]


@functools.cache
def loader(dtype: np.dtype) -> int:
    return entry_point(_load, types.void(*_PARAMETERS, types.CPointer(numba.from_dtype(dtype))))


@instruction(types.void, Int, *_PARAMETERS)
def load(builder: Any, address: Any, *values: Any) -> None:
    """Call the `loader` at an address. Its last argument only tells it its type."""
    call_at(builder, address, ir.VoidType(), *values, cgutils.voidptr_t(None))
