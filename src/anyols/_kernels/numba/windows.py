"""The kernels of `WindowGram` and `WindowScoreGram`. Each result is a vector over all the windows.

The later rows of a problem are summed upward, and stored. The earlier ones are summed downward, and added.
A last vector runs on into the next problem's windows, which are stored afterwards.
"""

import math
from typing import Any

import numpy as np

from anyols._array import Array, Backend, Shift
from anyols._kernels import Counts, View, WindowGram, WindowScoreGram
from anyols._kernels.numba.buffers import aligned, batch_first
from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.cross_products import as_cross_products
from anyols._kernels.numba.instructions import LANES, Int, least, whole_vectors
from anyols._kernels.numba.lanes import absolute, first_lane, fma, sums_downward, sums_upward, total, where
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.memory import clear, corner, floats, tile_at
from anyols._kernels.numba.parts import Part
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, read
from anyols._kernels.windows import WindowSums

_COUNT, _LOG = -1, -2  # spare columns


def window_gram(ops: Backend, job: WindowGram, view: View) -> WindowSums:
    reader = Reader(ops, view)
    p, q, k = reader.p, 1 + reader.p, reader.k
    entries = (q + k) * q + k
    sums = _sum(
        reader, _window_gram, q, length=job.length, scratch=entries + 2 + q + k, results=entries + 2 + p + k
    )
    (nobs, log_weight), shift = sums[entries : entries + 2], sums[entries + 2 :].T
    counts = Counts(nobs.astype(np.int64), log_weight)
    return WindowSums(Shift(shift[:, :p], shift[:, p:]), as_cross_products(sums, q, k), counts)


def window_score_gram(ops: Backend, job: WindowScoreGram, view: View) -> tuple[Array, Array]:
    reader, q, v = Reader(ops, view), len(job.v) - 1, np.ascontiguousarray(job.v, float)
    reader.set_shift(job.shift)
    arguments, pairs = (q, job.outcome, v, v.shape[1]), math.comb(q + 2, 2) + LANES
    sums = _sum(
        reader,
        _window_score_gram,
        *arguments,
        length=job.length,
        scratch=(pairs + 2) * pairs,
        results=q * q + q,
    )
    return batch_first(sums[: q * q], q, q), sums[q * q :].T


def _sum(reader: Reader, kernel: Any, *arguments: Any, length: int, scratch: int, results: int) -> Array:
    windows, whole = reader.problems * length, Part((0, reader.problems), (0, reader.length))
    memory, out = aligned(scratch), np.empty((results, windows + LANES))
    reader.run(kernel, whole, *arguments, length, windows + LANES, memory, out)
    return out[:, :windows]


@helper
def _turns(task: Any, length: int) -> tuple[int, int]:
    """How many tiles the later rows take, and how many all do."""
    later = (length + TILE_ROWS - 1) // TILE_ROWS
    return later, later + (task.end_row - length + TILE_ROWS - 1) // TILE_ROWS


@helper
def _read_turn(task: Any, problem: int, turn: int, length: int, shift: Any) -> tuple[int, int]:
    """Read a tile of later rows, or, after all those, of earlier ones from the last.

    Give the first window that they bear on, and their number.
    """
    (later_turns, turns), earlier = _turns(task, length), task.end_row - length
    window = TILE_ROWS * (turn if turn < later_turns else turns - 1 - turn)
    start, end = (earlier + window, task.end_row) if turn < later_turns else (window, earlier)
    return window, read(task, problem, start, end, shift)


@kernel(Task, Int, Int, Int, Int, Int)
def _window_gram(task: Any, q: int, length: int, step: int, scratch: int, results: int) -> None:
    """The results are xx, yx and yy, the count, the log weight, and the shift of X and y."""
    Z, width, shift = tile_at(task.tile, TILE_STEP), task.width, floats(scratch)
    carried, counts = floats(scratch + 8 * width), width * q + width - q
    later_turns, turns = _turns(task, length)
    for problem in range(task.first_problem, task.end_problem):
        all_out = corner(tile_at(results, step), 0, (problem - task.first_problem) * length)
        _find_shift(task, problem, length, shift)
        for turn in range(turns):
            (window, rows), later = _read_turn(task, problem, turn, length, shift), turn < later_turns
            out = corner(all_out, 0, window)
            if turn == 0 or turn == later_turns:
                clear(carried, counts + 2)
            for r in range(0, rows, LANES):
                weights = Z[WEIGHTS, r]
                Z[_COUNT, r], Z[_LOG, r] = weights if task.frequency else where(weights == 0, 0.0, 1.0), 0.0
                for c in range(1, width if later else 0):
                    out[counts + 1 + c, r] = shift[c]
            for r in range(rows if task.weighted and not task.frequency else 0):
                Z[_LOG][r] = math.log(Z[WEIGHTS][r]) if Z[WEIGHTS][r] else 0.0
            for i in range(width + 2):  # each column, and then the two counts
                for j in range(least(i + 1, q + 1) if i < width else 1):
                    a, b, c, entry = i, j, WEIGHTS, i * q + j
                    if i >= width:
                        a, c, entry = _COUNT - (i - width), 0, counts + i - width
                    elif j == q:  # an outcome with itself
                        b, entry = i, width * q + i - q
                    _run(Z, a, b, c, rows, later, carried, out, entry, j * q + i if i < q else entry)


