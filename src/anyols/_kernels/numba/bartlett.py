"""The kernel of `BartlettSum`, by the method in `bartlett.py`."""

from typing import Any

from numba import int64

from anyols._array import Array, Backend
from anyols._kernels import BartlettSum, View
from anyols._kernels.numba.buffers import batch_first
from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.instructions import LANES, Int, least, most, whole_vectors
from anyols._kernels.numba.lanes import sqrt, sums_upward
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.mapping import PROJECT, after_map, apply_map
from anyols._kernels.numba.memory import corner, floats, gathered, integers, tile_at
from anyols._kernels.numba.products import add_gram
from anyols._kernels.numba.sums import (
    INTO_SECOND,
    carry,
    room_for,
    size_of,
    sums_at,
    write_out,
)
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, fetch_share, read

_CACHED_VALUES = 2**15  # running sums that stay in a core's own cache


def bartlett_sum(ops: Backend, job: BartlettSum, view: View) -> Array:
    reader, halo = Reader(ops, view), job.halo
    q, k = reader.set_map(job.map, (job.span, 1)), reader.k
    gaps = reader.integers(job.gaps[..., view.start :])
    piece = min(reader.length - 2 * halo, max(_CACHED_VALUES // (1 + k * q), 4 * halo))
    scratch = room_for(k, q) + (1 + k * q) * (piece + 2 * halo + 2 * LANES)
    parts = reader.parts(halo)
    sums = reader.sums(
        _bartlett_sum, q, k, gaps, halo, piece, scratch=scratch, results=k * q * q, parts=parts
    )
    return batch_first(sums, k, q, q) / job.span[..., None, None]


@kernel(Task, Int, Int, Int, Int, Int, Int, Int)
def _bartlett_sum(
    task: Any, q: int, k: int, gap_starts: int, halo: int, piece: int, scratch: int, results: int
) -> None:
    """The task's rows are those inside the halo. They are taken a `piece` at a time, with their own halo.

    After its k sums, `scratch` has room for a clock and k·q running sums, each of `piece + 2·halo + 2·LANES`.
    """
    Z, step = tile_at(task.tile, TILE_STEP), piece + 2 * halo + 2 * LANES
    design, out = corner(Z, task.width - q - k, 0), tile_at(results, task.end_problem - task.first_problem)
    after_sums = scratch + 8 * 2 * k * size_of(q)
    clock, running = integers(after_sums), tile_at(after_sums + 8 * step, step)
    for problem in range(task.first_problem, task.end_problem):
        parameters = floats(task.parameters + problem * task.parameter_bytes)
        gaps, span = integers(integers(gap_starts)[problem]), int64(after_map(task, parameters, q, k))
        for first in range(task.first_row, task.end_row, piece):
            length, now = least(piece, task.end_row - first) + 2 * halo, 0
            for i in range(length):
                clock[i] = now = now + gaps[first + i]
            for top in range(0, length, TILE_ROWS):
                rows = read(task, problem, first + top, first + length, parameters)
                apply_map(task, rows, q, k, parameters, PROJECT)
                for r in range(0, rows, LANES):
                    fetch_share(task, r)
                    for outcome in range(k):
                        factor = design[q + outcome, r] * Z[WEIGHTS, r]
                        sums = corner(running, outcome * q, top + r)
                        for j in range(q):
                            sums[j, 1] = sums_upward(design[j, r] * factor)[0] + sums[j][0]
            _add_windows(task, running, clock, length, halo, span, q, k, scratch)
            carry(scratch, k, q, INTO_SECOND)
        write_out(scratch, k, q, corner(out, 0, problem - task.first_problem))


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
            for r in range(count, whole_vectors(count)):
                starts[r], ends[r], durations[0][r] = 0, 0, 0.0
            for outcome in range(k):
                for r in range(0, count, LANES):
                    root = sqrt(durations[0, r])
                    for j in range(q):
                        sums = running[outcome * q + j]
                        totals[j, r] = (gathered(sums, ends, r) - gathered(sums, starts, r)) * root
                add_gram(sums_at(scratch, q, outcome), totals, count, 0, q, q, integers(task.lines), 0)
            count = 0
