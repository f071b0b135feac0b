"""Fill a tile with the next rows of a task: shifted, less their effects, and with their weights."""

import math
from typing import Any

import numba
import numpy as np
from numba.core import types

from anyols._kernels.numba.compiler import helper, shared
from anyols._kernels.numba.instructions import LANES, Floats, Int, instruction, least, most, whole_vectors
from anyols._kernels.numba.lanes import absolute, any_lane, rounded, where
from anyols._kernels.numba.loading import PANEL, Panel, load
from anyols._kernels.numba.memory import corner, floats, integers, prefetch, skip, tile_at

TILE_ROWS = 128
TILE_STEP = TILE_ROWS + 8  # columns a power of two apart would compete for a few places in the cache
WEIGHTS = -4
"""A tile's columns are [1, X, y] from zero on. Before them are three to spare, and then the weights."""

TASK_FIELDS = (
    # The problems and rows to go over
    "first_problem",
    "end_problem",
    "first_row",
    "end_row",
    "width",  # 1 + p + k
    # Where they are. The panels are those of X and y, then of any weights, then of any effects.
    "panels",
    "data_panels",
    "weighted",
    "effect_panels",
    "index",  # zero, or the address of a list of where each problem's index starts
    "origin",  # the shift that comes before the effects, if there are any
    "frequency",
    "drop_missing",
    "parameters",  # of the pass, for the first problem
    "parameter_bytes",  # from one problem's to the next
    # Working memory
    "tile",
    "second_tile",
    "zeros",
    "numbers",
    "levels",
    "listing",  # whether to list the next rows, for the kernel to fetch while it works
    "lines",  # the addresses of the next rows
    "line_count",
    "all_ones",  # whether that is so of the tile's weights
)
TASK = np.dtype([(name, np.int64) for name in TASK_FIELDS], align=True)
Task = numba.from_dtype(TASK)
_PANEL_BYTES, _LINE_BYTES = PANEL.itemsize, 64


@instruction(Panel, Int)
def _panel_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, numba.core.registry.cpu_target.target_context.get_value_type(Panel))


@shared(Int, Task, Int, Int, Int, Floats)
def read(task: Any, problem: int, start: int, end: int, shift: Any) -> int:
    """Read a tile of the rows from `start` to `end`, and return how many.

    An absent row is zero in every column and in its weight, and so are those that fill the last vector.
    """
    Z, numbers, rows = tile_at(task.tile, TILE_STEP), integers(task.numbers), least(TILE_ROWS, end - start)
    first, run = _number_rows(task, problem, start, rows)
    origin = floats(task.origin) if task.effect_panels else shift
    for number in range(task.data_panels + task.weighted):
        panel = _panel_at(task.panels + number * _PANEL_BYTES)
        offsets = skip(origin, panel.place) if number < task.data_panels else floats(task.zeros)
        address = integers(panel.starts)[problem]
        load(panel.loader, panel, address, first, run, numbers, rows, offsets, corner(Z, panel.place, 0))
    if task.effect_panels:
        take_off_effects(task, first, run, rows, shift)

    width, weighted, frequency, drop_missing = task.width, task.weighted, task.frequency, task.drop_missing
    task.all_ones = run == rows and not (weighted or drop_missing)
    for r in range(0 if weighted or drop_missing else run, rows, LANES):
        weights = Z[WEIGHTS, r] if weighted else 1.0
        if frequency:  # a count that is not whole is as bad as a negative one
            weights = where(absolute(weights - rounded(weights)) > 0, -1.0, weights)
        if drop_missing:
            weights = _without_incomplete(Z, r, width, weights)
        Z[WEIGHTS, r] = weights = where(Z[0, r] == 0, 0.0, weights)
        if any_lane(weights == 0):
            for c in range(width):
                Z[c, r] = where(weights == 0, 0.0, Z[c, r])

    task.line_count = 0
    if not task.listing:
        return rows
    if start + rows < end:
        _list_lines(task, problem, start + rows, least(TILE_ROWS, end - start - rows))
        return rows
    ahead = problem + (
        TILE_ROWS // rows if start == task.first_row else 1
    )  # by a tile's worth of short problems
    if ahead < task.end_problem:
        _list_lines(task, ahead, task.first_row, least(TILE_ROWS, task.end_row - task.first_row))
    return rows


