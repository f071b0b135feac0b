"""The kernel of `BartlettSum`, by the method in `bartlett.py`."""

from typing import Any

from numba import int64

from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.instructions import LANES, Int, least, most
from anyols._kernels.numba.lanes import sqrt, sums_upward
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.memory import clear, corner, floats, gathered, integers, tile_at
from anyols._kernels.numba.products import add_gram, carry
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, WEIGHTS, Task, fetch_share, read


@kernel(Task, Int, Int, Int, Int, Int, Int, Int)
def bartlett_sum(
    task: Any, q: int, k: int, gap_starts: int, halo: int, piece: int, scratch: int, results: int
) -> None:
    """The task's rows are those inside the halo. They are taken a `piece` at a time, with their own halo.

    `scratch` has room for k sums twice, then a clock and k·q running sums, each of `piece + 2·halo + 2·LANES`.
    """
    Z, size, step = tile_at(task.tile, TILE_STEP), (q + 6) * (q + 6), piece + 2 * halo + 2 * LANES
    design, out = corner(Z, task.width - q - k, 0), tile_at(results, task.end_problem - task.first_problem)
    clock, running = integers(scratch + 16 * k * size), tile_at(scratch + 8 * (2 * k * size + step), step)
    for problem in range(task.first_problem, task.end_problem):
        parameters = floats(task.parameters + problem * task.parameter_bytes)
        gaps, span = integers(integers(gap_starts)[problem]), int64(parameters[task.width + k + (k + q) * q])
        clear(floats(scratch), k * size)
        for first in range(task.first_row, task.end_row, piece):
            length, now = least(piece, task.end_row - first) + 2 * halo, 0
            for i in range(length):
                clock[i] = now = now + gaps[first + i]
            for top in range(0, length, TILE_ROWS):
                rows = read(task, problem, first + top, first + length, parameters)
                apply_map(task, rows, q, k, parameters, 1)
                for r in range(0, rows, LANES):
                    fetch_share(task, r, LANES)
                    for outcome in range(k):
                        factor = design[q + outcome, r] * Z[WEIGHTS, r]
                        sums = corner(running, outcome * q, top + r)
                        for j in range(q):
                            sums[j, 1] = sums_upward(design[j, r] * factor)[0] + sums[j][0]
            _add_windows(task, running, clock, length, halo, span, q, k, scratch)
            carry(scratch, scratch + 8 * k * size, k * size - LANES)
        carry(scratch + 8 * k * size, scratch, k * size - LANES)
        for row in range(k * q):
            G, i = tile_at(scratch + 8 * (row // q * size + 3), q + 6), row % q
            for j in range(q):
                out[row * q + j][problem - task.first_problem] = G[most(i, j)][least(i, j)] / span


@helper
def _add_windows(
    task: Any, running: Any, clock: Any, length: int, halo: int, span: int, q: int, k: int, scratch: int
) -> None:
    """Add the outer product of each window's total, times the periods that it lasts."""
    totals, durations = tile_at(task.second_tile, TILE_STEP), tile_at(task.tile, TILE_STEP)
    starts, ends, count, first, last = integers(task.numbers), integers(task.levels), 0, 1, 0
    for i in range(halo, length - halo):
        now, following, last = clock[i], clock[i + 1], most(last, i)
        while now - clock[first] >= span or first <= i - halo:
            first += 1
        while clock[last + 1] - now < span and last + 1 < i + halo:
            last += 1
        starts[count], ends[count] = first, i + 1  # row i has entered
        durations[0][count] = least(following, clock[first] + span) - now
        count, quiet = count + 1, least(clock[last + 1], following + span) - (now + span)
        if quiet > 0:  # it has left, and no other has entered
            starts[count], ends[count], durations[0][count] = i + 1, last + 1, quiet
            count += 1
        if count >= TILE_ROWS - 1 or i + 1 == length - halo:
            for r in range(count, (count + LANES - 1) & -LANES):
                starts[r], ends[r], durations[0][r] = 0, 0, 0.0
            for outcome in range(k):
                for r in range(0, count, LANES):
                    root = sqrt(durations[0, r])
                    for j in range(q):
                        sums = running[outcome * q + j]
                        totals[j, r] = (gathered(sums, ends, r) - gathered(sums, starts, r)) * root
                G = tile_at(scratch + 8 * (outcome * (q + 6) * (q + 6) + 3), q + 6)
                add_gram(G, totals, count, 0, q, q, integers(task.lines), 0)
            count = 0