@helper
def _run(
    Z: Any, a: int, b: int, c: int, rows: int, later: bool, carried: Any, out: Any, entry: int, mirror: int
) -> None:
    """The running sum of the product of three columns, for an entry of the results and its mirror image."""
    before, last = carried[entry], (rows - 1) & -LANES
    for r in range(0, rows, LANES):
        if later:
            sums, whole = sums_upward(Z[a, r] * Z[c, r] * Z[b, r])
            out[entry, r] = out[mirror, r] = sums + before
        else:
            up = last - r
            sums, whole = sums_downward(Z[a, up] * Z[c, up] * Z[b, up])
            out[entry, up] = out[mirror, up] = out[entry, up] + (sums + before)
        before += whole
    carried[entry] = first_lane(before)


@helper
def _find_shift(task: Any, problem: int, length: int, shift: Any) -> None:
    """The first later row in use, or else the last earlier one."""
    Z, earlier = tile_at(task.tile, TILE_STEP), task.end_row - length
    for i in range(task.end_row):
        row = earlier + i if i < length else task.end_row - 1 - i
        read(task, problem, row, row + 1, floats(task.zeros))
        if Z[WEIGHTS][0]:
            break
    for c in range(task.width):
        shift[c] = Z[c][0] if c else 0.0


@kernel(Task, Int, Int, Int, Int, Int, Int, Int, Int)
def _window_score_gram(
    task: Any,
    q: int,
    outcome: int,
    v_at: int,
    v_step: int,
    length: int,
    step: int,
    scratch: int,
    results: int,
) -> None:
    """The results are the q × q sums, and the sizes of the terms of their diagonal."""
    Z, pairs = tile_at(task.tile, TILE_STEP), whole_vectors((q + 1) * (q + 2) // 2)
    # Here the lanes are pairs of columns, and the rows go by one at a time.
    products, squares, sums = 0, 1, 2
    work = tile_at(scratch, pairs)
    later_turns, turns = _turns(task, length)
    for problem in range(task.first_problem, task.end_problem):
        shift = floats(task.parameters + problem * task.parameter_bytes)
        for turn in range(turns):
            (window, rows), later = _read_turn(task, problem, turn, length, shift), turn < later_turns
            if turn == 0 or turn == later_turns:
                clear(work[sums], pairs * pairs)
            for done in range(rows):
                r, pair = done if later else rows - 1 - done, 0
                out = corner(tile_at(results, step), 0, (problem - task.first_problem) * length + window + r)
                v, weight = corner(tile_at(v_at, v_step), 0, problem * length + window + r), Z[WEIGHTS][r]
                Z[q][r] = Z[q + outcome][r]
                for a in range(q + 1):
                    for b in range(a + 1):
                        work[products][pair] = Z[a][r] * Z[b][r]
                        work[squares][pair], pair = v[a][0] * v[b][0] * (1 + (a != b)), pair + 1
                # A count enters the meat once, and a precision twice.
                weight, pair = weight if task.frequency else weight * weight, 0
                for a in range(q):
                    for b in range(a + 1):
                        weighted, entry, size = work[products][pair] * weight, 0.0, 0.0
                        for i in range(0, pairs, LANES):
                            running = fma(weighted, work[products, i], work[sums + pair, i])
                            work[sums + pair, i] = running
                            terms = running * work[squares, i]
                            entry, size = entry + terms, size + absolute(terms)
                        before = 0.0 if later else out[a * q + b][0]
                        out[a * q + b][0] = out[b * q + a][0] = before + total(entry)
                        if a == b:
                            out[q * q + a][0] = (0.0 if later else out[q * q + a][0]) + total(size)
                        pair += 1