@helper
def _number_rows(task: Any, problem: int, start: int, rows: int) -> tuple[int, int]:
    """Where a run of whole vectors of adjacent rows starts, and its length. The rest get `numbers`.

    The column of ones is zero where there is no row.
    """
    Z, numbers, first, run = tile_at(task.tile, TILE_STEP), integers(task.numbers), start, rows
    index = integers(integers(task.index)[problem] + 8 * start if task.index else 0)
    if task.index:
        first, run = index[0], 0
        while run < rows and first >= 0 and index[run] == first + run:
            run += 1
    run &= -LANES
    for r in range(0, run, LANES):
        Z[0, r] = Z[WEIGHTS, r] = 1.0
    for r in range(run, whole_vectors(rows)):
        number = -1 if r >= rows else index[r] if task.index else start + r
        numbers[r], Z[0][r] = most(number, 0), number >= 0
    return first, run


@shared(types.void, Task, Int, Int, Int, Floats, on_demand=True)
def take_off_effects(task: Any, first: int, run: int, rows: int, shift: Any) -> None:
    Z, effects = tile_at(task.tile, TILE_STEP), tile_at(task.second_tile, TILE_STEP)
    numbers, levels = integers(task.numbers), integers(task.levels)
    for number in range(task.effect_panels):
        panel = _panel_at(task.panels + (task.data_panels + task.weighted + number) * _PANEL_BYTES)
        for r in range(whole_vectors(rows)):
            levels[r] = integers(panel.levels)[first + r if r < run else numbers[r]]
        load(panel.loader, panel, integers(panel.starts)[0], 0, 0, levels, rows, floats(task.zeros), effects)
        last = number + 1 == task.effect_panels
        for c in range(1, task.width):
            offset = shift[c] if last else 0.0
            for r in range(0, rows, LANES):
                Z[c, r] = Z[c, r] - effects[c - 1, r] - offset


@helper
def _without_incomplete(Z: Any, r: int, width: int, weights: Any) -> Any:
    """Give incomplete rows weight zero, unless they hold something that is an error anyway."""
    missing, invalid = weights != weights, (weights < 0) | (weights == math.inf)
    for c in range(1, width):
        values = Z[c, r]
        missing, invalid = missing | (values != values), invalid | (absolute(values) == math.inf)
    return where(missing, where(invalid, weights, 0.0), weights)


@helper
def _list_lines(task: Any, problem: int, start: int, rows: int) -> None:
    """List the lines of memory that hold the next rows, to fetch while these are worked on."""
    lines, count, first, scattered = integers(task.lines), 0, start, False
    index = integers(integers(task.index)[problem] + 8 * start if task.index else 0)
    if task.index:
        first, scattered = index[0], index[rows - 1] - index[0] != rows - 1
    for number in range(task.data_panels + task.weighted):
        panel = _panel_at(task.panels + number * _PANEL_BYTES)
        top, step, size = integers(panel.starts)[problem], panel.row_bytes, panel.item_bytes
        width = panel.columns * size if panel.column_bytes == size else size
        if scattered or not 0 < step <= width + _LINE_BYTES:  # row by row
            for offset in range(0, width + _LINE_BYTES - size, _LINE_BYTES):
                edge = top + least(offset, width - size)
                for r in range(rows):
                    lines[count + r] = edge + step * (index[r] if scattered else first + r)
                count += rows
        else:  # one run of memory, or one for each column
            for c in range(panel.columns if panel.column_bytes > step else 1):
                edge, run = top + step * first + c * panel.column_bytes, rows * step // _LINE_BYTES + 1
                for i in range(run):
                    lines[count + i] = edge + i * _LINE_BYTES
                count += run
    task.line_count = count


@helper
def fetch_share(task: Any, r: int) -> None:
    """Fetch the lines that go with the vector of rows at r, in a kernel that has no `add_gram` to do it."""
    lines, count = integers(task.lines), task.line_count
    for line in range(count * r // TILE_ROWS, count * (r + LANES) // TILE_ROWS):
        prefetch(lines[line])
